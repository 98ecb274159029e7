"""What the generated datasets share."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.base.seq_store import blaming
from tfengine.data.datasets.sizes import tensors_of
from tfengine.data.options.dataset_options import DatasetOptions, at_least
from tfengine.tensor import TensorDict


class GeneratedDataset(Dataset):
    """A subclass sets `sizes`, each key's size and rank, and defines `read_seq`."""

    sizes: Mapping[str, tuple[int, int]]

    def __init__(self, num_seqs: int, **options: Any) -> None:
        super().__init__(**options)
        self._num_seqs = self.at_least(0, "num_seqs", num_seqs)

    @property
    def order_options(self) -> DatasetOptions:
        """RETURNN does not sort these. That decides the batches of every dev set, for which "sorted" is the default."""
        options = super().order_options
        sorts = options.seq_ordering in ("sorted", "sorted_reverse")
        return dataclasses.replace(options, seq_ordering="default") if sorts else options

    def at_least(self, least: int, option: str, value: Any, kind: type = int) -> Any:
        with blaming(self.name):
            return at_least(least, option, value, kind)

    def describe(self) -> TensorDict:
        return TensorDict(tensors_of(self.sizes))

    def get_total_num_seqs(self) -> int:
        return self._num_seqs

    def draws(self, index: int) -> np.random.RandomState:
        """The generator of one sequence. Trained models depend on every draw from it, and on their order."""
        return np.random.RandomState([self.seed, index])
