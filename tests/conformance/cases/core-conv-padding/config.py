#!returnn.py
# Convolutions with numbers and same_static as padding, masks, and strided depthwise filters.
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
learning_rate = 0.003
num_epochs = 2


network = {
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 4, "from": "data"},
    "wide": {
        "class": "conv",
        "filter_size": (3,),
        "padding": 2,
        "n_out": 3,
        "activation": "tanh",
        "with_bias": True,
        "from": "hidden",
    },
    "static": {
        "class": "conv",
        "filter_size": (5,),
        "padding": "same_static",
        "n_out": 3,
        "activation": "tanh",
        "strides": 2,
        "from": "hidden",
    },
    "masked": {
        "class": "conv",
        "filter_size": (4,),
        "padding": "same",
        "n_out": 3,
        "activation": "tanh",
        "use_time_mask": True,
        "strides": 3,
        "from": "hidden",
    },
    "depthwise": {
        "class": "conv",
        "filter_size": (3,),
        "padding": "same",
        "n_out": 8,
        "activation": "tanh",
        "groups": 4,
        "strides": 2,
        "from": "hidden",
    },
    "a": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "wide"},
    "b": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "static"},
    "c": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "masked"},
    "output": {"class": "linear", "activation": "softplus", "n_out": 2, "loss": "as_is", "from": "depthwise"},
}
