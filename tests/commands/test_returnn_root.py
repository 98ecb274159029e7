"""The scripts of `tfengine returnn-root`, called with the command lines that i6_core's jobs use."""

import ast
import os
import subprocess
import sys
import venv
from pathlib import Path

import h5py
import jiwer
import numpy as np
import pytest

from tfengine.checkpoints.checkpoint_files import write_checkpoint
from tfengine.cli.returnn_scripts import run_script
from tfengine.data import init_dataset

TRAIN = "data/frames-train.hdf"


def sequences(path, key="data"):
    dataset = init_dataset(path)
    dataset.init_seq_order(1)
    return {dataset.get_tag(index): dataset.get_data(index, key) for index in range(dataset.num_seqs)}


def error_of(capsys, name, arguments):
    assert run_script(name, arguments.split()) == 1
    return capsys.readouterr().err


def test_rnn_py_trains_even_from_a_python_without_tfengine(project):
    assert project.attempt("returnn-root", "root").code == 0
    venv.create("bare")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(["bare/bin/python", "root/rnn.py", "config.py", "++num_epochs", "1"], env=environment, check=True)
    assert Path("out/model.001.index").exists()
    failed = subprocess.run([sys.executable, "root/tools/hdf_dump.py", "missing.config", "a.hdf"], capture_output=True)
    assert failed.returncode == 1 and failed.stderr.startswith(b"error: missing.config")


def test_a_root_is_written_again_but_never_over_a_real_returnn(project):
    assert [project.attempt("returnn-root", "root").code for _ in range(2)] == [0, 0]
    Path("real").mkdir()
    Path("real/rnn.py").write_text("theirs")
    assert "tfengine did not write it" in project.attempt("returnn-root", "real").err
    assert [path.read_text() for path in Path("real").iterdir()] == ["theirs"]


def test_hdf_dump_writes_an_inclusive_range_into_a_reserved_file(project, capsys):
    Path("dataset.config").write_text(f"#!rnn.py\ntrain = {{'class': 'HDFDataset', 'files': [{TRAIN!r}]}}\n")
    Path("out.hdf").touch()
    assert run_script("hdf_dump", "dataset.config out.hdf --start_seq 2 --end_seq 4 --epoch 1".split()) == 0
    dumped, expected = sequences("out.hdf"), list(sequences(TRAIN).items())[2:5]
    assert list(dumped) == [tag for tag, _ in expected]
    assert all(np.array_equal(dumped[tag], frames) for tag, frames in expected)
    assert "is a file of the dataset" in error_of(capsys, "hdf_dump", "out.hdf out.hdf")
    assert "not an HDF file" in error_of(capsys, "hdf_dump", "out.hdf dataset.config")
    with h5py.File("out.hdf") as file:
        assert len(file["seqTags"]) == 3


def test_an_average_is_named_after_an_epoch_but_never_among_a_trainings(project, capsys):
    for epoch in (1, 2, 3):
        write_checkpoint(f"models/epoch.{epoch:03d}", {"w": np.full(2, epoch**2, "float32")}, epoch)
    flags = "--checkpoints 001,003 --prefix models/epoch. --output_path "
    assert run_script("tf_avg_checkpoints", (flags + "model/epoch.003").split()) == 0
    assert project.checkpoint("model/epoch.003")["w"].tolist() == [5, 5] and Path("model/epoch.003.meta").exists()
    assert (
        run_script("tf_avg_checkpoints", "--num_last_checkpoints 2 --prefix models/epoch. --output_path a".split()) == 0
    )
    assert project.checkpoint("a")["w"].tolist() == [6.5, 6.5]
    assert "not an average" in error_of(capsys, "tf_avg_checkpoints", flags + "models/epoch.004")
    assert "epoch.007" in error_of(capsys, "tf_avg_checkpoints", flags.replace("003", "007") + "b")


def test_a_link_to_a_checkpoint_gets_the_network_of_that_epoch(project):
    project.configure("""
        layers = network
        del network
        def get_network(epoch, **kwargs):
            return {**layers, "hidden": {**layers["hidden"], "activation": "tanh" if epoch == 1 else "relu"}}
    """)
    project.run("train")
    for file in Path("out").glob("model.002.*"):
        Path(f"best{file.suffix}").symlink_to(file.absolute())
    by_link, by_name = (project.run("eval", "--json", "++load", path).out for path in ("best", "out/model.002"))
    assert ast.literal_eval(by_link)["dev_score"] == ast.literal_eval(by_name)["dev_score"]


def test_the_word_error_rate_equals_jiwers(project, capsys):
    references = {"a": "one two three four", "b": "five", "c": "six seven"}
    hypotheses = {"c": "six  seven eight", "a": "one too four", "b": ""}
    Path("refs.py").write_text(repr(references))
    Path("hyps.py").write_text(repr({tag: [(-1.0, text), (-2.0, "worse")] for tag, text in hypotheses.items()}))
    flags = "--expect_full --hyps hyps.py --refs refs.py --out wer"
    assert run_script("calculate-word-error-rate", flags.split()) == 0
    expected = jiwer.wer(list(references.values()), [hypotheses[tag] for tag in references])
    assert Path("wer").read_text() == f"{100 * expected:.2f}\n"

    Path("rows.csv").write_text("id,raw\n" + "".join(f"{tag},{text}\n" for tag, text in references.items()))
    dataset = {"class": "ManifestDataset", "path": "rows.csv", "columns": {"raw": {"dtype": "string"}}}
    assert (
        run_script("calculate-word-error-rate", ["--hyps", "hyps.py", "--dataset", repr(dataset), "--endseq", "0"]) == 0
    )
    assert "50.00%" in capsys.readouterr().out

    assert "have no reference" in error_of(capsys, "calculate-word-error-rate", flags + " --endseq 1")
    assert "is an input" in error_of(capsys, "calculate-word-error-rate", flags.replace("--out wer", "--out refs.py"))
    Path("hyps.py").write_text(repr({"a": "one"}))
    assert '"b" has no hypothesis' in error_of(capsys, "calculate-word-error-rate", flags)


def test_the_statistics_of_a_dataset_equal_numpys(project):
    flags = "config.py --endseq -1 --type null --stats --dump_stats stats --key data"
    assert run_script("dump-dataset", flags.split()) == 0
    frames = np.concatenate(list(sequences(TRAIN).values())).astype("float64")
    for name, expected in {"mean": np.mean, "std_dev": np.std, "min": np.min, "max": np.max}.items():
        np.testing.assert_allclose(np.loadtxt(f"stats.{name}.txt"), expected(frames, axis=0), rtol=1e-9)
    assert ast.literal_eval(Path("stats.info.txt").read_text())["total_data_len"] == len(frames)


def test_lengths_and_arrays_are_dumped_within_the_limits(project, capsys):
    lengths = {tag: len(frames) for tag, frames in sequences(TRAIN).items()}
    limit = int(np.median(list(lengths.values())))
    flags = f"{TRAIN} --endseq -1 --type dump_seq_len --dump_prefix my. --max_seq_length {limit}"
    assert run_script("dump-dataset", flags.split()) == 0
    assert ast.literal_eval(Path("my.seq-lens.txt").read_text()) == {t: n for t, n in lengths.items() if n <= limit}
    tag = list(lengths)[3]
    assert run_script("dump-dataset", f"{TRAIN} --seqtags {tag} --type numpy --dump_prefix my.".split()) == 0
    np.testing.assert_array_equal(np.loadtxt("my.0.targets.classes.txt.gz"), sequences(TRAIN, "classes")[tag])
    assert "data, classes" in error_of(capsys, "dump-dataset", f"{TRAIN} --key nothing")


def test_an_unsupported_flag_is_refused(project):
    with pytest.raises(SystemExit, match="2"):
        run_script("dump-dataset", [TRAIN, "--type", "interactive"])
