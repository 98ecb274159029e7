"""An id means one label: across files, parts, datasets and checkpoints."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import tfengine
from tfengine.checkpoints.labels import labels_of, read_labels
from tfengine.data import batches, init_dataset, write_hdf
from tfengine.errors import CheckpointError, DataError

FRAMES = ["a", "b", "c", "c"] * 6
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


def write_file(name, names=None, frames=FRAMES):
    """Each frame shows its label as a one-hot vector. The letters of `name` give the labels their ids."""
    with h5py.File(f"{name}.hdf", "w") as file:
        file["inputs"] = np.array([[label == letter for letter in "abc"] for label in frames], "float32")
        file["targets/data/classes"] = np.array([name.index(label) for label in frames], "uint8")
        file["targets/labels/classes"] = np.array(names or list(name), "S")
        file.create_group("targets/size").attrs["classes"] = [len(name), 1]
        file["seqLengths"] = np.full((len(frames) // 4, 2), 4)
        file["seqTags"] = np.array([f"{name}-{n}" for n in range(len(frames) // 4)], "S")
    return f"{name}.hdf"


@pytest.fixture(autouse=True)
def label_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("abc", "cab", "bca"):
        write_file(name)


def assert_labels_fit_frames(spec, epochs=(1,), **options):
    dataset = init_dataset(spec)
    found = [batch for epoch in epochs for batch in batches(dataset, epoch=epoch, **options)]
    assert found
    for batch in found:
        spelled = np.array(dataset.labels["classes"])[batch["classes"]]
        np.testing.assert_equal(spelled, np.array(list("abc"))[batch["data"].argmax(-1)])


def combined(*parts):
    data_map = {(str(n), key): key for n in range(len(parts)) for key in ("data", "classes")}
    return {"class": "CombinedDataset", "datasets": {str(n): x for n, x in enumerate(parts)}, "data_map": data_map}


def sharded(files, **options):
    usual = {"get_sub_epoch_dataset": ",".join, "use_worker_proc": False}
    return {"class": "DistributeFilesDataset", "files": files, **usual, **options}


def mapped(inner, **options):
    return {"class": "PostprocessingDataset", "dataset": inner, "map_seq": lambda seq, **_: seq, **options}


OUTPUTS = {"data": {"dim": 3}, "classes": {"dim": 3, "sparse": True}}
META = {"class": "MetaDataset", "datasets": {"x": "bca.hdf"}, "data_map": {key: ("x", key) for key in OUTPUTS}}
THREE = ["abc.hdf", "cab.hdf", "bca.hdf"]


@pytest.mark.parametrize(
    "spec",
    [
        {"class": "HDFDataset", "files": THREE, "seq_ordering": "random"},
        combined("abc.hdf", "cab.hdf,bca.hdf", META),
        combined(mapped("cab.hdf"), mapped("bca.hdf", map_outputs=OUTPUTS), "abc.hdf"),
        combined(sharded(THREE[1:], partition_epoch=2), "abc.hdf"),
        sharded(THREE, partition_epoch=3, seq_ordering="random"),
    ],
)
def test_ids_are_mapped_by_name(spec):
    assert_labels_fit_frames(spec, epochs=(1, 2, 3))
    write_hdf(spec, "copy.hdf")
    assert_labels_fit_frames("copy.hdf")


def test_each_rank_maps_its_files():
    for rank in range(3):
        assert_labels_fit_frames(sharded(THREE, distrib_shard_files=True), rank=rank, num_ranks=3)


def test_a_part_with_fewer_labels():
    assert_labels_fit_frames(combined("abc.hdf", write_file("ca", frames=list("acca"))))


def test_a_label_without_a_counterpart_is_refused_where_it_is_read():
    spec = ",".join(["abc.hdf", write_file("cba", ["c", "x", "a"])])
    assert len(list(batches(spec, data_keys=["data"]))) == 1
    with pytest.raises(DataError, match=r'cba.hdf, key "classes": has the label "x".* abc.hdf'):
        list(batches(spec))


@pytest.mark.parametrize("names", [["dummy-label"], [f"classes-class-{n}" for n in range(3)]])
def test_placeholders_name_nothing(names):
    shutil.move(write_file("abc", names), "unnamed.hdf")
    assert_labels_fit_frames(f"unnamed.hdf,{write_file('abc')},cab.hdf")
    dataset = init_dataset(sharded(["unnamed.hdf", *THREE[:2]], partition_epoch=3))
    dataset.init_seq_order(2)
    with pytest.raises(DataError, match="name their labels differently"):
        dataset.init_seq_order(3)


def test_a_missing_label_is_no_class():
    parts = {"with": [{"data": [[1.0]], "classes": 1}], "without": [{"data": [[1.0]]}]}
    data_map = {("with", "data"): "data", ("with", "classes"): "classes", ("without", "data"): "data"}
    spec = {"class": "CombinedDataset", "datasets": parts, "data_map": data_map}
    assert next(batches(spec, data_keys=["data"]))["data"].shape == (2, 1, 1)
    with pytest.raises(DataError, match='without" lacks the key "classes"'):
        list(batches(spec))


def test_a_missing_transcript_is_no_empty_one(project):
    spec = combined("abc.hdf", "cab.hdf")
    del spec["data_map"]["1", "classes"]
    project.configure(f"train = {spec}\nnetwork['output']['loss'] = 'ctc'", base=CONFIG)
    assert '"train_1": lacks the key "classes"' in project.error("train")


def test_the_file_of_format_1():
    (labels,) = read_labels(str(Path(__file__).parent / "labels-format-1.json")).values()
    assert (list(labels.names), labels.dim, list(labels.variables)) == (["no", "sí"], 2, ["output/W", "output/b"])


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "newer"), ('{"version": 1, "keys": 1}', "damaged")]
)
def test_a_file_that_cannot_be_read(content, message):
    Path("model.labels.json").write_text(content)
    with pytest.raises(CheckpointError, match=message):
        labels_of("model.003")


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
    assert list(labels_of("out/model.004")["classes"].names) == list("abc")


@pytest.fixture
def tagger(project):
    Path("train.csv").write_text("src,tgt\n" + "dogs bark,NOUN VERB\n" * 20)
    Path("words.txt").write_text("bark\ndogs\n")
    Path("tags.txt").write_text("VERB\nNOUN\n")
    project.configure(base=TAGGER)
    project.run("train")
    return project


def test_an_edited_vocabulary_is_refused_by_every_command(tagger):
    stored = labels_of("out/model.001")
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
    assert labels_of("out/model.001") == stored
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
    assert list(labels_of("new/model.001")["classes"].names) == ["N", "V"]


def test_a_vocabulary_is_not_built_afresh_for_loaded_variables(tagger):
    Path("out/model.labels.json").unlink()
    tagger.configure("columns['classes']['vocab'] = 'words'\nmodel = 'new/model'", base=TAGGER)
    message = tagger.error("train", "++import_model_train_epoch1", "out/model.001")
    assert "out/model.vocabularies.json: is missing" in message
