"""Tiny tasks that a network learns in a few steps."""

import numpy as np

TRAINING = {"optimizer": {"class": "adam"}, "learning_rate": 0.3, "batch_size": 40, "num_epochs": 3}
TRAINING |= {"model": "out/model", "tf_log_dir": None}
SOFTMAX = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}
MEAN = {"mean": {"class": "reduce", "mode": "mean", "axis": "T", "from": "data"}}
POOLED = MEAN | {"output": {**SOFTMAX["output"], "from": "mean"}}
EMBEDDED = POOLED | {
    "embedding": {"class": "linear", "n_out": 4, "from": "data"},
    "mean": {**MEAN["mean"], "from": "embedding"},
}

CLASSES = np.repeat([0, 1, 2], 20)  # sorted, as many published arrays are
VECTORS = np.eye(3)[CLASSES] * 3 + np.random.default_rng(0).normal(0, 0.1, (60, 3))
FRAMES = [np.tile(vector, (1 + row % 3, 1)) for row, vector in enumerate(VECTORS)]
TEXTS = [f"{['A red', 'the green', 'one blue'][label]} thing{'!' * (row % 2)}" for row, label in enumerate(CLASSES)]
WORDS = ["ab", "ba", "abb", "bab", "aab", "b"]

REVERSER = """
from tfengine.blocks import embedding
from tfengine.blocks.decoding import attention_weights
from tfengine.layers import Layer, Plan, register_layer_class

@register_layer_class
class Double(Layer):
    layer_class = "double"
    def infer(self, x, ctx):
        return Plan(output=x.copy_template())
    def emit(self, plan, x, ctx):
        return x.raw_tensor * 2

columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "reversed", "vocab": {"build": "characters", "eos_label": "</s>"}},
}
train = dev = {"class": "ManifestDataset", "path": "words.csv", "columns": columns}
network = embedding(width=4) | {"output": {"class": "decide", "from": "output_beam"}}
network["output_beam"] = {"class": "rec", "from": [], "target": "classes", "max_seq_len": 5, "unit": {
    "readout": {"class": "linear", "n_out": 4, "from": "prev:output"},
    **attention_weights("readout", "embedding", 4),
    "context": {"class": "generic_attention", "weights": "weights", "base": "base:embedding"},
    "prob": {"class": "softmax", "loss": "ce", "target": "classes", "from": ["context", "readout"]},
    "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
    "end": {"class": "compare", "value": 0, "from": "output"},
}}
network["encoder"] = {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "from": "embedding"}
network["encoder"]["is_output_layer"] = True
network["part"] = {"class": "subnetwork", "from": "embedding", "subnetwork": {
    "twice": {"class": "double", "from": "data"}, "output": {"class": "copy", "from": "twice"}}}
network["guess"] = {"class": "softmax", "loss": "ce", "target": "data", "from": "part"}
network["cross"] = {"class": "attention", "num_heads": 2, "keys": "encoder", "values": "encoder", "from": "target"}
network["target"] = {"class": "copy", "from": "output_beam/readout"}
network["three"] = {"class": "constant", "value": 3}
optimizer, learning_rate, batch_size, num_epochs = {"class": "adam"}, 0.05, 40, 2
model, tf_log_dir = "out/model", None
"""


def config(network, **keys):
    return {**TRAINING, "network": network, **keys}
