# A network of any depth on sequences of any length:
# ++kind lstm|transformer|conformer ++depth N ++length N ++marked True
from tfengine.blocks import blstm_encoder, conformer_encoder, transformer_encoder

depth, length = config.int("depth", 3), config.int("length", 100)
extern_data = {"data": {"dim": 40}, "classes": {"dim": 50, "sparse": True}}
train = {"class": "DummyDataset", "input_dim": 40, "output_dim": 50, "num_seqs": 160, "seq_len": length}
batch_size, max_seqs = 32 * length, 32
optimizer = {"class": "adam"}

kind = config.value("kind", "transformer")
if kind == "lstm":
    network = blstm_encoder("data", depth=depth, width=256)
elif kind == "conformer":
    network = conformer_encoder("data", depth=depth, width=256)
else:
    network = transformer_encoder("input", depth=depth, width=256, recompute=config.bool("marked", False))
    network["input"] = {"class": "linear", "n_out": 256, "from": "data"}
network["output"] = {"class": "softmax", "loss": "ce", "from": "encoder"}
if kind == "conformer":  # it has fewer frames than there are labels
    network["output"] = {"class": "linear", "activation": "square", "n_out": 50, "loss": "as_is", "from": "encoder"}
