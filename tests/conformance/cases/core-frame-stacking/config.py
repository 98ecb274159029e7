#!returnn.py
# Frames are stacked in threes by splitting time and merging the parts into the features.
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
learning_rate = 0.01
num_epochs = 2


network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data"},
    "split": {"class": "split_dims", "axis": "T", "dims": (-1, 3), "from": "lstm"},
    "stacked": {"class": "merge_dims", "axes": "static", "from": "split"},
    "twice": {"class": "expand_dims", "axis": 2, "dim": 2, "from": "stacked"},
    "flat": {"class": "merge_dims", "axes": ["static:1", "static:0"], "keep_order": True, "from": "twice"},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "flat"},
}
