# A small training with every kind of state that a restart could lose.
import os

import numpy as np
import tensorflow as tf

from tfengine.data import Dataset
from tfengine.tensor import TensorDict

with open(f"rank{config.rank}.pid", "w") as file:
    file.write(str(os.getpid()))


class Noise(Dataset):
    def __init__(self, size, **options):
        super().__init__(**options)
        self.size = size

    def describe(self):
        return TensorDict({"data": {"dim": 6}, "classes": {"dim": 5, "sparse": True}})

    def get_total_num_seqs(self):
        return self.size

    def read_seq(self, index):
        labels = np.random.default_rng(index).integers(5, size=3 + index % 11)
        return {
            "data": np.eye(6)[labels] + self.seq_random(str(index)).normal(size=(len(labels), 6)),
            "classes": labels,
        }


def jitter(source, **_):
    return source(0) + 0.1 * tf.random.normal(tf.shape(source(0)))


train = {"class": Noise, "size": 200, "num_workers": 2, "seq_ordering": "random"}
dev = {"class": Noise, "size": 20}
network = {
    "noisy": {"class": "eval", "eval": jitter, "from": "data"},
    "hidden": {"class": "linear", "activation": "relu", "n_out": 16, "batch_norm": True, "from": "noisy"},
    "lstm": {"class": "rec", "unit": "lstm", "n_out": 8, "dropout": 0.2, "from": "hidden"},
    "output": {"class": "softmax", "loss": "ce", "from": "lstm"},
}
batch_size, max_seqs, seq_drop = 100, 4, 0.05
optimizer, learning_rate, accum_grad_multiple_step, gradient_noise = {"class": "adam"}, 0.01, 3, 0.01
learning_rate_control, newbob_learning_rate_decay = "newbob_rel", 0.9
learning_rate_schedule, moving_average_decay = {"warmup_steps": 5, "decay": "cosine"}, 0.9
model, save_interval_steps, cleanup_old_models = "out/model", 7, True
