"""Spell spoken digits with a Conformer and CTC. README.rst has the commands."""

import math

from accuracy import Accuracy

from tfengine.blocks import conformer_encoder

audio = {"sample_rate": 8000, "num_feature_filters": 32, "speed_perturbation": True, "spec_augment": True}
columns = {
    "data": {"column": "path", "audio": audio},
    "classes": {"column": "text", "vocab": "characters"},
}
train = {"class": "ManifestDataset", "path": "train.csv", "columns": columns, "seq_ordering": "laplace:.200"}
dev = {"class": "ManifestDataset", "path": "dev.csv", "columns": columns}
test_path = config.value("test_path", "test.csv")
forward_data = {"class": "ManifestDataset", "path": test_path, "columns": columns}

network = conformer_encoder("data", depth=2, width=64, strides=(2,))
network["output"] = {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": "encoder"}

batch_size, max_seqs = 3000, 32
optimizer = {"class": "adam", "beta2": 0.98, "epsilon": 1e-8}
gradient_clip_global_norm = 50
num_epochs = 50
learning_rates = [0.0015 * (1 + math.cos(math.pi * epoch / num_epochs)) for epoch in range(num_epochs)]
model = "out/conformer"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}


def forward_callback():
    return Accuracy(model, test_path)
