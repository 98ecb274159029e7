"""What the datasets that wrap others share."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tfengine.data.base.dataset import Dataset
from tfengine.data.base.epoch_order import EpochOrder
from tfengine.data.base.seq_store import blaming
from tfengine.data.datasets.sizes import parse_sizes, plain_tensor, resized
from tfengine.data.factory import init_dataset
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import Tensor, TensorDict

logger = logging.getLogger("tfengine.data")

SHARD_OPTIONS = ("_num_shards", "_shard_index")
ORDER_OPTIONS = (
    "partition_epoch",
    "repeat_epoch",
    "seq_list_filter_file",
    "unique_seq_tags",
    "seq_order_seq_lens_file",
)
EPOCH_OPTIONS = ("seq_ordering", "random_seed_offset", *ORDER_OPTIONS, *SHARD_OPTIONS)
_BATCHING_OPTIONS = ("chunking", "context_window", "min_chunk_size", "chunking_variance")


class Wrapper(Dataset):
    """Serves an epoch from the epochs of its parts, so it is read by `seq_idx` and never by corpus index."""

    handed_on: Sequence[str] = ("random_seed_offset",)

    def read_seq(self, index: int) -> NoReturn:
        raise DataError(f'dataset "{self.name}": cannot be read by corpus index. Use init_seq_order and get_data.')

    def use_workers(self, count: int, buffer_size: int = 0) -> None:
        for part in self.nested():
            part.use_workers(count, buffer_size)

    @property
    def seqs_ahead(self) -> int:
        return max((part.seqs_ahead for part in self.nested()), default=0)

    def given(self, *names: str) -> dict[str, Any]:
        return given_options(self.options, names)

    def make_part(self, spec: Any, name: str, defaults: Mapping[str, Any] | None = None) -> Dataset:
        """A part inherits `random_seed_offset`, `num_workers` and `defaults`, unless it has its own."""
        inherited = {"name": name, **self.given("random_seed_offset"), **(defaults or {})}
        part = init_dataset(spec, default_kwargs=inherited, placement=self.placement)
        if self.options.num_workers:
            part.use_workers(self.options.num_workers)
        outer = self.given(*_BATCHING_OPTIONS)
        for option, value in given_options(part.options, _BATCHING_OPTIONS).items():
            if value and value != outer.get(option):
                raise DataError(
                    f'dataset "{part.name}", option "{option}": has no effect inside a {type(self).__name__}. '
                    "Move it to the outermost dataset."
                )
        for option in sorted(inherited.keys() & {*ORDER_OPTIONS, *SHARD_OPTIONS}):
            if (own := getattr(part.options, option)) != inherited[option]:
                raise DataError(
                    f'dataset "{self.name}", option "{option}": is {inherited[option]!r}, but {own!r} in the dataset '
                    "that makes its order. Set it there alone."
                )
        return part

    @property
    def takes_given_order(self) -> bool:
        return all(part.takes_given_order for part in self.nested())

    def refuse_given_order(self, seq_list: object, seq_order: object) -> None:
        if seq_list is not None or seq_order is not None:
            raise DataError(
                f'dataset "{self.name}": makes its own order, and takes no seq_list or seq_order. '
                "Let it decide the order of any dataset around it."
            )

    def named_parts(
        self, datasets: Any, used: list[str], defaults: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Dataset]:
        """The entries of the option "datasets" that "data_map" names. `defaults` are by part."""
        with blaming(self.name):
            specs = check_option("datasets", datasets, Mapping[str, Any])
            if not used:
                raise OptionError("data_map", "is empty. Map at least one key.")
            if unknown := [name for name in used if name not in specs]:
                raise OptionError("data_map", f'"{unknown[0]}" is not in "datasets". {suggest(unknown[0], specs)}')
        return {
            name: self.make_part(specs[name], f"{self.name}_{name}", defaults.get(name)) for name in sorted(set(used))
        }

    def map_keys(self, sources: Mapping[str, tuple[Dataset, str]], data_dims: Any, data_dtypes: Any) -> TensorDict:
        """Describe keys that come from parts, and take over the names of their labels."""
        self.labels = {key: part.labels[own] for key, (part, own) in sources.items() if own in part.labels}
        self.vocabularies = {
            key: part.vocabularies[own] for key, (part, own) in sources.items() if own in part.vocabularies
        }
        with blaming(self.name):
            sizes = parse_sizes("data_dims", data_dims)
            dtypes = check_option("data_dtypes", data_dtypes or {}, Mapping[str, str])
            tensors = {
                key: _renamed(sources[key][0].tensor(sources[key][1]), key, dtypes.get(key))
                for key in sorted(sources, key=lambda key: (key != "data", key))
            }
            return TensorDict({key: resized("data_dims", tensor, sizes) for key, tensor in tensors.items()})


def given_options(options: DatasetOptions, names: Sequence[str]) -> dict[str, Any]:
    """Those of these options that have an effect."""
    values = {name: getattr(options, name) for name in names}
    idle = dict.fromkeys(("partition_epoch", "repeat_epoch"), (None, 0, 1))
    return {
        name: value for name, value in values.items() if value not in idle.get(name, [getattr(DatasetOptions, name)])
    }


class Delegating(Wrapper):
    """A wrapper whose order and tags are those of its first part."""

    @property
    def order_maker(self) -> EpochOrder:
        return self.nested()[0].order_maker

    def filter_files(self) -> list[str]:
        return self.nested()[0].filter_files()

    def passes_filters(self, tags: Sequence[str]) -> Array:
        return self.nested()[0].passes_filters(tags)


def _renamed(tensor: Tensor, key: str, dtype: str | None) -> Tensor:
    """With new axes: two parts may each call their key "data", and yet differ in length."""
    return plain_tensor(key, tensor.shape, dtype or tensor.dtype, tensor.dim if tensor.sparse else None)
