#!returnn.py
# Modules as a front end spells them out: variables with a layer as initial value, name scopes, a square matrix,
# parameters of an LSTM and a batch norm that are layers, and the loss as a layer.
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

hidden = Dim(4, name="hidden")
frames = {batch_dim, time}


def variable(*shape, **options):
    return {"class": "variable", "shape": shape, "param_name": "param", **options}


def linear(source, in_dim, out_dim, **options):
    shape = (in_dim.copy(match_priority=1) if in_dim == out_dim else in_dim, out_dim)
    layers = {
        "initial": {"class": "random", "shape": shape, "distribution": "uniform", "bound": 0.5, "static": True},
        "weight": variable(*shape, init_by_layer="initial", L2=0.01),
        "bias": variable(out_dim, init=0.0),
        "dot": {"class": "dot", "from": [f"base:{source}", "weight"], "reduce": in_dim},
        "output": {"class": "combine", "kind": "add", "from": ["dot", "bias"], "out_shape": {*frames, out_dim}},
    }
    return {"class": "subnetwork", "from": [], "subnetwork": layers, **options}


network = {
    "input": linear("data:data", features, hidden, name_scope="blocks/0"),
    "mean": variable(hidden, init=0.0, trainable=False),
    "variance": variable(hidden, init=1.0, trainable=False),
    "norm": {
        "class": "batch_norm",
        "masked_time": True,
        "momentum": 0.1,
        "use_shift": False,
        "use_std": False,
        "update_sample_only_in_training": True,
        "delay_sample_update": True,
        "reuse_params": {
            "map": {
                "batch_norm/v2_mean": {"layer_output": "mean"},
                "batch_norm/v2_variance": {"layer_output": "variance"},
            }
        },
        "from": "input",
    },
    "square": linear("norm", hidden, hidden, name_scope="blocks/1"),
    "kernel": variable(4 * hidden, 2 * hidden, init=0.1),
    "gate_bias": variable(4 * hidden, init=0.0),
    "lstm": {
        "class": "rec",
        "unit": "basiclstm",
        "axis": time,
        "out_dim": hidden,
        "reuse_params": {
            "map": {
                "basic_lstm_cell/kernel": {"layer_output": "kernel", "shape": (2 * hidden, 4 * hidden)},
                "basic_lstm_cell/bias": {"layer_output": "gate_bias"},
            }
        },
        "from": "square",
    },
    "output": linear("lstm", hidden, labels),
    "ce": {
        "class": "sparse_softmax_cross_entropy_with_logits",
        "logits": "output",
        "targets": "data:classes",
        "axis": labels,
        "loss": "as_is",
        "out_shape": frames,
    },
}
