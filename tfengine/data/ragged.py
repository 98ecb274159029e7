"""Index arithmetic for sequences that are concatenated in one array, without padding."""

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
        """Return the indices of all rows, range after range: [sum(length)]."""
        rows = np.repeat(self.start - packed_starts(self.length), self.length)
        return rows + np.arange(len(rows))

    def owner(self, position: int) -> int:
        """Return the number of the range that item `position` of `rows()` comes from."""
        return int(np.searchsorted(np.cumsum(self.length), position, side="right"))


def packed_starts(lengths: Array) -> Array:
    """Return the start of each sequence [n] when sequences of these `lengths` [n] are concatenated."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def put_rows(target: Array, positions: Array, rows: Array) -> None:
    """Assign `target[positions] = rows`, faster than NumPy does. `target` must be contiguous."""
    if rows.ndim > 1 and rows.size and rows.dtype == target.dtype and not rows.dtype.hasobject:
        # NumPy copies one opaque item much faster than a row of numbers.
        row = np.dtype((np.void, rows[0].nbytes))
        target, rows = target.reshape(-1).view(row), np.ascontiguousarray(rows).reshape(-1).view(row)
    target[positions] = rows
