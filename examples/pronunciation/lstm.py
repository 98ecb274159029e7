"""Spelling to pronunciation with LSTMs and attention. README.rst has the commands."""

from tfengine.blocks import attention_decoder, blstm_encoder, embedding

columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
manifest = {"class": "ManifestDataset", "columns": columns}
train = {**manifest, "path": "train.tsv", "seq_ordering": "laplace:.4000", "partition_epoch": 2}
dev = {**manifest, "path": "dev.tsv"}
search_data = {**manifest, "path": config.value("words", "test.tsv")}

network = embedding(width=64) | blstm_encoder("embedding", depth=2, width=192) | attention_decoder(width=256)

batch_size, max_seqs = 1200, 128
optimizer = {"class": "adam", "epsilon": 1e-8}
gradient_clip_global_norm = 500
num_epochs = 20
learning_rates = [0.003 * min(1, 1.5 * (1 - epoch / num_epochs)) for epoch in range(num_epochs)]
model = "out/lstm"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
