#!returnn.py
# One choice among the pairs of labels of two sources, with length normalisation. Both labels are fed back.
# Recorded with max_seqs = 1, so each sequence has to get the result that it gets alone.
# checks: search
use_tensorflow = True
cache_size = "0"
extern_data = {"data": {"dim": 6}, "classes": {"dim": 8, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/seq2seq-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/seq2seq-dev.hdf"]}
batch_size = 200
max_seqs = 6
gradient_noise = 0
learning_rate = 0.002
num_epochs = 1
search_output_layer = "output"

sharp = "random_normal_initializer(stddev=1.0, seed=167)"  # large weights give varied hypotheses
linear = {"class": "linear", "activation": "tanh", "forward_weights_init": sharp}
step = {
    "state": {**linear, "n_out": 6, "from": ["prev:embed", "prev:tag_embed", "prev:state", "base:summary"]},
    "prob": {"class": "softmax", "target": "classes", "loss": "ce", "forward_weights_init": sharp, "from": "state"},
    "tag_prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "state"},
    "output": {
        "class": "choice",
        "target": ["classes", "classes"],
        "beam_size": 3,
        "source_beam_sizes": [3, 2],
        "from": ["prob", "tag_prob"],
        "initial_output": 0,
    },
    "tag_embed": {**linear, "n_out": 2, "from": "output/out_1"},
    "end": {"class": "compare", "value": 0, "from": "output"},
    "embed": {**linear, "n_out": 3, "from": "output"},
}
network = {
    "encoder": {**linear, "n_out": 4, "from": "data"},
    "summary": {"class": "reduce", "mode": "mean", "axes": "T", "from": "encoder"},
    "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 10, "unit": step},
}
