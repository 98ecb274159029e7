#!returnn.py
# Batch norm on images, with running statistics mixed in, with no shift, and with plain names.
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
learning_rate = 0.002
num_epochs = 2


network = {
    "image": {"class": "split_dims", "axis": "F", "dims": (3, 2), "from": "data"},
    "conv": {
        "class": "conv",
        "filter_size": (2, 2),
        "padding": "same",
        "n_out": 3,
        "activation": "tanh",
        "from": "image",
    },
    "norm": {
        "class": "batch_norm",
        "momentum": 0.3,
        "param_version": 1,
        "use_sample": 0.4,
        "delay_sample_update": True,
        "update_sample_only_in_training": True,
        "from": "conv",
    },
    "flat": {"class": "merge_dims", "axes": "static", "from": "norm"},
    "hidden": {
        "class": "linear",
        "activation": "tanh",
        "n_out": 4,
        "batch_norm": {"use_shift": False, "force_sample": True, "momentum": 0.2, "masked_time": False},
        "from": "flat",
    },
    "output": {"class": "softmax", "loss": "ce", "from": "hidden"},
}
