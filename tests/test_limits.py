"""Input past a limit is refused at once, with 4 GB of address space."""

import gzip
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import pytest


def bomb(name):
    Path(name).write_bytes(gzip.compress(b"a b\n" * 2**22) * 400)  # 6.7 GB


def zip_bomb():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "[]")
        archive.filelist[0].file_size = 2**40


def hdf(*, seqs=1, frames=5, width=6):
    with h5py.File("a.hdf", "w") as file:
        file.create_dataset("inputs", (frames, width), "f", chunks=(1, 6))
        file.create_dataset("seqLengths", (seqs, 2), "i", chunks=(1, 2), fillvalue=frames)
        file.create_dataset("seqTags", (seqs,), "S5", chunks=(1,))


HDF = 'train = {"class": "HDFDataset", "files": ["a.hdf"]}'
TABLE = 'train = {"class": "ManifestDataset", "path": "%s", "columns": {"data": {"column": "text", "vocab": %r}}}'
PICKLED = TABLE % ("t.csv", {"vocab_file": "v.pkl", "unknown_label": None})
TEXT = 'train = {"class": "LmDataset", "corpus_file": "%s", "orth_symbols_file": "t.csv"}'
CASES = {
    "deep": (
        None,
        'for _ in range(3000): network = {"output": {"class": "subnetwork", "subnetwork": network}}',
        "nesting",
    ),
    "cyclic": (None, 'network["output"] = {"class": "subnetwork", "subnetwork": network}', "nesting"),
    "cyclic data": (None, 'train = {"class": "MultiProcDataset"}; train["dataset"] = train', "nesting"),
    "doubling": (
        None,
        'for _ in range(40): network = dict.fromkeys(["a", "output"], {"class": "subnetwork", "subnetwork": network})',
        "layers",
    ),
    "wide": (None, 'network |= {str(n): {"class": "copy", "from": "data"} for n in range(60_000)}', "layers"),
    "many sequences": (lambda: hdf(seqs=2**40), HDF, "unpacked_size"),
    "long sequence": (lambda: hdf(frames=2**31 - 1), HDF, "unpacked_size"),
    "wide frames": (lambda: hdf(width=2**40), HDF, "unpacked_size"),
    "lowered": (lambda: hdf(frames=50), HDF + '; limits = {"seq_length": 49}', "seq_length"),
    "gzipped table": (lambda: bomb("a.csv.gz"), TABLE % ("a.csv.gz", "words"), "unpacked_size"),
    "gzipped text": (lambda: bomb("a.gz"), TEXT % "a.gz" + '; limits = {"unpacked_size": 1e8}', "unpacked_size"),
    "zip": (
        zip_bomb,
        'train = {"class": "OggZipDataset", "path": "a.zip", "audio": {}, "targets": None}',
        "unpacked_size",
    ),
    "long row": (lambda: Path("a.csv").write_text("text\n" + "a" * 2**24), TABLE % ("a.csv", "words"), "line_length"),
    "long line": (lambda: Path("a.txt").write_text("a\n" + "a" * 2**24), TEXT % "a.txt", "line_length"),
    "pickled code": (lambda: Path("v.pkl").write_bytes(b"cos\nmkdir\n(S'ran'\ntR."), PICKLED, "would run os.mkdir"),
    "pickled memo": (lambda: Path("v.pkl").write_bytes(b"}r\xff\xff\xff\x7f."), PICKLED, "claims more"),
    "pickled size": (
        lambda: Path("v.pkl").write_bytes(b"\x8e" + bytes([0] * 4 + [9] + [0] * 3)),
        PICKLED,
        "plain data",
    ),
    "pickled depth": (lambda: Path("v.pkl").write_bytes(b"})" + b"\x85" * 10**6 + b"Ns."), PICKLED, "too deeply"),
}


def check(*overrides):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    command = [sys.executable, "-m", "tfengine", "check", "config.py", *overrides]
    return subprocess.run(command, preexec_fn=cap, capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("name", CASES)
def test_refusal(project, name):
    make, lines, words = CASES[name]
    Path("t.csv").write_text("text\na\n[END]\n[UNKNOWN]\n")
    if make:
        make()
    project.configure(lines)
    done = check()
    assert done.returncode == 1 and words in done.stdout + done.stderr, done.stdout + done.stderr
    assert "--debug" not in done.stderr and not Path("ran").exists()


def test_arithmetic_on_the_command_line_is_bounded(project):
    for text in ("9**9**9", "[0] * 10**12", "[[0] * 10**5] * 10**5"):
        assert "would be huge" in project.error("train", "++learning_rates", text)


def test_limits_can_be_changed(project, monkeypatch):
    assert "more than 1 layers" in project.error("train", "++limits", {"layers": 1})
    assert 'Did you mean "layers"' in project.error("train", "++limits", {"layer": 1})
    monkeypatch.setenv("TFENGINE_MAX_SEQ_LENGTH", "3")
    assert "TFENGINE_MAX_SEQ_LENGTH" in project.error("train")
    project.run("train", "++limits", {"seq_length": 1000})


def test_the_deepest_network_within_the_limit_trains(project):
    project.configure("""
        inner = {"class": "linear", "n_out": 2, "activation": None, "from": "data"}
        for _ in range(49):
            inner = {"class": "subnetwork", "from": "data", "subnetwork": {"output": inner}}
        network["hidden"] = inner
    """)
    assert "epoch 2 dev" in project.run("train").out
