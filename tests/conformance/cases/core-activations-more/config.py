#!returnn.py
# Further activations, a formula among them.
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
learning_rate = 0.0005
num_epochs = 2


network = {
    "elu": {"class": "linear", "activation": "elu", "n_out": 2, "from": "data"},
    "selu": {"class": "linear", "activation": "selu", "n_out": 2, "from": "data"},
    "softsign": {"class": "linear", "activation": "softsign", "n_out": 2, "from": "data"},
    "leaky_relu": {"class": "linear", "activation": "leaky_relu", "n_out": 2, "from": "data"},
    "relu6": {"class": "linear", "activation": "relu6", "n_out": 2, "from": "data"},
    "square": {"class": "linear", "activation": "square", "n_out": 2, "from": "data"},
    "sin": {"class": "linear", "activation": "sin", "n_out": 2, "from": "data"},
    "neg": {"class": "linear", "activation": "neg", "n_out": 2, "from": "data"},
    "safe_exp": {"class": "linear", "activation": "safe_exp", "n_out": 2, "from": "data"},
    "formula": {"class": "linear", "activation": "tf.tanh(x) * 2", "n_out": 2, "from": "data"},
    "output": {
        "class": "softmax",
        "loss": "ce",
        "from": ["elu", "selu", "softsign", "leaky_relu", "relu6", "square", "sin", "neg", "safe_exp", "formula"],
    },
}
