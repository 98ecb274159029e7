"""Parse the option `chunking`, which gives each key a chunk size and a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError

PerKey: TypeAlias = int | Mapping[str, int]


@dataclass(frozen=True)
class Chunking:
    """The parsed options `chunking`, `min_chunk_size` and `chunking_variance`. Sizes count frames."""

    size: PerKey
    step: PerKey
    min_size: PerKey
    variance: float

    def sizes(self, keys: Sequence[str]) -> Array:
        """Return the chunk sizes as [len(keys), 1], with 0 for a key that has none."""
        return per_key_column(self.size, keys)


def parse_chunking(value: Any, min_size: PerKey, variance: float) -> Chunking | None:
    """Parse "size:step", (size, step) or a size alone. Returns None for a size of 0, which means no chunking."""
    problem = OptionError(
        "chunking", f'found {value!r}. Give "size:step" or (size, step): positive numbers, or dicts with the same keys.'
    )
    if isinstance(value, str):
        try:
            value = [int(part) for part in (value.strip() or "0").split(":")]
        except ValueError:
            raise problem from None
    parts = list(value) if isinstance(value, Sequence) else [value]
    if len(parts) not in (1, 2):
        raise problem
    size, step = parts[0] or 0, parts[-1] or parts[0] or 0
    if not any(_values(size)):
        return None
    other_keys = isinstance(size, Mapping) and isinstance(step, Mapping) and size.keys() != step.keys()
    if other_keys or min(_values(size)) < 1 or min(_values(step)) < 0 or not any(_values(step)):
        raise problem
    if min(_values(min_size)) < 0:
        raise OptionError("min_chunk_size", f"must be at least 0, found {min_size}.")
    return Chunking(size, step, min_size, variance)


def _values(option: PerKey) -> list[int]:
    return list(option.values()) if isinstance(option, Mapping) else [option]


def per_key_column(option: PerKey, keys: Sequence[str]) -> Array:
    """Return an option as an array [len(keys), 1], with 0 for a key that its dict lacks."""
    return np.array([[option.get(key, 0) if isinstance(option, Mapping) else option] for key in keys], np.int64)
