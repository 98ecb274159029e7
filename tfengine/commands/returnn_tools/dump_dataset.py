"""`tools/dump-dataset.py`: list a dataset's sequences, and compute the statistics of one key."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.commands.returnn_tools.datasets import check_key, open_dataset_job, sequences_of
from tfengine.data.ragged import Array
from tfengine.errors import DataError, UserError
from tfengine.files import write_atomically

KINDS = ("stdout", "null", "print_tag", "print_shape", "dump_tag", "dump_seq_len", "numpy")
Limit = int | Mapping[str, int] | str | None
"""A length for all keys, lengths by key, "config" for the config's own limit, or None."""


@dataclass(frozen=True, kw_only=True)
class DumpRequest:
    """The script's flags, under their names on the command line. `endseq` is inclusive, and -1 is the end."""

    source: str
    dataset: str
    epoch: int
    startseq: int
    endseq: int
    seqtags: list[str] | None
    get_num_seqs: bool
    type: str
    key: str
    stats: bool
    dump_stats: str | None
    dump_prefix: str | None
    dump_postfix: str
    min_seq_length: Limit
    max_seq_length: Limit


class FeatureStatistics:
    """Accumulates the mean, standard deviation, minimum and maximum of each feature over all frames."""

    def __init__(self) -> None:
        self.num_seqs = self.num_frames = 0
        self._mean = self._squares = np.zeros(())
        self._min, self._max = np.array(np.inf), np.array(-np.inf)

    def add(self, sequence: Array) -> None:
        """Add one sequence, [frames, ...]."""
        frames = np.atleast_1d(sequence).astype(np.float64)
        self.num_seqs += 1
        if len(frames):
            # Combine each sequence's variance, since a plain sum of squares loses a small spread around a large mean.
            total, shift = self.num_frames + len(frames), frames.mean(axis=0) - self._mean
            self._squares = self._squares + len(frames) * (frames.var(axis=0) + shift**2 * self.num_frames / total)
            self._mean, self.num_frames = self._mean + shift * len(frames) / total, total
            self._min, self._max = np.minimum(self._min, frames.min(axis=0)), np.maximum(self._max, frames.max(axis=0))

    def by_name(self) -> dict[str, Array]:
        std_dev = np.sqrt(self._squares / self.num_frames)
        return {"mean": self._mean, "std_dev": std_dev, "min": self._min, "max": self._max}


def dump_dataset(request: DumpRequest) -> Iterator[str]:
    """Read the requested sequences, write the requested files, and yield the lines to print."""
    if request.type in ("dump_tag", "dump_seq_len", "numpy") and request.dump_prefix is None:
        raise UserError(f"--type {request.type} writes files. Say where, with --dump_prefix.")
    with open_dataset_job(request.source) as job:
        dataset = job.datasets.for_reading(request.dataset, request.dataset, has_targets=True)
        check_key(dataset, request.key)
        wants_statistics = request.stats or request.dump_stats
        if wants_statistics and dataset.tensor(request.key).dtype == "string":
            raise DataError(f'the key "{request.key}" holds text, which has no mean. Choose another with --key.')
        dataset.init_seq_order(request.epoch, seq_list=request.seqtags)
        if request.get_num_seqs:
            yield f"num_seqs: {sum(len(seq_idx) for seq_idx, _ in dataset.length_groups())}"
            return
        shortest = job.settings.data.min_seq_length if request.min_seq_length == "config" else request.min_seq_length
        longest = job.settings.data.max_seq_length if request.max_seq_length == "config" else request.max_seq_length
        statistics, lengths = FeatureStatistics(), []
        for index, (tag, seq) in enumerate(sequences_of(dataset, request.startseq, request.endseq), request.startseq):
            if _is_within_limits(seq, shortest, longest):
                lengths.append((tag, _length(seq[request.key])))
                yield from _dump_sequence(request, index, tag, seq)
                if wants_statistics:
                    statistics.add(seq[request.key])
    if request.type == "dump_tag":
        _write_lines(f"{request.dump_prefix}seq-tags.txt", (tag for tag, _ in lengths))
    if request.type == "dump_seq_len":
        _write_lines(f"{request.dump_prefix}seq-lens.txt", ["{", *(f"{tag!r}: {n}," for tag, n in lengths), "}"])
    yield f'{len(lengths)} sequences with {sum(length for _, length in lengths)} frames of "{request.key}"'
    if wants_statistics:
        yield from _report_statistics(statistics, request.dump_stats)


def _length(values: Array) -> int:
    return len(np.atleast_1d(values))


def _is_within_limits(seq: Mapping[str, Array], shortest: Any, longest: Any) -> bool:
    for key, values in seq.items():
        least = shortest.get(key) if isinstance(shortest, Mapping) else shortest
        most = longest.get(key) if isinstance(longest, Mapping) else longest
        if (least and _length(values) < least) or (most and 0 < most < _length(values)):
            return False
    return True


def _dump_sequence(request: DumpRequest, index: int, tag: str, seq: Mapping[str, Array]) -> Iterator[str]:
    """Yield the lines that `--type` prints for one sequence, or write its files."""
    if request.type in ("stdout", "print_tag"):
        yield f"seq {index} tag: {tag}"
    for key, values in seq.items():
        if request.type == "stdout":
            yield f"seq {index} {key}: {values}"
        elif request.type == "print_shape":
            yield f"seq {index} {key} shape: {np.shape(values)}"
        elif request.type == "numpy":
            role = "data" if key == request.key else f"targets.{key}"
            number_format = "%.18e" if values.dtype.kind == "f" else "%s"
            path = f"{request.dump_prefix}{index}.{role}{request.dump_postfix}"
            np.savetxt(path, _as_table(values), fmt=number_format)


def _report_statistics(statistics: FeatureStatistics, prefix: str | None) -> Iterator[str]:
    """Yield a line for each statistic. With `prefix`, also write each to `<prefix>.<name>.txt`."""
    if not statistics.num_frames:
        raise DataError("no frame was read, so there are no statistics. Check --startseq, --endseq and the limits.")
    for name, values in statistics.by_name().items():
        yield f"{name}: {values}"
        if prefix:
            text = io.BytesIO()
            np.savetxt(text, _as_table(values))
            write_atomically(f"{prefix}.{name}.txt", text.getvalue())
    if prefix:
        counts = {"num_seqs": statistics.num_seqs, "total_data_len": statistics.num_frames}
        _write_lines(f"{prefix}.info.txt", [repr(counts)])


def _as_table(values: Array) -> Array:
    """Reshape to the one or two axes that a text file can hold."""
    values = np.atleast_1d(values)
    return values.reshape(len(values), -1) if values.ndim > 2 else values


def _write_lines(path: str, lines: Iterable[str]) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in lines).encode())
