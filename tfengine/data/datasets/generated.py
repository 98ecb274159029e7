"""What the generated datasets share."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfengine.data.dataset import Dataset, blaming
from tfengine.data.dataset_options import DatasetOptions
from tfengine.data.datasets.sizes import plain_tensor
from tfengine.errors import OptionError
from tfengine.options import check_option
from tfengine.tensor import TensorDict


class GeneratedDataset(Dataset):
    """A subclass sets `sizes`, each key's size and rank, and defines `read_seq`."""

    sizes: Mapping[str, tuple[int, int]]

    def __init__(self, num_seqs: int, **options: Any) -> None:
        super().__init__(**options)
        self._num_seqs = self.at_least(1, "num_seqs", num_seqs)

    @property
    def order_options(self) -> DatasetOptions:
        """RETURNN does not sort these. That decides the batches of every dev set, for which "sorted" is the default."""
        options = super().order_options
        sorts = options.seq_ordering in ("sorted", "sorted_reverse")
        return dataclasses.replace(options, seq_ordering="default") if sorts else options

    def at_least(self, least: int, option: str, value: Any, kind: type = int) -> Any:
        """The value of a numeric option, checked."""
        with blaming(self.name):
            if (number := check_option(option, value, kind)) < least:
                raise OptionError(option, f"must be at least {least}, found {value}.")
        return number

    def describe(self) -> TensorDict:
        return TensorDict(
            {
                key: plain_tensor(key, (None,), "int32", size)
                if rank == 1
                else plain_tensor(key, (None, size), "float32")
                for key, (size, rank) in self.sizes.items()
            }
        )

    def get_total_num_seqs(self) -> int:
        return self._num_seqs

    def draws(self, index: int) -> np.random.RandomState:
        """The generator of one sequence. Trained models depend on every draw from it, and on their order."""
        return np.random.RandomState([self.seed, index])
