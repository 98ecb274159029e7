#!returnn.py
# CTC in log space, with collapsed labels, and with a normalised loss.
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
learning_rate = 0.01
num_epochs = 2


network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3, "from": "data"},
    "log": {
        "class": "linear",
        "activation": "log_softmax",
        "n_out": 6,
        "loss": "ctc",
        "target": "labels",
        "loss_opts": {"output_in_log_space": True, "beam_width": 4, "use_normalized_loss": True},
        "from": "lstm",
    },
    "output": {
        "class": "softmax",
        "loss": "ctc",
        "target": "labels",
        "loss_opts": {"target_collapse_repeated": True},
        "from": "lstm",
    },
}
