#!returnn.py
# Resizing, weights by position, a cosine transform, a norm, and a gradient that is scaled.
# checks: forward train
from returnn.tensor import Dim, batch_dim

use_tensorflow = True
cache_size = "0"
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 70
max_seqs = 4
num_epochs = 2
gradient_noise = 0
batch_invariant = False

time_dim = Dim(None, name="time")
extern_data = {
    "data": {"dim_tags": [batch_dim, time_dim, Dim(6, name="in")]},
    "classes": {"dim_tags": [batch_dim, time_dim], "sparse_dim": Dim(5, name="class"), "available_for_inference": True},
}
learning_rate = 0.003

network = {
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 6, "from": "data"},
    "reversed": {"class": "scaled_grad", "scale": -0.5, "from": "hidden"},
    "cepstra": {"class": "dct", "norm": "ortho", "from": "reversed"},
    "scaled": {"class": "elemwise_prod", "axes": "F", "from": "cepstra"},
    "linear": {"class": "resize", "axis": "T", "factor": 2, "kind": "linear", "from": "scaled"},
    "cubic": {"class": "resize", "axis": "T", "factor": 3, "kind": "cubic", "from": "linear"},
    "up": {
        "class": "transposed_conv",
        "filter_size": [3],
        "strides": [2],
        "output_padding": 0,
        "activation": "tanh",
        "n_out": 6,
        "from": "cubic",
    },
    "grid": {"class": "split_dims", "axis": "F", "dims": (2, 3), "from": "up"},
    "summed": {"class": "weighted_sum", "axes": "dim:2", "from": "grid"},
    "output": {"class": "math_norm", "p": 2, "axis": "F", "keep_dims": True, "loss": "as_is", "from": "summed"},
}
