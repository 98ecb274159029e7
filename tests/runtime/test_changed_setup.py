"""Which changes a training resumes across, where it begins, and where its checkpoints go."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfengine
from tfengine.checkpoints.learning_rate_file import read_history

SETUP = """
    scale, input_dropout = 1.0, 0.0

    def scaled(source, **_):
        return source(0) * scale * (1 + 0 * input_dropout * num_epochs)

    network["scaled"], network["hidden"]["from"] = {"class": "eval", "eval": scaled}, "scaled"
    dev, num_epochs = {"class": "HDFDataset", "files": ["dev.hdf"]}, 1
"""
ROWS = """\
columns = {"data": {"column": "text", "vocab": "characters"}, "classes": {"column": "tags", "vocab": "characters"}}
train = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
dev = {**train, "path": "dev.csv"}
network = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}
max_seqs, batch_size, num_epochs, model = 1, 50, 2, "out/model"
"""


def faults(project, *overrides):
    report = json.loads(project.attempt("check", "config.py", "--json", *overrides).out)
    return " ".join(fault["message"] for fault in report["faults"])


@pytest.fixture
def change(project):
    shutil.copy("data/frames-dev.hdf", "dev.hdf")
    project.configure(SETUP)
    project.run("train")
    return lambda lines: project.configure(f"{SETUP}    num_epochs = 2\n    {lines}")


def test_a_change_of_meaning_is_refused_by_train_and_by_check(project, change):
    for lines, path in {
        'network["hidden"]["activation"] = "relu"': "network/hidden/activation",
        'network["output"]["loss_opts"] = {"label_smoothing": 0.1}': "network/output/loss_opts/label_smoothing",
        "scale = 2.0": "network/scaled/eval",
        "batch_invariant = False": "batch_invariant",
        'dev["files"] = ["data/frames-train.hdf"]': "dev/",
    }.items():
        change(lines)
        assert path in (message := project.error("train")) and "++accept_changed_setup True" in message
        assert path in faults(project)
    assert not Path("out/model.002.index").exists()


def test_a_change_that_keeps_the_meaning_resumes(project, change):
    Path("dev.hdf").rename("moved.hdf")
    change(
        'network["hidden"] |= {"dropout": 0.1, "L2": 0.1}; input_dropout = 0.2; dev["files"] = ["moved.hdf"]; '
        'network["for_search"] = {"class": "copy", "from": "output"}; max_seqs, batching, adam = 2, "random", True'
    )
    assert faults(project) == ""
    assert "epoch 2 train" in project.run("train").out


def test_an_accepted_change_keeps_the_scores_before_it_out_of_all_comparisons(project, change):
    change('scale, num_epochs, learning_rate_control, newbob_error_threshold = 50.0, 3, "newbob_abs", 0')
    project.run("train", "++accept_changed_setup", True)
    history = read_history("out/rates")
    assert history[1].scores["dev_score"] < min(history[epoch].scores["dev_score"] for epoch in (2, 3))
    assert history[3].learning_rate == 0.01
    assert json.loads(project.run("eval", "--json", "++load_epoch", "best").out)["epoch"] > 1
    assert "epoch 4 train" in project.run("train", "++num_epochs", 4).out


@pytest.mark.parametrize("name", ["train.csv", "dev.csv"])
def test_a_file_that_changes_but_keeps_its_size(project, stop, name):
    project.configure(base=ROWS)
    for file in ("train.csv", "dev.csv"):
        Path(file).write_text("text,tags\nab,XY\nba,YX\naa,XX\n")
    stop(1)
    Path(name).write_text("text,tags\nab,YX\nba,XY\naa,YY\n")
    assert name in project.error("train")


def test_start_epoch_neither_overwrites_nor_mixes_and_its_own_run_resumes(project, stop):
    project.run("train")
    before = {path: path.read_bytes() for path in Path("out").glob("model.0*")}
    for epoch in (1, 2):
        assert "has checkpoints up to out/model.002" in project.error("train", "++start_epoch", epoch)
        assert "has checkpoints up to out/model.002" in faults(project, "++start_epoch", epoch)
    assert "++load has no effect" in project.error("train", "++load", "out/model.001", "++num_epochs", 3)
    assert {path: path.read_bytes() for path in Path("out").glob("model.0*")} == before

    branch = ("++start_epoch", 2, "++load", "out/model.001", "++model", "b/model", "++learning_rate_file", None)
    stop(2, *branch)
    assert "resumes after step 2" in project.run("train", *branch).out
    np.testing.assert_equal(project.checkpoint("b/model.002"), project.checkpoint("out/model.002"))
    assert "epoch 3 train" in project.run("train", "++start_epoch", 3, "++num_epochs", 3).out


def test_a_run_remembers_the_checkpoint_that_it_began_with(project):
    project.run("train", "++model", "base/model", "++learning_rate_file", None)
    project.configure('load = "base/model.001"')
    project.run("train")
    assert json.loads(project.run("eval", "--json").out)["checkpoint"] == "out/model.002"
    for lines in ('load = "base/model.002"', 'import_model_train_epoch1 = "base/model.001"'):
        project.configure(f"{lines}\nnum_epochs = 3")
        assert "of a run that began otherwise" in project.error("train")
    project.configure('preload_from_files = {"a": {"filename": "base/model.001", "init_for_train": True}}')
    assert 'key "preload_from_files": has changed' in project.error("train")


def test_a_preload_replaces_only_what_was_not_trained(project):
    project.run("train", "++model", "base/model", "++num_epochs", 1, "++learning_rate_file", None)
    project.configure("""
        network["hidden"]["trainable"] = False
        preload_from_files = {"base": {"filename": "base/model.001", "ignore_params_prefixes": config.list("skip")}}
    """)
    project.run("train")
    assert 'would replace "output/W", which out/model.002 has trained' in project.error("eval")
    assert "loaded 1 of 1 variables" in project.run("eval", "++skip", "output").out
    Path("out/model.002.state.npz").unlink()  # as if RETURNN had written it
    scores = [project.run("eval", "--json", *more).out for more in ((), ("++load", "base/model.001"))]
    assert len({json.loads(text)["dev_score"] for text in scores}) == 1


def test_each_config_has_its_own_default_model(project):
    project.configure("del model, learning_rate_file\nnum_epochs = 1")
    assert "models/config/model.NNN" in project.run("train").out
    assert json.loads(project.run("eval", "--json").out)["checkpoint"] == "models/config/model.001"
    Path("other").mkdir()
    shutil.copy("config.py", "other/config.py")
    assert "epoch 1 train" in project.attempt("train", "other/config.py").out

    keys = {"train": "data/frames-train.hdf", "network": {"output": {"class": "softmax", "loss": "ce"}}}
    keys |= {"batch_size": 100, "num_epochs": 1}
    first, other, longer = (tfengine.train(keys | more) for more in ({}, {"learning_rate": 0.1}, {"num_epochs": 2}))
    assert longer[:1] == first != other and len(list(Path("models").iterdir())) == 4


def test_two_models_that_share_a_rate_file_do_not_mix_their_scores(project):
    own = json.loads(project.run("train", "--json").out)
    project.run("train", "++model", "other/model", "++random_seed", 1)
    assert "scores of another run" in project.error("eval", "++load_epoch", "best")
    assert json.loads(project.run("train", "--json").out) == own
    project.run("eval", "++load_epoch", "best")
