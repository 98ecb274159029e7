#!returnn.py
# Reductions by position, over batch and time, with keep_dims, and to a loss for each sequence.
# checks: forward train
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
learning_rate = 0.003
num_epochs = 2


network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data"},
    "all": {"class": "reduce", "mode": "mean", "axes": ["B", "T"], "from": "lstm"},
    "time": {"class": "reduce", "mode": "sum", "axis": 1, "keep_dims": True, "from": "lstm"},
    "centred": {"class": "combine", "kind": "sub", "from": ["lstm", "all"]},
    "mixed": {"class": "combine", "kind": "mul", "from": ["centred", "time"]},
    "best": {"class": "reduce", "mode": "argmax", "axis": "F", "from": "lstm"},
    "embed": {"class": "linear", "activation": "tanh", "n_out": 2, "from": "best"},
    "summary": {"class": "reduce", "mode": "mean", "axis": "T", "from": "mixed"},
    "side": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "summary"},
    "output": {"class": "softmax", "loss": "ce", "from": ["mixed", "embed"]},
}
