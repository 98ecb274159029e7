"""Collect the counts, lengths, labels and samples of a dataset in one pass over it."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.commands.inspect.padding import Padding, padding_by_ordering
from tfengine.commands.inspect.ranks import RankShare
from tfengine.commands.inspect.statistics import Moments, Statistics
from tfengine.data import Dataset
from tfengine.data.corpora.detokenizer import Detokenizer, vocabulary_of
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError
from tfengine.progress import count_progress

logger = logging.getLogger("tfengine.data")
_BINS = 10


@dataclass(frozen=True)
class Lengths:
    """The distribution of a key's sequence lengths."""

    total: int
    least: int
    median: float
    mean: float
    greatest: int
    histogram: list[tuple[int, int, int]]
    """The shortest and the longest length of each bin, and its number of sequences."""


@dataclass(frozen=True)
class Labels:
    """The size of a key's vocabulary, and how often each label occurs."""

    size: int | None
    counts: dict[str, int]
    """The labels that occur, the most frequent first."""
    unused: list[str]


@dataclass(frozen=True)
class Key:
    """The description of one data key. A sparse key has `labels`, and a dense key has `values`."""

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
    """The description of one dataset. `is_whole` is False if `--limit` has cut it short."""

    name: str
    dataset_class: str
    sequences: int
    is_whole: bool
    keys: dict[str, Key]
    samples: list[Sample]
    batching: Mapping[str, Any]
    padding: list[Padding]
    ranks: Sequence[RankShare] = ()
    ranks_of: str | None = None
    """Whose `ranks` they are: "train" or "pytorch"."""
    warnings: Sequence[str] = ()


def inspect_dataset(
    dataset: Dataset, *, batching: Mapping[str, Any], chunking: Any = None, samples: int, limit: int | None
) -> DatasetReport:
    """Read a dataset in its stored order, or only its first `limit` sequences, and describe it."""
    dataset.set_placement(Placement(whole=True))
    dataset.init_seq_order(1)
    tensors = {key: dataset.tensor(key) for key in dataset.get_data_keys()}
    parts: dict[str, list[Array]] = {key: [np.zeros(0, np.int64)] for key in tensors}
    counts = {key: Counter[int]() for key, tensor in tensors.items() if tensor.sparse}
    moments = {key: Moments() for key, tensor in tensors.items() if not tensor.sparse and tensor.dtype != "string"}
    tags, shown = list[str](), list[Sample]()
    total = dataset.count_up_to(limit or dataset.num_seqs) if dataset.knows_num_seqs else limit
    with count_progress(f'reading dataset "{dataset.name}"', total) as advance:
        for seq_idx, lengths in _blocks_up_to(dataset, limit or math.inf):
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
            lengths=_summarize_lengths(lengths[key]) if tensor.dynamic_dims and tags else None,
            labels=_summarize_labels(counts[key], tensor.dim, dataset.labels.get(key) or []) if key in counts else None,
            values=moments[key].statistics() if key in moments else None,
        )
        for key, tensor in tensors.items()
    }
    is_whole = not dataset.is_less_than_num_seqs(len(tags))
    try:
        padding = padding_by_ordering(dataset, lengths, tags, batching, chunking)
    except DataError as error:
        if not (chunking or dataset.options.chunking):
            raise
        padding = []
        logger.warning("%s Training chunks only the keys that its network reads.", error)
    return DatasetReport(dataset.name, type(dataset).__name__, len(tags), is_whole, keys, shown, batching, padding)


def _blocks_up_to(dataset: Dataset, limit: float) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Yield blocks of sequence indices [N] with their lengths [N] by key, up to `limit` sequences in total."""
    for seq_idx, lengths in dataset.length_groups():
        kept = seq_idx < limit
        if kept.any():
            yield seq_idx[kept], {key: length[kept] for key, length in lengths.items()}
        if seq_idx[-1] + 1 >= limit:
            return


def _summarize_lengths(lengths: Array) -> Lengths:
    least, greatest = int(lengths.min()), int(lengths.max())
    width = math.ceil((greatest - least + 1) / _BINS)
    counts = np.bincount((lengths - least) // width).tolist()
    bins = [
        (least + number * width, min(least + (number + 1) * width - 1, greatest), n) for number, n in enumerate(counts)
    ]
    return Lengths(int(lengths.sum()), least, float(np.median(lengths)), float(lengths.mean()), greatest, bins)


def _summarize_labels(counts: Counter[int], size: int | None, names: list[str]) -> Labels:
    are_distinct = len(set(names)) == len(names)

    def name(label: int) -> str:
        return names[label] if are_distinct and 0 <= label < len(names) else str(label)

    unused = [name(label) for label in range(size or 0) if label not in counts]
    return Labels(size, {name(label): count for label, count in counts.most_common()}, unused)


def _samples(dataset: Dataset, seq_idx: Array) -> list[Sample]:
    if not len(seq_idx):
        return []
    seqs = zip(dataset.get_tags(seq_idx), dataset.get_seqs(seq_idx), strict=True)
    return [Sample(tag, {key: _format_value(dataset, key, value) for key, value in seq.items()}) for tag, seq in seqs]


def _format_value(dataset: Dataset, key: str, value: Array) -> str:
    """Return one key of a sequence as text: its words, its labels, or its shape and first numbers."""
    tensor, flat = dataset.tensor(key), value.ravel()
    if tensor.dtype == "string":
        return " ".join(map(str, flat.tolist()))
    if tensor.sparse:
        return Detokenizer(vocabulary_of(dataset, key)).text(flat.tolist())
    numbers = [f"{number:.3g}" for number in flat[:6].tolist()]
    if flat.size > len(numbers):
        numbers.append("...")
    return f"{list(value.shape)}: {' '.join(numbers)}"
