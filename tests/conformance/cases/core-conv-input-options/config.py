#!returnn.py
# Convolutions that reshape their input, and a front end with strides on both axes.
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
learning_rate = 0.003
num_epochs = 2


network = {
    "added": {
        "class": "conv",
        "filter_size": (3, 2),
        "padding": "same",
        "n_out": 3,
        "activation": "tanh",
        "input_add_feature_dim": True,
        "strides": (2, 2),
        "from": "data",
    },
    "split": {
        "class": "conv",
        "filter_size": (2, 2),
        "padding": "valid",
        "n_out": 3,
        "activation": "tanh",
        "input_split_feature_dim": 2,
        "from": "data",
    },
    "flat": {"class": "merge_dims", "axes": "static", "from": "split"},
    "a": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "flat"},
    "pool": {"class": "pool", "mode": "avg", "pool_size": (2, 2), "padding": "same", "from": "added"},
    "merged": {"class": "merge_dims", "axes": "except_time", "from": "pool"},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "merged"},
}
