#!returnn.py
# Nesterov momentum, a rate multiplier and a clipped norm of each gradient.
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
num_epochs = 2
optimizer = {"class": "momentum", "momentum": 0.6, "use_nesterov": True, "learning_rate_multiplier": 2.0}
gradient_clip_norm = 1.5
calculate_exp_loss = True

network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "lstm"},
}
