"""Tiny corpora that a model can learn."""

import itertools
from pathlib import Path

import numpy as np
import soundfile

SPELLINGS = ["".join(letters) for count in (2, 3, 4) for letters in itertools.permutations("ABCD", count)]


def write_words(path):
    """Each letter is spoken as itself, twice."""
    rows = [f"{word}\t{' '.join(letter * 2 for letter in word)}\n" for word in SPELLINGS]
    Path(path).write_text("".join(["word\tphones\n", *rows]))


def write_recordings(path, takes=range(10)):
    """A low tone is "one", and a high one "two"."""
    Path("recordings").mkdir(exist_ok=True)
    rows = ["path,text\n"]
    for take, (digit, word) in itertools.product(takes, enumerate(["one", "two"], 1)):
        name = f"recordings/{digit}_tone_{take}.wav"
        soundfile.write(name, np.sin(np.arange(1600 + 40 * take) * digit * 0.8) / 2, 8000)
        rows.append(f"{name},{word}\n")
    Path(path).write_text("".join(rows))
