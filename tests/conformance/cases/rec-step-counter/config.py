#!returnn.py
# checks: forward
use_tensorflow = True
cache_size = "0"
extern_data = {"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}}
train = {"class": "HDFDataset", "files": ["data/frames-train.hdf"]}
dev = eval = {"class": "HDFDataset", "files": ["data/frames-dev.hdf"]}
batch_size = forward_batch_size = 200
max_seqs = 6
gradient_noise = 0
learning_rate = 0.01
num_epochs = 1


def L(c, f="data", **k):
    return {"class": c, "from": f, **k}


def lin(f="data", n=4, **k):
    return L("linear", f, **{"activation": "tanh", "n_out": n, **k})


network = dict(
    output=L(
        "rec",
        unit=dict(
            c={"class": "constant", "value": 1.0},
            t=L("combine", ["prev:t", "c"], kind="add", initial_output=0),
            output=L("combine", ["data:source", "t"], kind="mul"),
        ),
    )
)
network["unrelated"] = lin(is_output_layer=True)
