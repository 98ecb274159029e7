"""One search with both trained recipes. README.rst has the commands."""

from tfengine.blocks import (
    attention_decoder,
    blstm_encoder,
    embedding,
    ensemble,
    transformer_decoder,
    transformer_encoder,
)

columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
manifest = {"class": "ManifestDataset", "columns": columns}
train = {**manifest, "path": "train.tsv"}  # for the vocabularies, which are checked against the members'
search_data = {**manifest, "path": config.value("words", "test.tsv")}

lstm = embedding(width=64) | blstm_encoder("embedding", depth=2, width=192) | attention_decoder(width=256)
size = {"depth": 3, "width": 128}
transformer = embedding(width=128) | transformer_encoder("embedding", **size) | transformer_decoder(**size)
epoch_of_members = 20
network, preload_from_files = ensemble(
    {f"out/lstm.{epoch_of_members:03}": lstm, f"out/transformer.{epoch_of_members:03}": transformer}
)
model, allow_random_model_init = None, True  # all variables come from the members

batch_size, max_seqs = 1200, 128
