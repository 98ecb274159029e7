#!returnn.py
# The units nativelstm and basiclstm, batch norm on a rec layer, and the l1 loss.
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
    "first": {"class": "rec", "unit": "nativelstm", "n_out": 3, "batch_norm": True, "from": "data"},
    "basic": {"class": "rec", "unit": "basiclstm", "n_out": 3, "direction": -1, "from": "first"},
    "sum": {"class": "linear", "activation": "gelu2", "n_out": 3, "loss": "l1", "target": ["values"], "from": "basic"},
    "output": {"class": "softmax", "loss": "ce", "loss_opts": {"use_fused": False}, "from": "basic"},
}
