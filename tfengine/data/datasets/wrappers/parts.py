"""Functions with which a wrapper makes the datasets inside it, its parts, and passes options on to them."""

from collections.abc import Mapping
from typing import Any

from tfengine.data.base.dataset import Dataset
from tfengine.data.datasets.sizes import apply_sizes, parse_sizes, plain_tensor
from tfengine.data.factory import init_dataset
from tfengine.data.options.dataset_options import DatasetOptions, dataset_option_errors
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import check_option
from tfengine.tensor import TensorDict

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


def given_options(options: DatasetOptions, *names: str) -> dict[str, Any]:
    """Return the values of those options among `names` that differ from their default."""
    given = {}
    for name in names:
        value = getattr(options, name)
        defaults = (None, 0, 1) if name in ("partition_epoch", "repeat_epoch") else (getattr(DatasetOptions, name),)
        if value not in defaults:
            given[name] = value
    return given


def make_part(wrapper: Dataset, spec: Any, name: str, defaults: Mapping[str, Any] | None = None) -> Dataset:
    """Make a part from `spec`. It inherits `defaults`, `random_seed_offset` and `num_workers`, unless it sets them."""
    inherited = {"name": name, **given_options(wrapper.options, "random_seed_offset"), **(defaults or {})}
    part = init_dataset(spec, default_kwargs=inherited, placement=wrapper.placement)
    if wrapper.options.num_workers:
        part.use_workers(wrapper.options.num_workers)
    outer = given_options(wrapper.options, *_BATCHING_OPTIONS)
    for option, value in given_options(part.options, *_BATCHING_OPTIONS).items():
        if value and value != outer.get(option):
            raise DataError(
                f'dataset "{part.name}", option "{option}": has no effect inside a {type(wrapper).__name__}. '
                "Move it to the outermost dataset."
            )
    for option in sorted(inherited.keys() & {*ORDER_OPTIONS, *SHARD_OPTIONS}):
        own = getattr(part.options, option)
        if own != inherited[option]:
            raise DataError(
                f'dataset "{wrapper.name}", option "{option}": is {inherited[option]!r}, but {own!r} in the dataset '
                "that makes its order. Set it only there."
            )
    return part


def make_named_parts(
    wrapper: Dataset, datasets: Any, used: list[str], defaults: Mapping[str, Mapping[str, Any]]
) -> dict[str, Dataset]:
    """Make the entries of the option "datasets" whose names are `used` by "data_map". `defaults` are by name."""
    with dataset_option_errors(wrapper.name):
        specs = check_option("datasets", datasets, Mapping[str, Any])
        if not used:
            raise OptionError("data_map", "is empty. Map at least one key.")
        for name in used:
            if name not in specs:
                raise OptionError("data_map", f'"{name}" is not in "datasets". {suggest(name, specs)}')
    return {
        name: make_part(wrapper, specs[name], f"{wrapper.name}_{name}", defaults.get(name))
        for name in sorted(set(used))
    }


def inherit_keys(
    wrapper: Dataset, sources: Mapping[str, tuple[Dataset, str]], data_dims: Any, data_dtypes: Any
) -> TensorDict:
    """Give the wrapper the labels and vocabularies of its keys, and return the description of the keys.

    `sources` has, for each key of the wrapper, the part that supplies it and its name in that part.
    """
    wrapper.labels = {key: part.labels[own] for key, (part, own) in sources.items() if own in part.labels}
    wrapper.vocabularies = {
        key: part.vocabularies[own] for key, (part, own) in sources.items() if own in part.vocabularies
    }
    tensors = {}
    with dataset_option_errors(wrapper.name):
        sizes = parse_sizes("data_dims", data_dims)
        dtypes = check_option("data_dtypes", data_dtypes or {}, Mapping[str, str])
        for key in sorted(sources, key=lambda key: (key != "data", key)):
            part, own = sources[key]
            source = part.tensor(own)
            # The key gets new axes: two parts may each call their key "data", and yet differ in length.
            num_labels = source.dim if source.sparse else None
            tensor = plain_tensor(key, source.shape, dtypes.get(key) or source.dtype, num_labels)
            tensors[key] = apply_sizes("data_dims", tensor, sizes)
        return TensorDict(tensors)


def refuse_given_order(wrapper: Dataset, seq_list: object, seq_order: object) -> None:
    """Raise a `DataError` if `init_seq_order` was given an order, for a wrapper that cannot follow one."""
    if seq_list is not None or seq_order is not None:
        raise DataError(
            f'dataset "{wrapper.name}": makes its own order, and takes no seq_list or seq_order. '
            "Let it decide the order of any dataset around it."
        )


def no_corpus_index_error(wrapper: Dataset) -> DataError:
    """Return the error for `read_seq`: a wrapper reads from the epochs of its parts, and so only by `seq_idx`."""
    return DataError(f'dataset "{wrapper.name}": cannot be read by corpus index. Use init_seq_order and get_data.')


def overruled_options(part: Dataset, owner: Dataset) -> list[str]:
    """Return the part's options that have no effect if `owner` decides its order. A filter still applies."""
    names = [name for name in ("seq_ordering", *ORDER_OPTIONS, *SHARD_OPTIONS) if name != "seq_list_filter_file"]
    given = given_options(part._order_owner.options, *names)
    differing = [name for name, value in given.items() if value != getattr(owner.options, name)]
    return [*differing, *part._order_owner._own_order_options]
