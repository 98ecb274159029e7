"""A Transformer language model on bytes. It learns from the lines of ++text FILE, by default from Python's own help.

tfengine train config.py                                  # the score with ":exp" is the perplexity for each byte
tfengine search config.py ++search_output_file lines.txt  # samples five lines
"""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from tfengine.blocks import transformer_decoder

text = Path(config.value("text")).read_text(encoding="utf-8") if config.has("text") else "\n".join(topics.values())
lines = list(dict.fromkeys(line.strip().encode()[:120] for line in text.splitlines() if len(line.strip()) > 20))
seqs = [{"data": np.array([*line, 0], "int32")} for line in lines]  # label 0 ends a sequence

extern_data = {"data": {"dim": 256, "sparse": True}}
target = "data"
train = {"class": "SequenceDataset", "data": seqs[: -len(seqs) // 20], "seq_ordering": "laplace:.500"}
dev = seqs[-len(seqs) // 20 :]
calculate_exp_loss = True

network = transformer_decoder(None, depth=2, width=96, target="data", label_smoothing=0, beam_size=1, max_length=120)
network["output_beam"]["unit"]["output"]["random_sample_scale"] = 1.0


def search_data():
    from tfengine.data import init_dataset

    dataset = init_dataset(seqs[:5])  # only their number counts
    dataset.labels = {"data": list(map(chr, range(256)))}
    return dataset


search_do_eval = False
batch_size = 1500
optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rates = [0.003] * 4 + [0.001, 0.0003]
num_epochs = len(learning_rates)
model = "out/model"
