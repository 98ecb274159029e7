"""An id means one label, across datasets and checkpoints."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import tfengine
from tests.data.labelled import combined, write_file
from tests.paths import FIXTURES
from tfengine.checkpoints.labels import checkpoint_labels, read_labels
from tfengine.data import init_dataset
from tfengine.errors import CheckpointError

CONFIG = """
train, dev = "abc.hdf", "cab.hdf"
network = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}
batch_size, learning_rate, num_epochs, model, native_kernels = 8, 0.5, 2, "out/model", False
"""
TAGGER = """
columns = {"data": {"column": "src", "vocab": {"vocab_file": "words.txt"}}}
columns["classes"] = {"column": "tgt", "vocab": {"vocab_file": "tags.txt"}}
train = dev = eval = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {
    "embed": {"class": "linear", "activation": None, "n_out": 6, "from": "data"},
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 2, "from": "embed"},
    "logits": {"class": "linear", "activation": None, "n_out": 2, "from": "hidden"},
    "output": {"class": "activation", "activation": "softmax", "loss": "ce", "from": "logits"},
}
batch_size, optimizer, learning_rate, num_epochs = 20, {"class": "adam"}, 0.1, 1
model, native_kernels = "out/model", False
"""


@pytest.fixture(autouse=True)
def label_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("abc", "cab", "bca"):
        write_file(name)


@pytest.mark.parametrize("loss", ["ctc", "ce"])
def test_a_missing_transcript_is_no_empty_one(project, loss):
    spec = combined("abc.hdf", "cab.hdf")
    del spec["data_map"]["1", "classes"]
    project.configure(f"train = {spec}\nnetwork['output']['loss'] = {loss!r}", base=CONFIG)
    assert '"train_1": lacks the key "classes"' in project.error("train")


def test_parts_for_different_tasks_score_only_their_own_frames(project):
    project.configure(
        """
        def part(*lengths):
            return [{"data": [[1.0]] * n, "classes": [1] * n} for n in lengths]

        data_map = {(name, key): key + name for name in "ab" for key in ("data", "classes")}
        dev = {"class": "CombinedDataset", "datasets": {"a": part(2, 3), "b": part(9, 1)}, "data_map": data_map}
        extern_data = {key: (1, 2) if "data" in key else (2, 1) for key in data_map.values()}
        layer = {"class": "softmax", "loss": "ce", "forward_weights_init": 0.0, "bias_init": np.array([0.0, 1.0])}
        network = {
            "output": layer | {"from": "data:dataa", "target": "classesa"},
            "other": layer | {"from": "data:datab", "target": "classesb"},
        }
        batch_size, allow_random_model_init, native_kernels = 100, True, False
        """,
        base="import numpy as np\n",
    )
    scores = json.loads(project.run("eval", "--json").out)
    assert [value for key, value in scores.items() if "error" in key] == [0, 0]


def test_frames_without_labels_are_not_trained_as_class_0(project):
    rows = [{"data": [[1.0]] * 3, "classes": [1] * n} for n in (3, 1, 3)]
    project.configure(f"train = dev = {rows}\nextern_data = {{'data': (1, 2), 'classes': (2, 1)}}", base=CONFIG)
    assert re.search('"seq-1".* differ in length', project.error("train"))


def test_the_file_of_format_1():
    (labels,) = read_labels(str(FIXTURES / "labels-format-1.json")).values()
    assert (list(labels.names), labels.dim, list(labels.variables)) == (["no", "sí"], 2, ["output/W", "output/b"])


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "newer"), ('{"version": 1, "keys": 1}', "damaged")]
)
def test_a_file_that_cannot_be_read(content, message):
    Path("model.labels.json").write_text(content)
    with pytest.raises(CheckpointError, match=message):
        checkpoint_labels("model.003")


def test_all_data_takes_the_labels_of_the_model(project):
    def dev_error(*overrides):
        return json.loads(project.run("eval", "--json", *overrides).out)["dev_error"]

    project.configure(base=CONFIG)
    assert json.loads(project.run("train", "--json").out)["epochs"][-1]["dev_error"] == 0
    resumed = project.run("train", "--json", "++train", "bca.hdf", "++num_epochs", 3)
    assert json.loads(resumed.out)["epochs"][-1]["train_error"] == 0
    project.run("average", "--last", 2)
    assert dev_error("++train", "bca.hdf") == dev_error("++train", "bca.hdf", "++load_epoch", "average") == 0
    project.run("forward", "++forward_data", "dev", "++output_file", "out.hdf")
    assert init_dataset("out.hdf").labels["data"] == list("abc")
    with tfengine.load("config.py") as model:
        assert model.predict(np.eye(3)) == "abc"
    Path("out/model.labels.json").unlink()  # like a model of an earlier release, or of RETURNN
    assert dev_error() == 0
    project.run("train", "++num_epochs", 4)
    assert list(checkpoint_labels("out/model.004")["classes"].names) == list("abc")


@pytest.fixture
def tagger(project):
    Path("train.csv").write_text("src,tgt\n" + "dogs bark,NOUN VERB\n" * 20)
    Path("words.txt").write_text("bark\ndogs\n")
    Path("tags.txt").write_text("VERB\nNOUN\n")
    project.configure(base=TAGGER)
    project.run("train")
    return project


def test_an_edited_vocabulary_is_refused_by_every_command(tagger):
    stored = checkpoint_labels("out/model.001")
    assert {key: list(labels.variables) for key, labels in stored.items()} == {
        "data": ["embed/W"],
        "classes": ["logits/W", "logits/b"],
    }
    Path("tags.txt").write_text("NOUN\nVERB\n")
    for command in (
        "train ++num_epochs 2",
        "train ++model other/model ++import_model_train_epoch1 out/model.001",
        "eval",
        "forward ++output_file out.hdf",
        "search",
        "predict dogs",
        "export --output saved",
    ):
        assert 'tags.txt has "NOUN" as label 0, but out/model.001 has "VERB"' in tagger.error(*command.split())
    assert checkpoint_labels("out/model.001") == stored
    Path("tags.txt").write_text("VERB\nNOUN\n")
    Path("words.txt").write_text("bark\ndogs\ncats\n")
    assert 'trained with 2 labels for "data", but there are 3' in tagger.error("predict", "dogs")


def test_fine_tuning_on_other_labels(tagger):
    def preload(**options):
        entry = {"filename": "out/model.001", "init_for_train": True, **options}
        tagger.configure(f"model, preload_from_files = 'new/model', {{'old': {entry}}}", base=TAGGER)

    Path("train.csv").write_text("src,tgt\n" + "dogs bark,N V\n" * 20)
    Path("tags.txt").write_text("N\nV\n")
    preload()
    assert 'has "N" as label 0' in tagger.error("train")
    preload(ignore_params_prefixes=["logits/"])
    tagger.run("train")
    assert list(checkpoint_labels("new/model.001")["classes"].names) == ["N", "V"]


def test_a_vocabulary_is_not_built_afresh_for_loaded_variables(tagger):
    Path("out/model.labels.json").unlink()
    tagger.configure("columns['classes']['vocab'] = 'words'\nmodel = 'new/model'", base=TAGGER)
    message = tagger.error("train", "++import_model_train_epoch1", "out/model.001")
    assert "out/model.vocabularies.json: is missing" in message
