"""The HDF files that the benchmark's workloads read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

LETTERS = "'ABCDEFGHIJKLMNOPQRSTUVWXYZ"
Entry = tuple[str, list[str]]


def write_all(folder: Path, dictionary: Path | None, *, short: bool) -> None:
    """Write all files. With `short`, the longest workloads get a part of their data, in batches of the same shapes."""
    _write_frames(folder / "noise-long.hdf", 256, 100, 100)
    _write_frames(folder / "noise-short.hdf", 20_000 if short else 100_000, 5, 30)
    _write_full_size(folder, num_sources=128 if short else 256)
    _write_pronunciations(folder, dictionary, short=short)


def lengths_in(path: Path) -> Any:
    """Return the lengths of the inputs and of the targets, [2, sequences]."""
    with h5py.File(path) as file:
        return file["seqLengths"][...].T.astype(float)


def _write_frames(path: Path, count: int, shortest: int, longest: int) -> None:
    if path.exists() and lengths_in(path).shape[1] == count:
        return
    random = np.random.default_rng(0)
    lengths = random.integers(shortest, longest + 1, count)
    frames, labels = random.standard_normal((lengths.sum(), 40), "float32"), random.integers(50, size=lengths.sum())
    _write(path, frames, 40, labels, list(map(str, range(50))), np.stack([lengths, lengths], 1))


def _write_full_size(folder: Path, num_sources: int) -> None:
    """Write noise in the shapes of real corpora: sentences, long texts and utterances."""
    random = np.random.default_rng(0)

    def write(name: str, lengths: Any, target_lengths: Any, features: int = 0, symbols: int = 8000) -> None:
        frames, labels = lengths.sum(), random.integers(1, symbols, target_lengths.sum())
        inputs = (
            random.standard_normal((frames, features), "float32")
            if features
            else random.integers(1, symbols, frames, "int32")
        )
        names, both = list(map(str, range(symbols))), np.stack([lengths, target_lengths], 1)
        _write(folder / f"noise-{name}.hdf", inputs, features or symbols, labels, names, both)

    lengths = random.integers(800, 1201, 20)
    write("utterances", lengths, lengths // 25, features=80, symbols=500)
    write("texts", np.full(8, 1024), np.full(8, 1024))
    write("long-texts", np.full(2, 4096), np.full(2, 4096))
    for name, count in (("sentences", 200), ("sources", num_sources)):
        lengths = random.integers(15, 40, count)
        write(name, lengths, lengths + random.integers(-3, 4, count))


def _write_pronunciations(folder: Path, dictionary: Path | None, *, short: bool) -> None:
    random, counts = np.random.default_rng(0), {"train": 108_000, "dev": 5_400}
    splits = {
        part: _read(dictionary / f"{part}.txt") if dictionary else _made_up(n, random) for part, n in counts.items()
    }
    phones = ["</s>", *sorted({phone for _, sounds in splits["train"] for phone in sounds})]
    (folder / "tiny").mkdir(exist_ok=True)
    words = splits["train"]
    files = {"g2p-train.hdf": words, "g2p-dev.hdf": splits["dev"], "tiny/g2p-train.hdf": words[::170]}
    if short:  # an epoch is then one whole bin of the ordering by length
        files["g2p-train.hdf"] = [words[index] for index in random.permutation(len(words))[:20_000]]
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
