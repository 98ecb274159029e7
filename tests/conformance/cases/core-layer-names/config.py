#!returnn.py
# Layer names with characters that TensorFlow does not take.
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
learning_rate = 0.002
num_epochs = 2


network = {
    "a-b": {"class": "linear", "activation": "tanh", "n_out": 4, "from": "data"},
    "_c d": {"class": "linear", "activation": "tanh", "n_out": 4, "from": "a-b"},
    "output": {"class": "softmax", "loss": "ce", "from": "_c d"},
}
