#!returnn.py
# The sparse gradient of an embedding under nadam.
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
optimizer = {"class": "nadam", "epsilon": 1e-3}
max_seqs = 1

network = {
    "output": {
        "class": "linear",
        "activation": "softplus",
        "n_out": 3,
        "with_bias": False,
        "loss": "as_is",
        "from": "data:labels",
    },
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "trainable": False, "loss": "as_is", "from": "data"},
}
