"""Pad batches to a few fixed shapes, for compilers such as XLA that recompile for each new shape."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError, suggest
from tfengine.options import check_option


class Buckets:
    """Pads filled batches. `widths` lists the lengths to pad time axes to, for all of `timed_keys` or by key.

    The batch axis is padded to `max_rows` or, if `rows_vary`, to the next power of two.
    """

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
        """Return a padded copy of the batch. Added rows have the length 0, and are False in the new key `row_mask`."""
        num_rows = len(batch["seq_tag"])
        rows = int(min(1 << (num_rows - 1).bit_length(), self._max_rows) if self._rows_vary else self._max_rows)
        padded = {
            key: _pad_to(array, [rows, *self._width(key, array)])
            for key, array in batch.items()
            if isinstance(array, np.ndarray)
        }
        return padded | {
            "seq_tag": batch["seq_tag"] + [""] * (rows - num_rows),
            "seq_idx": batch["seq_idx"] + [-1] * (rows - num_rows),
            "row_mask": np.arange(rows) < num_rows,
        }

    def _width(self, key: str, array: Array) -> list[int]:
        """Return the padded length of the key's time axis as a list of one, or an empty list if it has no buckets."""
        widths = self._widths.get(key)
        if not widths:
            return []
        multiple_of_widest = -(-array.shape[1] // widths[-1]) * widths[-1]
        return [next((width for width in widths if width >= array.shape[1]), multiple_of_widest)]


def _pad_to(array: Array, sizes: list[int]) -> Array:
    """Pad the leading axes of `array` to `sizes`, with zeros or empty strings."""
    grown = np.full((*sizes, *array.shape[len(sizes) :]), "" if array.dtype.hasobject else 0, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown
