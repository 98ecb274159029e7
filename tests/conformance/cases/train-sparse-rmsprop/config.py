#!returnn.py
# The sparse gradient of an embedding under rmsprop.
# checks: train
use_tensorflow = True
cache_size = "0"
extern_data = {
    "data": {"dim": 6},
    "classes": {"dim": 5, "sparse": True},
    "labels": {"dim": 5, "sparse": True},
    "values": {"dim": 3},
}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 70
max_seqs = 4
learning_rate = 0.01
num_epochs = 1
optimizer = {"class": "rmsprop", "epsilon": 1e-3, "momentum": 0.4}
max_seqs = 1

network = {
    "embed": {"class": "linear", "activation": "tanh", "n_out": 3, "from": "data:labels"},
    "penalty": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "embed"},
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data:classes"},
    "output": {"class": "softmax", "loss": "ce", "from": "lstm"},
}
