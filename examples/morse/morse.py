"""Noisy Morse code of random words, as a dataset."""

import numpy as np

from tfengine.data import Dataset
from tfengine.tensor import TensorDict

LETTERS = "abcdefghijklmnopqrstuvwxyz"
CODES = ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- .-- -..- -.-- --.."
CODE_OF = dict(zip(LETTERS, CODES.split(), strict=True))
CHANNELS = 4


def keyed(word: str, random: np.random.Generator) -> np.ndarray:
    """Return the word in Morse code with uneven timing, [frames, CHANNELS]: a tone on one channel and noise on all."""
    speed, levels = random.uniform(1.8, 2.4), [0.0] * 3
    for letter in word:
        for position, mark in enumerate(CODE_OF[letter], 1):
            pause = 3 if position == len(CODE_OF[letter]) else 1
            for level, units in ((1.0, 3 if mark == "-" else 1), (0.0, pause)):
                levels += [level] * round(units * speed * random.uniform(0.85, 1.15))
    signal = random.normal(0, 0.13, (len(levels), CHANNELS))
    signal[:, random.integers(CHANNELS)] += levels
    return signal.astype("float32")


def random_words(count: int) -> list[str]:
    random = np.random.default_rng(count)
    return ["".join(random.choice(list(LETTERS), random.integers(1, 6))) for _ in range(count)]


class MorseDataset(Dataset):
    """A custom dataset needs three methods. The fourth gives the sequences readable tags."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.signals = [keyed(word, np.random.default_rng([len(words), index])) for index, word in enumerate(words)]

    def describe(self) -> TensorDict:
        return TensorDict({"data": {"dim": CHANNELS}, "classes": {"dim": len(LETTERS), "sparse": True}})

    def get_total_num_seqs(self) -> int:
        return len(self.words)

    def read_seq(self, index: int) -> dict[str, np.ndarray]:
        return {"data": self.signals[index], "classes": np.array([LETTERS.index(char) for char in self.words[index]])}

    def corpus_tags(self, indices: np.ndarray) -> list[str]:
        return [self.words[index] for index in indices]
