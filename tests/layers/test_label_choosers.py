"""A config's own layer that chooses labels searches like the built-in one: in a search, a prediction and an export."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfengine
from tests.networks import Net, make_batch, random_seqs, softmax
from tfengine.layers import Choice, LabelChooser, register_layer_class, registry

CONFIG = """
import numpy as np
import tensorflow as tf
from tfengine.layers import Choice, ChoiceLayer, LabelChooser, register_layer_class

@register_layer_class
class Renamed(ChoiceLayer):
    layer_class = "renamed"

@register_layer_class
class Greedy(LabelChooser):
    layer_class = "greedy"

    def choose(self, log_probs, beam, ctx):
        return Choice(labels=tf.argmax(log_probs, -1), scores=beam.scores + tf.reduce_max(log_probs, -1))

extern_data = {"data": {"dim": 4}, "classes": {"dim": 6, "sparse": True}}
random = np.random.default_rng(0)
eval = [{"data": random.normal(0, 3, (size, 4)), "classes": [1, 2, 0]} for size in (1, 2, 3, 4, 5)]
batch_size, model, allow_random_model_init = 100, None, True
step = {
    "embed": {"class": "linear", "activation": "tanh * 3", "n_out": 5, "from": "output"},
    "state": {"class": "rec", "unit": "lstm", "n_out": 8, "from": ["prev:embed", "base:summary"]},
    "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "state"},
    "output": {**CHOOSER, "target": "classes", "initial_output": 0, "from": "prob"},
    "end": {"class": "compare", "value": 0, "from": "output"},
}
network = {
    "summary": {"class": "reduce", "mode": "mean", "axes": "T", "from": "data"},
    "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 5, "unit": step},
}
"""


@pytest.fixture(autouse=True)
def restore_registry():
    before = dict(registry.layers)
    yield
    registry.layers.clear()
    registry.layers.update(before)


def results(project, chooser):
    """The hypotheses and scores of `tfengine search`, of `predict`, and of a SavedModel."""
    project.configure(base=f"CHOOSER = {chooser!r}\n{CONFIG}")
    name, seqs = chooser["class"], [3 * x for x in random_seqs([3, 1, 4])]
    assert "search" in project.run("check").out
    project.run("search", "++search_output_file", f"{name}.jsonl", "++search_output_file_format", "jsonl")
    searched = [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]
    predicted = tfengine.load("config.py").predict(seqs)
    project.run("export", "-o", name)
    batch = make_batch(data=seqs)
    signature = tf.saved_model.load(name).signatures["serving_default"]
    exported = signature(data=tf.constant(batch["data"]), data_seq_lens=tf.constant(batch["data_seq_lens"]))
    return searched, predicted, {key: value.numpy() for key, value in exported.items()}


@pytest.mark.parametrize(
    ("own", "built_in"),
    [
        ({"class": "renamed", "beam_size": 3}, {"class": "choice", "beam_size": 3}),
        ({"class": "greedy"}, {"class": "choice", "beam_size": 1, "length_normalization": False}),
    ],
    ids=["a subclass of choice", "a new layer"],
)
def test_an_own_chooser_gives_the_results_of_the_equivalent_choice(project, own, built_in):
    found, expected = results(project, own), results(project, built_in)
    np.testing.assert_equal(found, expected)
    searched, _, exported = found
    assert len({line["text"] for line in searched}) > 1  # so these are not the targets, which are all the same
    assert exported["beam_scores"].shape == (3, built_in["beam_size"])


def test_an_own_chooser_samples_repeatably_and_reads_the_target_in_training():
    @register_layer_class
    class Sample(LabelChooser):
        layer_class = "sample"
        temperature: float = 1.0

        def choose(self, log_probs, beam, ctx):
            labels = tf.random.categorical(log_probs[0] / self.temperature, 1)[None, :, 0]
            return Choice(labels=labels, scores=beam.scores + tf.gather(log_probs, labels, batch_dims=2))

    logits = np.array([0.0, 0.5, 1.0], "float32")
    step = {
        "logits": {"class": "constant", "value": logits, "with_batch_dim": True},
        "prob": {"class": "activation", "activation": "softmax", "from": "logits"},
        "output": {"class": "sample", "temperature": 0.5, "target": "classes", "from": "prob"},
    }
    network = {"output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 50, "unit": step}}
    net, seqs = Net(network, training=False, search=True), random_seqs([1] * 80)
    samples = net(data=seqs).padded
    np.testing.assert_allclose(np.bincount(samples.ravel()) / samples.size, softmax(logits / 0.5), atol=0.03)
    np.testing.assert_array_equal(net(data=seqs).padded, samples)
    assert Net(network)(classes=[[2, 0, 1]]).seqs[0].tolist() == [2, 0, 1]
