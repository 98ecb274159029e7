"""Manifests in the engine: one vocabulary for all data, kept with the model, and augmentation in training alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.data.corpora.samples import as_lists, encoded, read_epoch, sound
from tests.paths import FIXTURES, ROOT
from tfengine.checkpoints.vocabularies import read_vocabularies, write_vocabularies
from tfengine.config.keys.settings import read_settings
from tfengine.config.loading import load_config
from tfengine.data import FeedDictDataProvider
from tfengine.data.placement import Placement
from tfengine.errors import UserError
from tfengine.runtime.datasets.config_datasets import Datasets

FIXTURE = FIXTURES / "vocabularies-format-1.json"
EXAMPLE = ROOT / "examples" / "spoken_digits"
KEPT = Path("out/model.vocabularies.json")
CONFIG = """\
audio = {"num_feature_filters": 8, "speed_perturbation": True, "spec_augment": True}
columns = {"data": {"column": "path", "audio": audio}, "classes": {"column": "text", "vocab": "characters"}}
def manifest(path):
    return {"class": "ManifestDataset", "path": path, "columns": columns}
train, dev, eval = manifest("train.csv"), manifest("dev.csv"), manifest("test.csv")
batch_size, num_epochs, learning_rate, model = 200, 1, 0.001, "out/model"
network = {
    "frames": {"class": "linear", "activation": None, "n_out": 3, "from": "data"},
    "output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "frames"},
}
"""
NESTINGS = {
    "function": "lambda: manifest(path)",
    "meta": '{"class": "MetaDataset", "datasets": {"m": manifest(path)}, "data_map": {k: ("m", k) for k in columns}}',
    "combined": '{"class": "CombinedDataset", "datasets": {"m": lambda: manifest(path)}, '
    '"data_map": {("m", k): k for k in columns}}',
    "processes": '{"class": "MultiProcDataset", "dataset": manifest(path), "num_workers": 1, "buffer_size": 2}',
    "files": '{"class": "DistributeFilesDataset", "files": [path], "get_sub_epoch_dataset": manifest}',
    "listed files": '{"class": "DistributeFilesDataset", "files": lambda: [path], "get_sub_epoch_dataset": manifest}',
}


@pytest.fixture
def speech(project):
    for number in range(3):
        Path(f"{number}.wav").write_bytes(encoded(sound(number, 0.2)))
    Path("train.csv").write_text("path,text\n0.wav,bd\n1.wav,c\n2.wav,db\n")
    Path("dev.csv").write_text("path,text\n0.wav,d\n")
    Path("test.csv").write_text("path\n0.wav\n")
    project.configure("del eval", base=CONFIG)
    return project


def datasets(**placement):
    return Datasets(read_settings(load_config("config.py", {})), Placement(**placement))


def pretend_checkpoint(prefix):
    Path(prefix).parent.mkdir(exist_ok=True)
    for suffix in ("index", "data-00000-of-00001"):
        Path(f"{prefix}.{suffix}").touch()


def test_labels_stay_with_the_model(speech):
    speech.run("train")
    kept = KEPT.read_bytes()
    assert json.loads(kept)["vocabularies"]["classes"]["labels"] == ["b", "c", "d"]

    Path("train.csv").write_text("path,text\n0.wav,a\n")
    message = speech.error("train", "++num_epochs", 2)
    assert "train.csv:2" in message and "'a' is not in the vocabulary" in message
    Path("train.csv").write_text("path,text\n0.wav,d\n")
    speech.run("train", "++num_epochs", 2)
    assert KEPT.read_bytes() == kept

    os.remove("train.csv")
    assert "dev_score" in speech.run("eval").out
    speech.configure(base=CONFIG)
    shutil.move("out", "shipped")
    speech.run("forward", "++load", "shipped/model.002", "++output_file", "out.hdf")
    with h5py.File("out.hdf") as file:
        assert file["inputs"].shape == (21, 4)
    speech.run("forward", "++model", "shipped/model", "++forward_output_layer", "frames", "++output_file", "three.hdf")
    with h5py.File("three.hdf") as file:
        assert list(file["labels"].asstr()) == ["b", "c", "d"]

    os.remove("shipped/model.vocabularies.json")
    assert "model.vocabularies.json: is missing" in speech.error("forward", "++model", "shipped/model")


@pytest.mark.parametrize("nesting", NESTINGS)
def test_nested_manifests_share_labels_and_augment_training_alone(speech, nesting):
    clean = as_lists(datasets().for_dump())[0][1]["data"]
    speech.configure(
        f"del eval\ntrain, dev = map(lambda path: {NESTINGS[nesting]}, ('train.csv', 'dev.csv'))", base=CONFIG
    )
    made = datasets()
    train, dev = made.for_training(), made.for_evaluation()["dev"]
    try:
        assert [seq for _, seq in as_lists(dev)] == [{"data": clean, "classes": [2]}]
        (first,) = [seq for _, seq in as_lists(train) if seq["classes"] == [0, 2]]
        assert first["data"] != clean
    finally:
        train.close()
        dev.close()


def test_several_training_manifests_build_one_vocabulary(speech):
    Path("more.csv").write_text("path,text\n./0.wav,a\n")
    parts = '{"m": manifest("train.csv"), "n": manifest("more.csv")}'
    keys = '{(name, key): key for name in "mn" for key in columns}'
    speech.configure(f'train = {{"class": "CombinedDataset", "datasets": {parts}, "data_map": {keys}}}', base=CONFIG)
    assert sorted(seq["classes"] for _, seq in as_lists(datasets().for_training())) == [[0], [1, 3], [2], [3, 1]]


def test_forward_and_dump_are_never_augmented(speech):
    speech.configure('train["augment"] = True\nforward_data = "train"\neval_datasets = {"more": train}', base=CONFIG)
    pretend_checkpoint("out/model.001")
    shutil.copy(FIXTURE, KEPT)
    Path("train.csv").write_text("path,text\n0.wav,a\n")
    made = datasets()
    for dataset in (made.for_forward(), made.for_dump()):
        np.testing.assert_equal(read_epoch(dataset, 1), read_epoch(dataset, 2))
    speech.configure('eval_datasets = {"more": dev}\ndump_data = "more"\nmodel = None', base=CONFIG)
    Path("train.csv").write_text("path,text\n0.wav,ad\n")
    assert [seq["classes"] for _, seq in as_lists(datasets().for_dump())] == [[1]]


def test_a_target_that_forward_data_lacks_cannot_be_read(speech):
    speech.configure(base=CONFIG)
    made = datasets()
    made.for_training()
    with pytest.raises(UserError, match=r'the key "classes" is needed, but cannot be read\. test\.csv:2'):
        read_epoch(made.for_forward())


@pytest.mark.parametrize("nesting", NESTINGS)
def test_nested_forward_data_needs_no_text(speech, nesting):
    speech.configure(f"eval = (lambda path: {NESTINGS[nesting]})('test.csv')", base=CONFIG)
    made = datasets()
    made.for_training()
    dataset = made.for_forward()
    try:
        dataset.init_seq_order(epoch=1)
        batches, described = dataset.generate_batches(recurrent_net=True, batch_size=200), dataset.describe()
        (batch,) = FeedDictDataProvider(dataset=dataset, batches=batches, extern_data=described, data_keys=["data"])
        assert (batch["data"].shape, described["classes"].dim) == ((1, 21, 8), 3)
    finally:
        dataset.close()


def test_a_rank_may_have_an_empty_list(speech):
    speech.configure("train = []", base=CONFIG)
    assert read_epoch(datasets(rank=1, num_ranks=2).for_training()) == {}


def begin_training():
    made = datasets()
    made.for_training()
    made.store_labels()


def test_opening_the_data_writes_nothing(speech):
    datasets().for_training()
    assert not KEPT.exists()


def test_a_run_without_checkpoints_builds_again(speech):
    begin_training()
    Path("train.csv").write_text("path,text\n0.wav,xy\n")
    begin_training()
    assert read_vocabularies(str(KEPT))["classes"].labels == ["x", "y"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ('columns["classes"]["vocab"] = "words"', 'key "classes": the model has no such vocabulary'),
        ("start_epoch, load = 1, 'other/model.003'", "would overwrite them or mix with them"),
        ("from tfengine.data import init_dataset\ntrain = init_dataset(train)", "of its own"),
    ],
)
def test_what_would_renumber_labels_is_refused(speech, change, message):
    begin_training()
    pretend_checkpoint("out/model.001")
    pretend_checkpoint("other/model.003")
    Path("other/model.vocabularies.json").write_text(KEPT.read_text().replace('"b"', '"a", "b"'))
    speech.configure(change, base=CONFIG)
    with pytest.raises(UserError, match=message):
        datasets().for_training()


def test_format_1(tmp_path):
    vocabularies = read_vocabularies(str(FIXTURE))
    assert vocabularies["classes"].get_seq("é a") == [2, 0, 1]
    assert vocabularies["words"].get_seq("yes maybe") == [3, 1, 0]
    write_vocabularies(path := str(tmp_path / "copy"), vocabularies)
    copied = {key: (copy.recipe, copy.labels) for key, copy in read_vocabularies(path).items()}
    assert copied == {key: (stored.recipe, stored.labels) for key, stored in vocabularies.items()}
    for text, message in [(FIXTURE.read_text()[:60], "is damaged"), ('{"version": 3}', "Install a newer")]:
        Path(path).write_text(text)
        with pytest.raises(UserError, match=message):
            read_vocabularies(path)


def test_format_2(tmp_path):
    fixture = FIXTURES / "vocabularies-format-2.json"
    vocabularies = read_vocabularies(str(fixture))
    found = {key: vocabulary.get_seq("banana,") for key, vocabulary in vocabularies.items()}
    assert found == {"data": [0, 1], "spelling": [4, 3, 6, 3, 1, 0, 0, 0], "classes": [4, 3, 5, 0]}
    write_vocabularies(path := str(tmp_path / "copy"), vocabularies)
    assert json.loads(Path(path).read_text()) == json.loads(fixture.read_text())


def test_the_spoken_digit_example_runs(project):
    os.mkdir("recordings")
    for digit in (1, 2):
        for take in (0, 5, 8):
            Path(f"recordings/{digit}_tone_{take}.wav").write_bytes(encoded(sound(digit)))
    subprocess.run([sys.executable, EXAMPLE / "prepare.py", "recordings"], check=True)
    assert Path("test.csv").read_text() == "path,text\nrecordings/1_tone_0.wav,one\nrecordings/2_tone_0.wav,two\n"
    for script in EXAMPLE.glob("*.py"):
        shutil.copy(script, ".")
    project.run("train", "++num_epochs", 1)
    assert "of 2 exact" in project.run("forward").out


def test_the_training_data_describes_the_model_for_data_that_says_less(project):
    project.configure("""
        del extern_data
        def rows(*labels):
            return [{"data": [[0.5, 1.0]] * 3, "classes": [label] * 3} for label in labels]
        train = {"class": "StaticDataset", "data": rows(0, 3), "output_dim": {"classes": (4, 1)}}
        dev = rows(1)
        forward_data = [{"data": [[0.5, 1.0]] * 3}]
    """)
    project.run("train")
    assert "dev_score" in project.run("eval").out
    project.run("forward", "++output_file", "out.hdf")
    with h5py.File("out.hdf") as file:
        assert file["inputs"].shape == (3, 4)
