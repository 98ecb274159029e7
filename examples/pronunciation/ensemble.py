"""One search with several trainings of lstm.py. README.rst has the commands."""

from tfengine.blocks import attention_decoder, blstm_encoder, embedding, ensemble

columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
manifest = {"class": "ManifestDataset", "columns": columns}
train = {**manifest, "path": "train.tsv"}  # for the vocabularies, which are checked against the members'
search_data = {**manifest, "path": config.value("words", "test.tsv")}

lstm = embedding(width=64) | blstm_encoder("embedding", depth=2, width=192) | attention_decoder(width=256)
members = ["out/lstm.020", "out/lstm2.020"]
network, preload_from_files = ensemble(dict.fromkeys(members, lstm))
model, allow_random_model_init = None, True  # all variables come from the members

batch_size, max_seqs = 1200, 128
