#!returnn.py
# checks: search train
use_tensorflow = True
batch_invariant = False  # the recording depends on what shares a batch
cache_size = "0"
extern_data = {"data": {"dim": 6}, "classes": {"dim": 8, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/seq2seq-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/seq2seq-dev.hdf"]}
batch_size = forward_batch_size = 200
max_seqs = 6
gradient_noise = 0
learning_rate = 0.01
num_epochs = 1


def L(c, f="data", **k):
    return {"class": c, "from": f, **k}


def lin(f="data", n=4, **k):
    return L("linear", f, **{"activation": "tanh", "n_out": n, **k})


step = dict(
    embed=lin("prev:output", 3, forward_weights_init="random_normal_initializer(stddev=1.0, seed=875)"),
    s=lin(["embed", "prev:s", "base:sum"], 6, forward_weights_init="random_normal_initializer(stddev=1.0, seed=875)"),
    prob=L(
        "softmax",
        "s",
        target="classes",
        loss="ce",
        forward_weights_init="random_normal_initializer(stddev=1.0, seed=875)",
    ),
    output={**L("choice", "prob", target="classes", beam_size=3, initial_output=0), **dict()},
    end=L("compare", "output", value=0),
)
step.update(
    c={"class": "constant", "value": 1.0, "collocate_with": "output"},
    t=L("combine", ["prev:t", "c"], kind="add", initial_output=-1),
    s0=lin(["embed", "base:sum"], 6, forward_weights_init="random_normal_initializer(stddev=1.0, seed=875)"),
    s=L("combine", ["s0", "t"], kind="mul"),
)
network = dict(
    enc=lin(n=6),
    sum=L("reduce", mode="mean", axes="T"),
    output={**L("rec", [], target="classes", max_seq_len=7, unit=step), **dict()},
)
network.update()
