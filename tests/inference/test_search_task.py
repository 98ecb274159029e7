"""The command `tfengine search`: its files, its error rates, and CTC."""

import ast
import gzip
import itertools
import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.paths import ROOT
from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_from_names
from tfengine.inference.hypotheses import edit_distance

CASE = ROOT / "tests" / "conformance" / "cases" / "search-beam-3-nbest"
START = ("++load", "start", "++load_epoch", 1)


def plain_edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    rests = ((a[1:], b, 1), (a, b[1:], 1), (a[1:], b[1:], a[0] != b[0]))
    return min(plain_edit_distance(x, y) + cost for x, y, cost in rests)


def test_edit_distance():
    random = np.random.default_rng(0)
    for _ in range(200):
        a, b = (random.integers(3, size=random.integers(6)).tolist() for _ in range(2))
        assert edit_distance(a, b) == plain_edit_distance(a, b)


@pytest.mark.parametrize(
    ("names", "text"), [(None, "1 0"), (["a", "b"], "ba"), (["no", "a"], "a no"), (["a", "a", "bc"], "a a")]
)
def test_labels_as_text(names, text):
    assert Detokenizer(names and vocabulary_from_names(names)).text([1, 0]) == text


def test_all_formats_hold_the_same_results_in_corpus_order(project):
    shutil.copytree(CASE, project.folder, dirs_exist_ok=True)
    for kind, name in {"py": "a.py", "txt": "a.txt.gz", "jsonl": "a.jsonl"}.items():
        project.run("search", *START, "++search_output_file", name, "++search_output_file_format", kind)
    beams = ast.literal_eval(Path("a.py").read_text())
    with h5py.File("data/seq2seq-dev.hdf") as file:
        assert list(beams) == list(file["seqTags"].asstr())
    lines = gzip.decompress(Path("a.txt.gz").read_bytes()).decode().splitlines()
    assert list(map(ast.literal_eval, lines)) == list(beams.values())
    for line, (tag, beam) in zip(Path("a.jsonl").read_text().splitlines(), beams.items(), strict=True):
        listed = [{"score": score, "text": text} for score, text in beam]
        assert json.loads(line) == {"tag": tag, "text": beam[0][1], "hypotheses": listed}
    assert "a.py: exists" in project.error("search", *START, "++search_output_file", "a.py")


def test_greedy_ctc_and_its_error_rates(project):
    project.configure("""
        import numpy as np
        random = np.random.default_rng(0)
        rows = [{"data": random.normal(0, 3, (size, 6)), "classes": [1, 2]} for size in (1, 1, 2, 2, 3, 4, 5)]
        train = dev = eval = rows
        network = {"output": {"class": "softmax", "loss": "ctc", "from": "data"}}
    """)
    project.run("train")
    project.run("forward", "++output_file", "out.hdf")
    printed = project.run("search", "++ctc_beam_size", 1, "++search_output_file", "best.txt").out
    with h5py.File("out.hdf") as file:
        frames = np.split(file["inputs"][...].argmax(1), np.cumsum(file["seqLengths"][:, 0])[:-1])
    best = [[label for label, _ in itertools.groupby(row.tolist()) if label != 5] for row in frames]
    assert Path("best.txt").read_text().splitlines() == [" ".join(map(str, labels)) for labels in best]
    edits = np.array([plain_edit_distance(labels, [1, 2]) for labels in best])
    assert f"token error {edits.sum() / 14:.2%}, sequence error {np.mean(edits > 0):.2%}" in printed
    assert re.search("token error", project.run("search").out)
    assert "token error" not in project.run("search", "++search_do_eval", False).out


def test_an_output_that_is_not_labels(project):
    project.run("train")
    assert "is not a sequence of labels" in project.error(
        "search", "++search_data", "dev", "++search_output_layer", "hidden"
    )


WRAPPED = {
    "meta": '{"class": "MetaDataset", "datasets": {"a": dev}, "data_map": {"data": ("a", "data")}}',
    "processes": '{"class": "MultiProcDataset", "dataset": dev, "num_workers": 1, "buffer_size": 2}',
    "mapped": '{"class": "PostprocessingDataset", "dataset": dev, "map_seq": lambda seq, **_: seq}',
    "streamed": '{"class": "PostprocessingDataset", "dataset": dev, "map_seq_stream": lambda seqs, **_: seqs}',
    "combined": '{"class": "CombinedDataset", "datasets": {"a": dev}, "data_map": {("a", "data"): "data"}}',
    "files": '{"class": "DistributeFilesDataset", "files": dev["files"], "get_sub_epoch_dataset": lambda _: dev}',
    "shuffled": '{**dev, "seq_ordering": "random"}',
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_wrapped_data_with_or_without_references(project, kind):
    shutil.copytree(CASE, project.folder, dirs_exist_ok=True)
    project.configure(f"search_data = {WRAPPED[kind]}", base=Path("config.py").read_text())
    project.run("search", *START, "++search_output_file", "wrapped.txt")
    project.run("search", *START, "++search_output_file", "plain.txt", "++search_data", "dev")
    wrapped, plain = (
        [ast.literal_eval(line)[0][0] for line in Path(f"{name}.txt").read_text().splitlines()]
        for name in ("wrapped", "plain")
    )
    assert wrapped == pytest.approx(plain, abs=1e-5)
