"""Spell spoken digits with two bidirectional LSTM layers and CTC. README.rst has the commands."""

from accuracy import Accuracy

audio = {"sample_rate": 8000, "norm_mean": "per_seq", "norm_std_dev": "per_seq"}
columns = {
    "data": {"column": "path", "audio": audio},
    "classes": {"column": "text", "vocab": "characters"},
}
train = {"class": "ManifestDataset", "path": "train.csv", "columns": columns, "seq_ordering": "laplace:.200"}
dev = {"class": "ManifestDataset", "path": "dev.csv", "columns": columns}
test_path = config.value("test_path", "test.csv")
forward_data = {"class": "ManifestDataset", "path": test_path, "columns": columns}

network, below = {}, ["data"]
for number in range(2):
    lstm = {"class": "rec", "unit": "nativelstm2", "n_out": 128, "dropout": 0.1, "from": below}
    network |= {f"forwards{number}": {**lstm, "direction": 1}, f"backwards{number}": {**lstm, "direction": -1}}
    below = [f"forwards{number}", f"backwards{number}"]
network["output"] = {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": below}

batch_size = 1600
max_seqs = 32
optimizer = {"class": "adam"}
gradient_clip_global_norm = 50
learning_rates = [0.003] * 12 + [0.001] * 4 + [0.0003] * 4
num_epochs = len(learning_rates)
model = "out/blstm"


def forward_callback():
    return Accuracy(model, test_path)
