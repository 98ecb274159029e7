"""Spelling to pronunciation with a Transformer. README.rst has the commands."""

from tfengine.blocks import embedding, transformer_decoder, transformer_encoder

columns = {
    "data": {"column": "word", "vocab": "characters"},
    "classes": {"column": "phones", "vocab": {"build": "words", "eos_label": "</s>"}},
}
manifest = {"class": "ManifestDataset", "columns": columns}
train = {**manifest, "path": "train.tsv", "seq_ordering": "laplace:.4000", "partition_epoch": 2}
dev = {**manifest, "path": "dev.tsv"}
search_data = {**manifest, "path": config.value("words", "test.tsv")}

size = {"depth": 3, "width": 128, "dropout": 0.05}
network = embedding(width=128) | transformer_encoder("embedding", **size) | transformer_decoder(**size)

batch_size, max_seqs = 1200, 128
optimizer = {"class": "adam", "beta2": 0.98, "epsilon": 1e-8}
gradient_clip_global_norm = 500
num_epochs = 20
learning_rate = 0.003
learning_rate_schedule = {"warmup_steps": 400, "decay": "cosine", "final_factor": 0.1}
moving_average_decay = 0.999
model = "out/transformer"
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
