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


from returnn.tf.util.data import batch_dim, SpatialDim, FeatureDim

t = SpatialDim("time")
f = FeatureDim("f", 6)
w = SpatialDim("w", 3)
t2 = SpatialDim("t2")
extern_data["data"] = {"dim_tags": [batch_dim, t, f]}
network = dict(
    a=L("window", axis=t, window_dim=w),
    b=L("reduce", "a", mode="max", axes=w),
    output=L("slice", "b", axis=t, slice_step=2, out_dim=t2),
)
network["unrelated"] = lin(is_output_layer=True)
