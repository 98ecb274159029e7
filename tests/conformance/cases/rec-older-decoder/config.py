#!returnn.py
# The three attention layers that compute their own weights, with learned and computed initial values.
# checks: train search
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
search_output_layer = "decision"
batch_invariant = False

sharp = "random_normal_initializer(stddev=1.0, seed=729)"  # large weights give varied hypotheses
linear = {"class": "linear", "activation": "tanh", "forward_weights_init": sharp}
attention = {"base": "base:encoder", "base_ctx": "base:keys", "from": "state"}
step = {
    "output": {"class": "choice", "target": "classes", "beam_size": 3, "from": "prob", "initial_output": 0},
    "end": {"class": "compare", "value": 0, "from": "output"},
    "embed": {**linear, "n_out": 3, "from": "output", "initial_output": "apply(0)"},
    "state": {
        "class": "rnn_cell",
        "unit": "standardlstm",
        "unit_opts": {"use_peepholes": True},
        "initial_state": "var",
        "L2": 0.5,
        "n_out": 4,
        "from": ["prev:embed", "prev:context"],
    },
    "dot": {"class": "dot_attention", "energy_factor": 2.0, **attention},
    "additive": {"class": "concat_attention", **attention},
    "position": {**linear, "activation": "4 * sigmoid", "n_out": 1, "from": "state"},
    "window": {"class": "gauss_window_attention", "window_size": 4, "base": "base:encoder", "from": "position"},
    "context": {**linear, "n_out": 3, "initial_output": "var", "L2": 0.5, "from": ["dot", "additive", "window"]},
    "prob": {
        "class": "softmax",
        "target": "classes",
        "loss": "ce",
        "forward_weights_init": sharp,
        "from": ["prev:state", "context"],
    },
}
network = {
    "encoder": {**linear, "n_out": 5, "from": "data"},
    "keys": {**linear, "n_out": 4, "from": "encoder"},
    "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 6, "unit": step},
    "decision": {"class": "decide", "loss": "edit_distance", "target": "classes", "from": "output"},
}
