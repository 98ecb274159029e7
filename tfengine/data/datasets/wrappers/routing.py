"""The base class of the wrappers that take each sequence from one of several parts."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import numpy as np

from tfengine.data.base.checks import numpy_dtype
from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.parts import (
    no_corpus_index_error,
)
from tfengine.data.ragged import Array, Spans, packed_starts, put_rows
from tfengine.data.workers.pickling import ProcessLocal
from tfengine.errors import DataError

_ROUTES_AT_ONCE = 65536


class _Routes(ProcessLocal):
    """A growing table [count, 2] with, for each sequence so far, its part and its `seq_idx` in that part."""

    def __init__(self) -> None:
        self.upcoming: Iterator[Array] | None = None
        self.table = np.empty((0, 2), np.int64)
        self.count = 0
        self._taken: dict[int, int] = {}

    def extend(self, numbers: Array) -> None:
        """Append sequences from the parts `numbers` [n]. Each is the next unused sequence of its part."""
        if self.count + len(numbers) > len(self.table):
            self.table = np.resize(self.table, (2 * self.count + len(numbers), 2))
        new = self.table[self.count : self.count + len(numbers)]
        new[:, 0] = numbers
        for number in np.unique(numbers).tolist():
            at, taken = np.flatnonzero(numbers == number), self._taken.get(number, 0)
            new[at, 1], self._taken[number] = taken + np.arange(len(at)), taken + len(at)
        self.count += len(numbers)


class RoutingDataset(Dataset):
    """A wrapper that takes each sequence from one of its `parts`, and reads each part in that part's own order.

    A subclass sets `parts` and defines `_begin_epoch`. It may override `_part_numbers` and `_key_in_part`.
    """

    parts: list[Dataset]
    _routes: _Routes | None = None

    @abc.abstractmethod
    def _begin_epoch(self, epoch: int, seq_list: Sequence[str] | None, seq_order: Sequence[int] | None) -> None:
        """Begin the epoch in the parts."""

    def _part_numbers(self) -> Iterator[Array]:
        """Yield the number of the part for each sequence, in blocks. By default the parts take turns."""
        first, step = 0, _ROUTES_AT_ONCE if self.knows_num_seqs else self.block_size
        while True:
            counts = np.array([part.count_up_to(first + step) for part in self.parts])
            if counts.max(initial=0) <= first:
                return
            yield np.nonzero(np.arange(first, counts.max())[:, None] < counts)[1]
            first += step

    def _key_in_part(self, number: int, key: str) -> str | None:
        """Return a part's name for this key, or None if the part lacks it. Its sequences then have no frames of it."""
        return key

    def read_seq(self, index: int) -> NoReturn:
        raise no_corpus_index_error(self)

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        for part in self.nested():
            part.use_workers(count, buffer_size)

    @property
    def prefetch_depth(self) -> int:
        return max((part.prefetch_depth for part in self.nested()), default=0)

    def nested(self) -> list[Dataset]:
        return self.parts

    @property
    def takes_given_order(self) -> bool:
        return False

    def init_seq_order(
        self, epoch: int | None = None, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | None = None
    ) -> bool:
        self.epoch, self._routes = epoch, None
        self._begin_epoch(epoch or 1, seq_list, seq_order)
        self.block_size = min((part.block_size for part in self.parts), default=1)
        self._routes = _Routes()
        return True

    def _routes_up_to(self, count: float) -> _Routes:
        """Return the table of routes, extended to at least `count` sequences or to the end of the epoch."""
        routes = self._routes
        if routes is None:
            raise DataError(f'dataset "{self.name}": has no order yet. Call init_seq_order(epoch=...) first.')
        routes.upcoming = routes.upcoming or self._part_numbers()
        try:
            while routes.count < count and (numbers := next(routes.upcoming, None)) is not None:
                routes.extend(numbers)
        except BaseException:
            self._routes = _Routes()  # a generator that has raised would look like the end of the epoch
            raise
        return routes

    def count_up_to(self, most: int) -> int:
        return min(most, self._routes_up_to(most).count)

    @property
    def num_seqs(self) -> int:
        return self._routes_up_to(np.inf).count

    @property
    def knows_num_seqs(self) -> bool:
        return all(part.knows_num_seqs for part in self.parts)

    @property
    def estimated_num_seqs(self) -> int | None:
        if self._routes and self.knows_num_seqs:
            return self.num_seqs
        return self.options.estimated_num_seqs or sum(part.estimated_num_seqs or 0 for part in self.parts) or None

    def get_current_seq_order(self) -> Array:
        """Return 0 to `num_seqs` - 1, since the parts have no common corpus to index."""
        return np.arange(self.num_seqs)

    def corpus_tags(self, indices: Array) -> list[str]:
        tags = self.get_all_tags()
        return [tags[index] for index in indices.tolist()]

    def _by_part(self, seq_idx: Array) -> Iterator[tuple[int, Array, Array]]:
        """Group `seq_idx` by part. Yields the part's number, the positions in `seq_idx`, and the part's `seq_idx`."""
        routes = self._routes_up_to(seq_idx.max(initial=-1) + 1)
        numbers, inner = routes.table[: routes.count][seq_idx].T
        for number in range(len(self.parts)):
            at = np.flatnonzero(numbers == number)
            if len(at):
                yield number, at, inner[at]

    def get_tags(self, seq_idx: Array) -> list[str]:
        tags = np.empty(len(seq_idx), object)
        for number, at, inner in self._by_part(seq_idx):
            tags[at] = self.parts[number].get_tags(inner)
        return tags.tolist()

    def get_lengths(self, seq_idx: Array) -> dict[str, Array]:
        # Where features without a time axis are missing, zeros stand in for them.
        lengths = {
            key: np.full(len(seq_idx), (*tensor.shape, 1)[0] or 0, np.int64)
            for key, tensor in self._description.items()
        }
        for number, at, inner in self._by_part(seq_idx):
            found = self.parts[number].get_lengths(inner)
            for key, length in lengths.items():
                if own := self._key_in_part(number, key):
                    length[at] = found[own]
        return lengths

    def prefetch(self, seq_idx: Array) -> None:
        for number, _, inner in self._by_part(seq_idx):
            self.parts[number].prefetch(inner)

    def read_rows(self, seq_idx: Array, spans: Mapping[str, Spans]) -> dict[str, Array]:
        groups = list(self._by_part(seq_idx))
        return {key: self._gather(key, wanted, groups) for key, wanted in spans.items()}

    def _gather(self, key: str, spans: Spans, groups: list[tuple[int, Array, Array]]) -> Array:
        """Read one key from each part in `groups`, and merge the frames in the batch's order: [sum(length), ...]."""
        found = [
            (at, self.parts[number].get_rows(inner, {own: Spans(spans.start[at], spans.length[at])})[own])
            for number, at, inner in groups
            if (own := self._key_in_part(number, key))
        ]
        if len(found) == len(groups) == 1:
            return found[0][1]
        tensor, found = self._description[key], [(at, rows) for at, rows in found if len(rows)]
        lacking = [number for number, _, _ in groups if not self._key_in_part(number, key)]
        if lacking and tensor.sparse and not tensor.dynamic_dims:
            raise DataError(
                f'dataset "{self.name}": "{self.parts[lacking[0]].name}" lacks the key "{key}", and no label can stand '
                'in for a missing one. Give every part that key in "data_map", or leave the part out.'
            )
        dtype = np.result_type(*(rows.dtype for _, rows in found)) if found else numpy_dtype(tensor)
        joined = np.zeros((spans.length.sum(), *(size or 0 for size in tensor.shape[1:])), dtype)
        starts = packed_starts(spans.length)
        for at, rows in found:
            put_rows(joined, Spans(starts[at], spans.length[at]).rows(), rows)
        return joined
