"""The base class of the toy tasks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.sizes import tensors_of
from tfengine.data.options.dataset_options import DatasetOptions, check_at_least, dataset_option_errors
from tfengine.tensor import TensorDict


def without_sorting(options: DatasetOptions) -> DatasetOptions:
    """Return the options with "sorted" and "sorted_reverse" replaced by the stored order.

    RETURNN does not sort generated data. That decides the batches of every dev set, for which "sorted" is the default.
    """
    if options.seq_ordering in ("sorted", "sorted_reverse"):
        return dataclasses.replace(options, seq_ordering="default")
    return options


class GeneratedDataset(Dataset):
    """A dataset of random sequences. A subclass sets `sizes`, each key's size and rank, and defines `read_seq`."""

    sizes: Mapping[str, tuple[int, int]]

    def __init__(self, num_seqs: int, **options: Any) -> None:
        super().__init__(**options)
        self._num_seqs = self._check_at_least(0, "num_seqs", num_seqs)

    @property
    def _order_options(self) -> DatasetOptions:
        return without_sorting(super()._order_options)

    def _check_at_least(self, least: int, option: str, value: Any, kind: type = int) -> Any:
        with dataset_option_errors(self.name):
            return check_at_least(least, option, value, kind)

    def describe(self) -> TensorDict:
        return TensorDict(tensors_of(self.sizes))

    def get_total_num_seqs(self) -> int:
        return self._num_seqs

    def _seq_generator(self, index: int) -> np.random.RandomState:
        """Return the random generator of one sequence. Trained models depend on the order of the calls to it."""
        return np.random.RandomState([self.seed, index])
