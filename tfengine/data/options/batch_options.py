"""The options of `Dataset.generate_batches`."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError
from tfengine.options import check_range

Limit: TypeAlias = float | Mapping[str, float | None] | None
LIMITS = ("batch_size", "max_seq_length", "min_seq_length", "max_pad_size")


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The limits and switches of a batch plan. `Dataset.generate_batches` documents each."""

    recurrent_net: bool
    batch_size: Limit
    max_seqs: int | None = -1
    max_seq_length: Limit = None
    min_seq_length: Limit = None
    max_pad_size: Limit = None
    seq_drop: float = 0.0
    shuffle_batches: bool = False
    used_data_keys: Collection[str] | None = None

    def __post_init__(self) -> None:
        check_range(self, "seq_drop", least=0, below=1)
        if self.max_seqs is not None and self.max_seqs < 1 and self.max_seqs != -1:
            raise OptionError("max_seqs", f"must be at least 1, or -1 for no limit, found {self.max_seqs}.")
        if not self.batch_size and self.max_rows == math.inf:
            raise OptionError("batch_size", "missing. Give the frames in a batch, or set max_seqs.")
        for name in LIMITS:
            limit, least = self.limit(name), 1 if name == "batch_size" else 0
            values = limit.values() if isinstance(limit, Mapping) else [limit]
            for value in values:
                if value and not value >= least:
                    raise OptionError(name, f"must be at least {least}, found {value:g}.")

    @property
    def max_rows(self) -> float:
        """`max_seqs`, or infinity if there is no limit."""
        return math.inf if self.max_seqs is None or self.max_seqs == -1 else self.max_seqs

    def limit(self, name: str) -> Limit:
        """Return one of `LIMITS`. A negative `max_seq_length` means a limit on "classes" only."""
        limit = getattr(self, name)
        if name == "max_seq_length" and isinstance(limit, int | float) and limit < 0:
            return {"classes": -limit}
        return limit

    def column(self, name: str, keys: Sequence[str]) -> Array:
        """Return a limit as floats [len(keys), 1]. A key without a limit gets infinity, or 0 for a minimum."""
        limit = self.limit(name)
        values = [limit.get(key) if isinstance(limit, Mapping) else limit for key in keys]
        absent = (None,) if name == "max_pad_size" else (None, 0)
        unlimited = 0 if name == "min_seq_length" else math.inf
        return np.array([[unlimited if value in absent else value] for value in values], float)
