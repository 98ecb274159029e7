#!returnn.py
# A causal Transformer on texts of 1,024 subwords: attention over long sequences, and its memory.
from transformer_parts import Parts

use_tensorflow = True
cache_size = "0"
extern_data = {"data": {"dim": 8000, "sparse": True}, "classes": {"dim": 8000, "sparse": True}}
train = {"class": "HDFDataset", "files": [config.value("texts", "noise-texts.hdf")]}
batch_size = 2048
optimizer = {"class": "adam"}
learning_rate = 0.0001
num_epochs = 3
save_interval = 100
model = "out/language_model/model"

parts = Parts(width=256, heads=8)
network = parts.embedding("data", 8000)
top = "placed"
for i in range(6):
    top = parts.self_attention(network, f"self{i}", top, causal=True)
    top = parts.feed_forward(network, f"ff{i}", top, "gelu")
network["top"] = {"class": "layer_norm", "from": top}
network["output"] = {"class": "softmax", "loss": "ce", "target": "classes", "from": "top"}
