#!returnn.py
# Cross entropy on logits, on plain probabilities, through a copy and with dense targets.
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
learning_rate = 0.003
num_epochs = 2


network = {
    "hidden": {"class": "linear", "activation": "tanh", "n_out": 3, "from": "data"},
    "logits": {
        "class": "linear",
        "activation": None,
        "n_out": 5,
        "loss": "ce",
        "loss_opts": {"input_type": "logits"},
        "from": "hidden",
    },
    "sigmoid": {
        "class": "linear",
        "activation": "sigmoid",
        "n_out": 5,
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
        "from": "hidden",
    },
    # RETURNN's gradient is right only for targets that sum to 1.
    "shares": {"class": "activation", "activation": "softmax", "from": "data:values"},
    "dense": {"class": "softmax", "loss": "ce", "n_out": 3, "target": "layer:shares", "from": "hidden"},
    "onehot": {"class": "linear", "activation": "tanh", "n_out": 5, "loss": "mse", "from": "hidden"},
    "weighted": {
        "class": "linear",
        "activation": None,
        "n_out": 3,
        "loss": "bin_ce",
        "target": "values",
        "loss_opts": {"pos_weight": 2.0},
        "from": "hidden",
    },
    "scores": {"class": "linear", "activation": None, "n_out": 5, "from": "hidden"},
    "probs": {"class": "activation", "activation": "softmax", "from": "scores"},
    "output": {
        "class": "copy",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1, "focal_loss_factor": 1.0},
        "from": "probs",
    },
}
