#!returnn.py
# A softmax over time and a dot product sum a sequence up.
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
    "energy": {"class": "linear", "activation": None, "n_out": 2, "from": "lstm"},
    "weights": {"class": "softmax_over_spatial", "energy_factor": 0.5, "from": "energy"},
    "pooled": {"class": "dot", "red1": "T", "red2": "T", "var1": "F", "var2": "F", "from": ["weights", "lstm"]},
    "flat": {"class": "merge_dims", "axes": "static", "from": "pooled"},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "flat"},
}
