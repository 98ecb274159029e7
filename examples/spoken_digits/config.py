"""Spell spoken digits with CTC, straight from WAV files. README.rst has the commands."""

import math

from accuracy import Accuracy

# The recordings have 8 kHz. Speed perturbation and SpecAugment apply to the training set alone.
audio = {"sample_rate": 8000, "num_feature_filters": 32, "speed_perturbation": True, "spec_augment": True}
columns = {
    "data": {"column": "path", "audio": audio},
    "classes": {"column": "text", "vocab": "characters"},
    "word": {"column": "text", "vocab": "labels"},
}
train = {"class": "ManifestDataset", "path": "train.csv", "columns": columns, "seq_ordering": "laplace:.200"}
dev = {"class": "ManifestDataset", "path": "dev.csv", "columns": columns}
test_path = config.value("test_path", "test.csv")
forward_data = {"class": "ManifestDataset", "path": test_path, "columns": columns}

# Each listener has convolutions, the first two with a stride. Max pooling over time summarises the word.
network, listeners = {}, ["a", "b", "c"]
for name in listeners:
    for number, strides in enumerate([2, 2, 1, 1], 1):
        source = f"{name}_relu{number - 1}" if number > 1 else "data"
        conv = {"class": "conv", "filter_size": (5,), "padding": "same", "strides": strides, "n_out": 96}
        network[f"{name}_conv{number}"] = {**conv, "from": source}
        network[f"{name}_norm{number}"] = {"class": "layer_norm", "from": f"{name}_conv{number}"}
        network[f"{name}_relu{number}"] = {"class": "activation", "activation": "relu", "from": f"{name}_norm{number}"}
    network[f"{name}_summary"] = {"class": "reduce", "mode": "max", "axis": "T", "from": f"{name}_relu4"}
    # A loss on the whole word teaches the convolutions much faster than CTC alone.
    loss = {"loss": "ce", "target": "word", "loss_scale": 4}
    network[name] = {"class": "softmax", **loss, "dropout": 0.1, "from": f"{name}_summary"}
# The LSTM gets their joint guess in every frame, so that it does not change its mind while it spells.
network |= {
    "word": {"class": "combine", "kind": "average", "loss": "ce", "target": "word", "loss_scale": 0, "from": listeners},
    "context": {"class": "linear", "activation": None, "n_out": 32, "from": "word"},
    "frames": {"class": "linear", "activation": None, "n_out": 32, "forward_weights_init": 0, "from": "a_relu1"},
    "both": {"class": "combine", "kind": "add", "from": ["frames", "context"]},
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 64, "from": "both"},
    "output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "lstm"},
}

batch_size = forward_batch_size = 3000
max_seqs = 32
optimizer = {"class": "adam", "epsilon": 1e-8}
gradient_clip_global_norm = 50
num_epochs = 60
learning_rates = [0.0015 * (1 + math.cos(math.pi * epoch / num_epochs)) for epoch in range(num_epochs)]
model = "out/model"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}


def forward_callback():
    return Accuracy(model, test_path)
