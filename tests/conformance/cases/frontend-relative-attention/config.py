#!returnn.py
# Attention on relative positions as a front end spells it out: a table for the longest sequence, shifted by reshapes.
# checks: forward train
from returnn.tensor import Dim, batch_dim

use_tensorflow = True
behavior_version = 16
cache_size = "0"
time, features, labels = Dim(None, name="time"), Dim(6, name="features"), Dim(5, name="labels")
extern_data = {
    "data": {"dim_tags": [batch_dim, time, features]},
    "classes": {"dim_tags": [batch_dim, time], "sparse_dim": labels},
}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 70
max_seqs = 4
learning_rate = 0.01
num_epochs = 1
gradient_noise = 0

keys = Dim(None, name="keys")
before = time - 1
distances = before + time
padded = 1 + distances

network = {
    "lengths": {"class": "length", "axis": time, "from": "data"},
    "longest": {"class": "reduce", "mode": "max", "axis": "B", "from": "lengths", "out_shape": {}},
    "earlier": {"class": "range_in_axis", "axis": before, "from": "data"},
    "negative": {"class": "eval", "eval": "source(0) - source(1) + 1", "from": ["earlier", "longest"]},
    "later": {"class": "range_in_axis", "axis": time, "from": "data"},
    "joined": {"class": "concat", "from": [("negative", before), ("later", time)], "out_dim": distances},
    "distance": {"class": "cast", "dtype": "float32", "from": "joined"},
    "frequency": {"class": "variable", "shape": [features], "init": 0.5},
    "angle": {
        "class": "combine",
        "kind": "mul",
        "from": ["distance", "frequency"],
        "allow_broadcast_all_sources": True,
    },
    "table": {"class": "activation", "activation": "sin", "from": "angle"},
    "scores": {"class": "dot", "reduce": features, "from": ["data", "table"]},
    "pad": {"class": "pad", "axes": distances, "padding": (1, 0), "out_dims": [padded], "from": "scores"},
    "skewed": {"class": "reshape", "in_dims": (time, padded), "out_dims": (padded, time), "from": "pad"},
    "cut": {"class": "slice", "axis": padded, "slice_start": 1, "out_dim": distances, "from": "skewed"},
    "shifted": {"class": "reshape", "in_dims": (distances, time), "out_dims": (time, distances), "from": "cut"},
    "values": {"class": "reinterpret_data", "set_dim_tags": {time: keys}, "from": "data"},
    "after_values": {"class": "copy", "extra_deps": ["values"], "from": "shifted"},
    "energy": {"class": "slice_nd", "axis": distances, "size": keys, "out_spatial_dim": keys, "from": "after_values"},
    "weights": {"class": "softmax_over_spatial", "axis": keys, "energy_factor": 1.0, "from": "energy"},
    "attended": {"class": "dot", "reduce": keys, "from": ["weights", "values"]},
    "output": {"class": "softmax", "in_dim": features, "loss": "ce", "target": "classes", "from": "attended"},
}
