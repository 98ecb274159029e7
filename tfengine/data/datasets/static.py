"""StaticDataset: arrays that a config holds."""

from collections.abc import Sequence
from typing import Any

from tfengine.data.datasets.sequence import SequenceDataset
from tfengine.data.datasets.sizes import apply_sizes, parse_sizes, tensors_of
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import TensorDict


class StaticDataset(SequenceDataset):
    """A `SequenceDataset` with RETURNN's options. `input_dim` is the number of features of "data"."""

    def __init__(
        self,
        data: Any,
        target_list: Sequence[str] | None = None,
        input_dim: int | None = None,
        output_dim: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(data, **options)
        keys = sorted(self._tensors, key=lambda key: (key != "data", key))
        with dataset_option_errors(self.name):
            sizes = parse_sizes("input_dim", {} if input_dim is None else {"data": input_dim})
            sizes |= parse_sizes("output_dim", output_dim)
            self._targets = check_option("target_list", target_list, Sequence[str] | None)
            if not len(data):
                self._tensors.update(tensors_of(sizes))
                return
            for option, names in (("output_dim", sizes), ("target_list", self._targets or ())):
                if unknown := [name for name in names if name not in keys]:
                    raise OptionError(option, f'the data has no key "{unknown[0]}". {suggest(unknown[0], keys)}')
            self._tensors = TensorDict({key: apply_sizes("output_dim", self._tensors[key], sizes) for key in keys})

    def get_target_list(self) -> list[str]:
        return super().get_target_list() if self._targets is None else list(self._targets)
