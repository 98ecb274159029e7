#!returnn.py
# newbob_multi_epoch with its default interval, growth, and the change relative to the old score.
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
num_epochs = 8
learning_rate_control = "newbob_multi_epoch"
newbob_multi_num_epochs = 2
newbob_learning_rate_growth = 1.5
newbob_relative_error_div_by_old = True
newbob_relative_error_threshold = -0.003
learning_rates = {3: 0.03}
dynamic_learning_rate = {"interval": 3, "decay": 0.8}

network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "lstm"},
}
