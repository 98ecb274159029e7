"""Pad batches to a few shapes, for compilers that work anew on each shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError, suggest
from tfengine.options import check_option


class Buckets:
    """`widths` lists the lengths to pad to, for all keys with a time axis or by key."""

    def __init__(self, widths: Any, timed_keys: Sequence[str], *, max_rows: float, rows_vary: bool) -> None:
        given = check_option("buckets", widths, Sequence[int] | Mapping[str, Sequence[int]])
        by_key = given if isinstance(given, Mapping) else dict.fromkeys(timed_keys, given)
        for key, listed in by_key.items():
            if key not in timed_keys:
                raise OptionError("buckets", f'"{key}" is no key with a time axis. {suggest(key, timed_keys)}')
            if min(listed, default=0) < 1:
                raise OptionError("buckets", f"found {list(listed)}. List lengths of at least 1, such as [100, 200].")
        self._widths = {key: sorted(listed) for key, listed in by_key.items()}
        self._max_rows, self._rows_vary = max_rows, rows_vary

    def pad(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Added rows are empty, and False in `row_mask`."""
        real = len(batch["seq_tag"])
        rows = int(min(1 << (real - 1).bit_length(), self._max_rows) if self._rows_vary else self._max_rows)
        padded = {
            key: _grown(array, [rows, *self._width(key, array)])
            for key, array in batch.items()
            if isinstance(array, np.ndarray)
        }
        return padded | {
            "seq_tag": batch["seq_tag"] + [""] * (rows - real),
            "seq_idx": batch["seq_idx"] + [-1] * (rows - real),
            "row_mask": np.arange(rows) < real,
        }

    def _width(self, key: str, array: Array) -> list[int]:
        if not (widths := self._widths.get(key)):
            return []
        multiple_of_widest = -(-array.shape[1] // widths[-1]) * widths[-1]
        return [next((width for width in widths if width >= array.shape[1]), multiple_of_widest)]


def _grown(array: Array, sizes: list[int]) -> Array:
    grown = np.full((*sizes, *array.shape[len(sizes) :]), "" if array.dtype.hasobject else 0, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown
