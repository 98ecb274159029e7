#!returnn.py
# An LSTM on each window as a row of the batch, and a loss on flattened frames.
# checks: forward train
from returnn.tensor import Dim, batch_dim

use_tensorflow = True
cache_size = "0"
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 70
max_seqs = 4
num_epochs = 2
gradient_noise = 0

time_dim = Dim(None, name="time")
extern_data = {
    "data": {"dim_tags": [batch_dim, time_dim, Dim(6, name="in")]},
    "classes": {"dim_tags": [batch_dim, time_dim], "sparse_dim": Dim(5, name="class"), "available_for_inference": True},
}
learning_rate = 0.003

network = {
    "windows": {"class": "window", "window_size": 3, "window_right": 2, "from": "data"},
    "rows": {"class": "merge_dims", "axes": ["B", "T"], "from": "windows"},
    "short": {"class": "reinterpret_data", "set_axes": {"T": "dim:3"}, "from": "rows"},
    "lstm": {"class": "rec", "unit": "standardlstm", "n_out": 4, "direction": -1, "from": "short"},
    "mean": {"class": "reduce", "mode": "mean", "axis": "T", "from": "lstm"},
    "frames": {"class": "split_batch_time", "base": "data", "from": "mean"},
    "flat": {"class": "flatten_batch", "from": "frames"},
    "scores": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "flat"},
    "again": {"class": "unflatten_batch", "from": "scores"},
    "output": {"class": "softmax", "loss": "ce", "from": "again"},
}
