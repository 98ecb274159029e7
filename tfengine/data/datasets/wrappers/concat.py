"""ConcatDataset: several datasets with the same keys, one after another."""

from collections.abc import Sequence
from typing import Any

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.wrappers.combined import CombinedDataset
from tfengine.data.datasets.wrappers.parts import make_part
from tfengine.data.options.dataset_options import dataset_option_errors
from tfengine.errors import OptionError
from tfengine.options import check_option


class ConcatDataset(CombinedDataset):
    """A `CombinedDataset` whose parts are a list, and keep the names of their keys."""

    def __init__(self, datasets: Sequence[Any], **options: Any) -> None:
        # The parts inherit some options, and have to exist before their keys can be mapped.
        inherited = {name: options[name] for name in ("name", "random_seed_offset") if name in options}
        Dataset.__init__(self, **inherited)
        with dataset_option_errors(self.name):
            specs = check_option("datasets", datasets, Sequence[Any])
            if not specs:
                raise OptionError("datasets", "is empty. List at least one dataset.")
        names = [str(number).zfill(len(str(len(specs)))) for number in range(len(specs))]  # they sort as listed
        parts = {name: make_part(self, spec, f"{self.name}_{name}") for name, spec in zip(names, specs, strict=True)}
        keys = parts[names[0]].get_data_keys()
        super().__init__(parts, {(name, key): key for name in names for key in keys}, **options)
