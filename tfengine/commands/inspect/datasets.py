"""Counts, lengths, labels and samples of a dataset, from one pass over it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.commands.inspect.padding import Padding, padding_by_ordering
from tfengine.commands.inspect.statistics import Moments, Statistics
from tfengine.data import Dataset
from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_of
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array, Spans
from tfengine.progress import count_progress

_BINS = 10


@dataclass(frozen=True)
class Lengths:
    total: int
    least: int
    median: float
    mean: float
    greatest: int
    histogram: list[tuple[int, int, int]]
    """The shortest and the longest length of each bin, and its sequences."""


@dataclass(frozen=True)
class Labels:
    size: int | None
    counts: dict[str, int]
    """Of those that occur, the most frequent first."""
    unused: list[str]


@dataclass(frozen=True)
class Key:
    shape: tuple[int | None, ...]
    dtype: str
    lengths: Lengths | None
    labels: Labels | None
    values: Statistics | None


@dataclass(frozen=True)
class Sample:
    tag: str
    keys: dict[str, str]


@dataclass(frozen=True)
class DatasetReport:
    name: str
    dataset_class: str
    sequences: int
    is_whole: bool
    keys: dict[str, Key]
    samples: list[Sample]
    batching: Mapping[str, Any]
    padding: list[Padding]


def inspect_dataset(
    dataset: Dataset, *, batching: Mapping[str, Any], chunking: Any = None, samples: int, limit: int | None
) -> DatasetReport:
    """The whole corpus as it is stored, or its first `limit` sequences."""
    dataset.set_placement(Placement(whole=True))
    dataset.init_seq_order(1)
    tensors = {key: dataset.tensor(key) for key in dataset.get_data_keys()}
    parts: dict[str, list[Array]] = {key: [np.zeros(0, np.int64)] for key in tensors}
    counts = {key: Counter[int]() for key, tensor in tensors.items() if tensor.sparse}
    moments = {key: Moments() for key, tensor in tensors.items() if not tensor.sparse and tensor.dtype != "string"}
    tags, shown = list[str](), list[Sample]()
    total = dataset.count_up_to(limit or dataset.num_seqs) if dataset.knows_num_seqs else limit
    with count_progress(f'reading dataset "{dataset.name}"', total) as advance:
        for seq_idx, lengths in _stretches(dataset, limit or math.inf):
            tags += dataset.get_tags(seq_idx)
            shown += _samples(dataset, seq_idx[: samples - len(shown)])
            spans = {key: Spans(np.zeros_like(lengths[key]), lengths[key]) for key in (*counts, *moments)}
            for key, rows in dataset.get_rows(seq_idx, spans).items():
                if key in counts:
                    labels, numbers = np.unique(rows, return_counts=True)
                    counts[key].update(dict(zip(labels.tolist(), numbers.tolist(), strict=True)))
                else:
                    moments[key].add(rows)
            for key in tensors:
                parts[key].append(lengths[key])
            advance(len(seq_idx))
    lengths = {key: np.concatenate(arrays) for key, arrays in parts.items()}
    keys = {
        key: Key(
            shape=tensor.shape,
            dtype=tensor.dtype,
            lengths=_lengths(lengths[key]) if tensor.dynamic_dims and tags else None,
            labels=_labels(counts[key], tensor.dim, dataset.labels.get(key) or []) if key in counts else None,
            values=moments[key].statistics() if key in moments else None,
        )
        for key, tensor in tensors.items()
    }
    is_whole, padding = (
        not dataset.is_less_than_num_seqs(len(tags)),
        padding_by_ordering(dataset, lengths, tags, batching, chunking),
    )
    return DatasetReport(dataset.name, type(dataset).__name__, len(tags), is_whole, keys, shown, batching, padding)


def _stretches(dataset: Dataset, limit: float) -> Iterator[tuple[Array, dict[str, Array]]]:
    for seq_idx, lengths in dataset.length_groups():
        if (kept := seq_idx < limit).any():
            yield seq_idx[kept], {key: length[kept] for key, length in lengths.items()}
        if seq_idx[-1] + 1 >= limit:
            return


def _lengths(lengths: Array) -> Lengths:
    least, greatest = int(lengths.min()), int(lengths.max())
    width = math.ceil((greatest - least + 1) / _BINS)
    counts = np.bincount((lengths - least) // width).tolist()
    bins = [(least + at * width, min(least + (at + 1) * width - 1, greatest), n) for at, n in enumerate(counts)]
    return Lengths(int(lengths.sum()), least, float(np.median(lengths)), float(lengths.mean()), greatest, bins)


def _labels(counts: Counter[int], size: int | None, names: list[str]) -> Labels:
    are_distinct = len(set(names)) == len(names)

    def name(label: int) -> str:
        return names[label] if are_distinct and 0 <= label < len(names) else str(label)

    unused = [name(label) for label in range(size or 0) if label not in counts]
    return Labels(size, {name(label): count for label, count in counts.most_common()}, unused)


def _samples(dataset: Dataset, seq_idx: Array) -> list[Sample]:
    if not len(seq_idx):
        return []
    seqs = zip(dataset.get_tags(seq_idx), dataset.get_seqs(seq_idx), strict=True)
    return [Sample(tag, {key: _shown(dataset, key, value) for key, value in seq.items()}) for tag, seq in seqs]


def _shown(dataset: Dataset, key: str, value: Array) -> str:
    tensor, flat = dataset.tensor(key), value.ravel()
    if tensor.dtype == "string":
        return " ".join(map(str, flat.tolist()))
    if tensor.sparse:
        return Detokenizer(vocabulary_of(dataset, key)).text(flat.tolist())
    return f"{list(value.shape)}: {' '.join(f'{number:.3g}' for number in flat[:6].tolist())}{' ...' * (flat.size > 6)}"
