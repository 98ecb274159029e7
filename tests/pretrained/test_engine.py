"""The key `pretrained_model`: predicting at once, fine-tuning, and networks that no longer fit the model."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tfengine
from tests.pretrained.tiny_models import batch_of_one, save_model, token_ids

WITHOUT_DATA = """\
from tfengine import pretrained
pretrained_model = pretrained.load({folder!r}, {options})
network = pretrained_model.network()
"""
DATA = """\
columns = pretrained_model.columns(data="text", classes=pretrained_model.task)
train = dev = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
model, batch_size, num_epochs, optimizer, learning_rate = "out/model", 200, 1, "adam", 0.01
"""
TEXT = "the oak is a b c 1 2 3 ox"
ROWS = "text,classifier,tagger\nan ox,animal,D N\nthe oak is old,plant,D N V A\nrye,plant,N\n"


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    labels = {"id2label": dict(enumerate("ADNV")), "label2id": {tag: index for index, tag in enumerate("ADNV")}}
    peer = save_model(folder, "bert", "ForTokenClassification", max_position_embeddings=32, **labels)
    with torch.no_grad():  # so that no tag wins everywhere
        peer.classifier.bias -= peer(batch_of_one(token_ids(folder, f" {TEXT}"))).logits[0].mean(0)
    peer.save_pretrained(folder)
    return str(folder), peer


def configure(project, folder, options="", extra=""):
    Path("rows.csv").write_text(ROWS)
    project.configure(extra, base=WITHOUT_DATA.format(folder=folder, options=options))


def test_a_tagger_predicts_at_once_from_the_first_token_of_each_word(project, bert):
    folder, peer = bert
    configure(project, folder)
    texts = [TEXT, "ox"]
    with tfengine.load("config.py") as model:
        found = model.predict(texts)
        with pytest.raises(ValueError, match="has 43 tokens, but the model takes 32"):
            model.predict("x" * 40)
    for text, tags in zip(texts, found, strict=True):
        with torch.no_grad():
            best = peer(batch_of_one(token_ids(folder, f" {text}"))).logits[0].argmax(-1)
        starts = [1 + index for index, letter in enumerate(f" {text}") if letter == " "]
        assert tags.split() == ["ADNV"[best[start]] for start in starts]
    assert len(set(found[0].split())) > 1


def test_a_new_head_starts_from_the_model_and_needs_training(project, bert):
    folder, peer = bert
    configure(project, folder, 'task="classifier"', DATA)
    assert 'the pretrained model has no "output/W". Train first' in project.error("predict", "rye")
    assert "pretrained model" in project.run("check").out
    project.run("train", "++learning_rate", "1e-7")
    stored = peer.bert.encoder.layer[1].output.dense.weight.detach().numpy()
    np.testing.assert_allclose(project.checkpoint("out/model.001")["encoder2_ff_out/W"], stored.T, atol=1e-5)
    assert project.run("predict", "rye").out.split()[1] in ("animal", "plant")


@pytest.mark.parametrize(
    ("change", "message", "without"),
    [
        ('network["encoder"]["from"] = "encoder1"', "which the network does not use", "encoder2_*"),
        (
            'network["encoder1_ff_wide"]["n_out"] = 5',
            "in the shape [16, 24], but the network in [16, 5]",
            "*1_ff_[wo]*",
        ),
    ],
)
def test_a_changed_network_has_to_name_the_weights_that_it_leaves_out(project, bert, change, message, without):
    configure(project, bert[0], "", DATA + change)
    assert message in project.error("train")
    configure(project, bert[0], f"without=[{without!r}]", DATA + change)
    assert "fits the network" in project.run("check").out
