#!returnn.py
# Mean and maximum pooling with same padding, and with strides.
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
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 4, "from": "data"},
    "avg": {"class": "pool", "mode": "avg", "pool_size": (4,), "padding": "same", "strides": 3, "from": "hidden"},
    "wide": {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same", "strides": 1, "from": "hidden"},
    "masked": {"class": "pool", "mode": "avg", "pool_size": (3,), "padding": "same", "strides": 1, "from": "hidden"},
    "sum": {"class": "combine", "kind": "add", "from": ["wide", "masked"]},
    "side": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "sum"},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "avg"},
}
