#!returnn.py
# A highway unit, an Elman unit, a plain LSTM, and an LSTM with clipping and a projection.
# checks: forward train
use_tensorflow = True
cache_size = "0"
extern_data = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 70
max_seqs = 4
learning_rate = 0.01
num_epochs = 2
gradient_noise = 0

rec = {"class": "rec", "n_out": 3, "from": "data"}
clipped = {"cell_clip": 0.4, "num_proj": 3, "proj_clip": 0.2}
joined = {"with_concat": True, "global_norm": False}
network = {
    "highway": {**rec, "unit": "rhn", "unit_opts": {"depth": 2}, "initial_state": "var"},
    "elman": {**rec, "unit": "basicrnn", "direction": -1, "initial_state": "highway"},
    "vanilla": {**rec, "unit": "vanillalstm", "initial_state": ("var", "ones")},
    "clipped": {**rec, "unit": "standardlstm", "unit_opts": clipped},
    "joined": {**rec, "unit": "layernormvariantslstm", "unit_opts": joined},
    "output": {"class": "softmax", "loss": "ce", "from": ["highway", "elman", "vanilla", "clipped", "joined"]},
}
