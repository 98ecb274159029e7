"""Datasets whose values count upwards, for trying a network without data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.generated.base import without_sorting
from tfengine.data.datasets.sizes import parse_sizes, tensors_of
from tfengine.data.options.dataset_options import DatasetOptions, check_at_least, dataset_option_errors
from tfengine.data.ragged import Seq
from tfengine.errors import OptionError
from tfengine.options import check_option
from tfengine.tensor import TensorDict


class CountingDataset(Dataset):
    """The base of the dummy datasets. Sequence i counts up from i, through all of its keys in turn.

    Features wrap at `input_max_value`, and are then shifted and scaled. Labels wrap at their number.
    """

    def __init__(
        self,
        output_dim: Any,
        num_seqs: int,
        seq_len: int | Mapping[str, int] | None = None,
        input_max_value: float = 10.0,
        input_shift: float | None = None,
        input_scale: float | None = None,
        data_keys: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        with dataset_option_errors(self.name):
            self._num_seqs = check_at_least(0, "num_seqs", num_seqs)
            keys = check_option("data_keys", data_keys or ("data", "classes"), Sequence[str])
            sizes = parse_sizes("output_dim", output_dim)
            lengths = check_option("seq_len", 20 if seq_len is None else seq_len, int | Mapping[str, int])
            lengths = lengths if isinstance(lengths, Mapping) else dict.fromkeys(keys, lengths)
            for option, given in (("output_dim", sizes), ("seq_len", lengths)):
                if set(given) != set(keys):
                    raise OptionError(option, f"has the keys {sorted(given)}. It needs exactly {sorted(keys)}.")
            self._wrap = check_option("input_max_value", input_max_value, float)
            if self._wrap <= 0:
                raise OptionError("input_max_value", f"must be above 0, found {input_max_value}.")
            self._shift = check_option("input_shift", -self._wrap / 2 if input_shift is None else input_shift, float)
            self._scale = check_option("input_scale", 1 / self._wrap if input_scale is None else input_scale, float)
            self.sizes = {key: (check_at_least(1, "output_dim", sizes[key][0]), sizes[key][1]) for key in keys}
            self._lengths = {key: check_at_least(0, "seq_len", lengths[key]) for key in keys}

    @property
    def _order_options(self) -> DatasetOptions:
        return without_sorting(super()._order_options)

    def describe(self) -> TensorDict:
        return TensorDict(tensors_of(self.sizes))

    def get_total_num_seqs(self) -> int:
        return self._num_seqs

    def read_seq(self, index: int) -> Seq:
        seq, start = {}, index
        for key, (size, rank) in self.sizes.items():
            counts = start + np.arange(self._lengths[key] * (1 if rank == 1 else size))
            start += len(counts)
            if rank == 1:
                seq[key] = (counts % size).astype(np.int32)
            else:
                seq[key] = ((counts % self._wrap + self._shift) * self._scale).astype(np.float32).reshape(-1, size)
        return seq


class DummyDatasetMultipleDataKeys(CountingDataset):
    """Counting sequences with any `data_keys`, whose sizes `output_dim` gives."""


class DummyDataset(CountingDataset):
    """Counting sequences with `input_dim` features as "data" and `output_dim` labels as "classes"."""

    def __init__(
        self,
        input_dim: int,
        output_dim: Any,
        num_seqs: int,
        seq_len: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        sizes = _data_and_classes(options.get("name") or type(self).__name__, input_dim, output_dim)
        super().__init__(sizes, num_seqs, 2 if seq_len is None else seq_len, **options)


class DummyDatasetMultipleSequenceLength(CountingDataset):
    """Like `DummyDataset`, but by default with 10 frames of "data" and 20 of "classes"."""

    def __init__(
        self,
        input_dim: int,
        output_dim: Any,
        num_seqs: int,
        seq_len: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        sizes = _data_and_classes(options.get("name") or type(self).__name__, input_dim, output_dim)
        super().__init__(sizes, num_seqs, {"data": 10, "classes": 20} if seq_len is None else seq_len, **options)


def _data_and_classes(dataset_name: str, input_dim: int, output_dim: Any) -> dict[str, tuple[int, int]]:
    """Return the size and rank of the keys "data" and "classes"."""
    with dataset_option_errors(dataset_name):
        return parse_sizes("output_dim", output_dim) | parse_sizes("input_dim", {"data": input_dim})
