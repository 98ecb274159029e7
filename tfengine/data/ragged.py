"""Index arithmetic for sequences that lie end to end in one array."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seq: TypeAlias = dict[str, Array]
"""One sequence: for each key, its frames on axis 0."""


class Spans(NamedTuple):
    """Ranges of rows: range i has `length[i]` rows from `start[i]` on."""

    start: Array
    length: Array

    def rows(self) -> Array:
        """The numbers of all the rows, range after range."""
        rows = np.repeat(self.start - packed_starts(self.length), self.length)
        return rows + np.arange(len(rows))

    def owner(self, position: int) -> int:
        """The range that gives item `position` of `rows()`."""
        return int(np.searchsorted(np.cumsum(self.length), position, side="right"))


def packed_starts(lengths: Array) -> Array:
    """Where each sequence begins if they lie end to end."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def put_rows(target: Array, positions: Array, rows: Array) -> None:
    """`target[positions] = rows`, for a contiguous target."""
    if rows.ndim > 1 and rows.size and rows.dtype == target.dtype and not rows.dtype.hasobject:
        # NumPy copies one opaque item much faster than a row of numbers.
        row = np.dtype((np.void, rows[0].nbytes))
        target, rows = target.reshape(-1).view(row), np.ascontiguousarray(rows).reshape(-1).view(row)
    target[positions] = rows
