#!returnn.py
# A Transformer for translation at its usual width, with 8,000 subwords: wide matmuls, and a large softmax in search.
from transformer_parts import Parts

use_tensorflow = True
cache_size = "0"
extern_data = {"data": {"dim": 8000, "sparse": True}, "classes": {"dim": 8000, "sparse": True}}
train = {"class": "HDFDataset", "files": ["noise-sentences.hdf"], "seq_ordering": "sorted"}
search_data = {"class": "HDFDataset", "files": ["noise-sources.hdf"]}
batch_size = 1500
max_seqs = 128
optimizer = {"class": "adam"}
learning_rate = 0.0001
num_epochs = 3
save_interval = 100
model = "out/translation/model"
search_output_layer = "decision"
search_do_eval = False

parts = Parts(width=512, heads=8)
network = parts.embedding("data", 8000)
decoder = parts.embedding("prev:output", 8000)
encoded = decoded = "placed"
for i in range(6):
    encoded = parts.feed_forward(network, f"enc{i}_ff", parts.self_attention(network, f"enc{i}_self", encoded))
for i in range(3):
    decoded = parts.self_attention(decoder, f"dec{i}_self", decoded, causal=True)
    decoded = parts.feed_forward(
        decoder, f"dec{i}_ff", parts.cross_attention(network, decoder, f"dec{i}_cross", decoded)
    )
network["encoder"] = {"class": "layer_norm", "from": encoded}
loss = {"target": "classes", "loss": "ce", "loss_opts": {"label_smoothing": 0.1}}
decoder["decoder"] = {"class": "layer_norm", "from": decoded}
decoder["prob"] = {"class": "softmax", "from": "decoder", **loss}
decoder["output"] = {"class": "choice", "target": "classes", "beam_size": 4, "from": "prob", "initial_output": 0}
# No label ends a hypothesis, so every engine searches 32 steps, whatever its weights.
decoder["end"] = {"class": "compare", "from": "output", "value": -1}
network["output"] = {"class": "rec", "from": [], "target": "classes", "max_seq_len": 32, "unit": decoder}
network["decision"] = {"class": "decide", "from": "output"}
