#!returnn.py
# Two branches that shorten time in different ways meet again.
# checks: forward train
use_tensorflow = True
batch_invariant = False  # the recording depends on what shares a batch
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
num_epochs = 2


network = {
    "conv": {
        "class": "conv",
        "filter_size": (3,),
        "padding": "same",
        "n_out": 3,
        "activation": "tanh",
        "strides": 2,
        "from": "data",
    },
    "pool": {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same", "from": "data"},
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "direction": -1, "from": ["conv", "pool"]},
    "sum": {"class": "combine", "kind": "add", "from": ["lstm", "conv"]},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "sum"},
}
