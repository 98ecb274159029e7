"""Noisy Morse code to letters, with CTC. `tfengine train` learns it, and `tfengine forward` prints some results."""

import itertools

from morse import LETTERS, MorseDataset, random_words

behavior_version = 21

train = {"class": MorseDataset, "words": random_words(4000), "seq_ordering": "laplace:.400"}
dev = {"class": MorseDataset, "words": random_words(200)}
batch_size = 2000
max_seqs = 32

lstm = {"class": "rec", "unit": "lstm", "n_out": 64, "from": "conv"}
network = {
    "conv": {
        "class": "conv",
        "filter_size": (7,),
        "strides": 3,
        "padding": "same",
        "n_out": 32,
        "activation": "relu",
        "from": "data",
    },
    "forwards": {**lstm, "direction": 1},
    "backwards": {**lstm, "direction": -1},
    "output": {"class": "softmax", "loss": "ctc", "loss_opts": {"beam_width": 1}, "from": ["forwards", "backwards"]},
}

optimizer = {"class": "adam"}
gradient_clip_global_norm = 100
learning_rates = [0.01] * 9 + [0.003] * 2 + [0.001]
num_epochs = len(learning_rates)
model = "out/morse/model"

forward_data = {"class": MorseDataset, "words": ["sos", "hello", "morse", "quick", "brown", "fox", "jumps", "lazy"]}


class forward_callback:
    def init(self, *, model):
        print(f"\n{'sent':8}{'decoded':9}signal")
        self.dataset = MorseDataset(forward_data["words"])

    def process_seq(self, *, seq_tag, outputs):
        best = outputs["output"].raw_tensor.argmax(axis=1)
        decoded = "".join(LETTERS[label] for label, _ in itertools.groupby(best) if label < len(LETTERS))
        loudness = self.dataset.signals[self.dataset.words.index(seq_tag)].max(axis=1)
        print(f"{seq_tag:8}{decoded:9}" + "".join(" .=#"[int(min(max(level, 0), 0.99) * 4)] for level in loudness))
