"""A built vocabulary goes with the variables that it indexes."""

from pathlib import Path

import numpy as np
import pytest

from tfengine.checkpoints.vocabularies import read_vocabularies

CONFIG = """
words = {"build": config.value("unit", "words"), "unknown_label": "<unk>"}
columns = {"data": {"column": "src", "vocab": words}, "classes": {"column": "tgt", "vocab": "words"}}
train = {"class": "ManifestDataset", "path": config.value("rows", "old.csv"), "columns": columns}
network = {
    "embed": {"class": "linear", "activation": None, "n_out": 6, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "embed"},
}
batch_size, learning_rate, num_epochs, model, native_kernels = 20, 0.0, 1, "old/model", False
"""
NEW = ("++rows", "new.csv", "++model", "new/model")


def preload(*left_out):
    entry = {"filename": "old/model.001", "init_for_train": True, "ignore_params_prefixes": left_out}
    return "++preload_from_files", repr({"base": entry})


@pytest.fixture
def tagger(project):
    Path("old.csv").write_text("src,tgt\ndogs bark loudly,N V A\n")
    Path("new.csv").write_text("src,tgt\ncats bark,NNS VBP\n")
    project.configure(base=CONFIG)
    project.run("train")
    return project


def test_preloaded_variables_bring_their_vocabulary_and_others_get_a_new_one(tagger):
    arguments = (*NEW, *preload("output/"), "++random_seed", 7)
    tagger.run("check", *arguments)
    tagger.run("train", *arguments)
    tagger.run("train", *arguments, "++num_epochs", 2)
    labels = {key: built.labels for key, built in read_vocabularies("new/model.vocabularies.json").items()}
    assert labels == {"data": ["<unk>", "bark", "dogs", "loudly"], "classes": ["NNS", "VBP"]}
    np.testing.assert_equal(*(tagger.checkpoint(prefix)["embed/W"] for prefix in ("old/model.001", "new/model.002")))


def test_a_refusal_names_the_checkpoint_and_leaves_no_labels(tagger):
    for arguments in (preload(), ("++import_model_train_epoch1", "old/model.001")):
        message = tagger.error("train", *NEW, *arguments)
        assert "'NNS' is not in the vocabulary, which comes from old/model.001" in message
        assert "ignore_params" in message
    assert 'another "vocab"' in tagger.error("train", *NEW, *preload("output/"), "++unit", "characters")
    assert not list(Path().glob("new/*.json"))
