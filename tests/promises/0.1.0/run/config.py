columns = {"data": {"column": "word", "vocab": "characters"}, "classes": {"column": "label", "vocab": "labels"}}
train = dev = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {
    "embedding": {"class": "linear", "activation": None, "n_out": 3, "from": "data"},
    "pooled": {"class": "reduce", "mode": "max", "axis": "T", "from": "embedding"},
    "output": {"class": "softmax", "loss": "ce", "from": "pooled"},
}
optimizer, learning_rate, batch_size, num_epochs = {"class": "adam"}, 0.1, 40, 2
batch_invariant = True
model, tf_log_dir = "out/model", None
