"""The HDF files that the benchmark's workloads read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

LETTERS = "'ABCDEFGHIJKLMNOPQRSTUVWXYZ"
Entry = tuple[str, list[str]]


def write_all(folder: Path, dictionary: Path | None) -> None:
    random = np.random.default_rng(0)
    for name, count, shortest, longest in (("noise-long", 256, 100, 100), ("noise-short", 100_000, 5, 30)):
        if not (path := folder / f"{name}.hdf").exists():
            lengths = random.integers(shortest, longest + 1, count)
            frames, labels = (
                random.standard_normal((lengths.sum(), 40), "float32"),
                random.integers(50, size=lengths.sum()),
            )
            _write(path, frames, 40, labels, list(map(str, range(50))), np.stack([lengths, lengths], 1))
    counts = {"train": 108_000, "dev": 5_400}
    splits = {
        part: _read(dictionary / f"{part}.txt") if dictionary else _made_up(n, random) for part, n in counts.items()
    }
    phones = ["</s>", *sorted({phone for _, sounds in splits["train"] for phone in sounds})]
    (folder / "tiny").mkdir(exist_ok=True)
    files = {f"g2p-{part}.hdf": entries for part, entries in splits.items()} | {
        "tiny/g2p-train.hdf": splits["train"][::170]
    }
    for file, entries in files.items():
        letters = np.array([LETTERS.index(letter) for word, _ in entries for letter in word], "int32")
        labels = np.array([phones.index(phone) for _, sounds in entries for phone in (*sounds, "</s>")])
        lengths = np.array([(len(word), len(sounds) + 1) for word, sounds in entries])
        _write(folder / file, letters, len(LETTERS), labels, phones, lengths)


def _read(path: Path) -> list[Entry]:
    return [(word, phones) for word, *phones in map(str.split, path.read_text().splitlines())]


def _made_up(count: int, random: np.random.Generator) -> list[Entry]:
    """Generate words as long as English ones. A letter may be silent, or be pronounced by the one after it."""
    entries = []
    for length in 2 + random.poisson(5.5, count):
        codes = random.integers(len(LETTERS), size=length)
        sounds = codes + 24 * ((codes < 15) & (np.roll(codes, -1) % 2 == 0))
        entries.append(("".join(LETTERS[code] for code in codes), [f"P{sound}" for sound in sounds[codes < 24]]))
    return entries


def _write(path: Path, inputs: Any, dim: int, labels: Any, names: Sequence[str], lengths: Any) -> None:
    with h5py.File(partial := path.with_suffix(".partial"), "w") as file:
        file["inputs"], file["seqLengths"] = inputs, lengths.astype("int32")
        file["seqTags"] = np.array([f"seq-{index}" for index in range(len(lengths))], "S")
        file["targets/data/classes"], file["targets/labels/classes"] = labels.astype("int32"), np.array(names, "S")
        file.create_group("targets/size").attrs["classes"] = [len(names), 1]
        file.attrs.update(
            inputPattSize=dim, numDims=1, numLabels=len(names), numSeqs=len(lengths), numTimesteps=len(inputs)
        )
    partial.rename(path)
