"""`batches`: an epoch of padded batches in one call."""

import copy
import inspect
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Literal

from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.factory import init_dataset
from tfengine.data.feeding.buckets import Buckets
from tfengine.data.feeding.provider import FeedDictDataProvider
from tfengine.data.feeding.ranks import equal_plan, place, torch_rank
from tfengine.data.options.batch_options import BatchOptions
from tfengine.data.options.dataset_options import check_at_least
from tfengine.errors import DataError, OptionError
from tfengine.options import check_option, option_types

_DEFAULT_MAX_SEQS = 32


class Batches(Iterator[dict[str, Any]]):
    """One epoch. Its thread starts with the first batch, and ends with the last one or with `close`."""

    def __init__(self, provider: FeedDictDataProvider, padding: Buckets | None, owned: Dataset | None) -> None:
        self._provider, self._batches = provider, _run(provider, padding, owned)

    def __next__(self) -> dict[str, Any]:
        return next(self._batches)

    def close(self) -> None:
        self._batches.close()

    @property
    def closed(self) -> bool:
        return inspect.getgeneratorstate(self._batches) == inspect.GEN_CLOSED

    def state_dict(self) -> dict[str, Any]:
        return self._provider.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        if self.closed:
            raise DataError("this epoch is over. Load the state into what a new call of batches() gives.")
        self._provider.load_state_dict(state, strict=strict)


_READING: weakref.WeakValueDictionary[int, Batches] = weakref.WeakValueDictionary()
"""The latest iterator over each dataset, by the dataset's id."""


def batches(
    dataset: Any,
    *,
    epoch: int = 1,
    rank: int | None = None,
    num_ranks: int | None = None,
    equal_ranks: bool | Literal["split"] | None = None,
    data_keys: Sequence[str] | None = None,
    enforce_min_len1: bool = False,
    buckets: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    num_workers: int = 0,
    capacity: int = 10,
    reader: int = 0,
    num_readers: int = 1,
    **options: Any,
) -> Batches:
    """`dataset` is anything that `init_dataset` takes. `options` are those of `generate_batches` and of the dataset.

    Ranks take turns at the batches, and so do a rank's readers. By default the rank is that of the dataset's placement.
    """
    check_at_least(1, "epoch", epoch)
    check_at_least(0, "num_workers", num_workers)
    if check_at_least(0, "reader", reader) >= check_at_least(1, "num_readers", num_readers):
        raise OptionError("reader", f"must be below num_readers, which is {num_readers}, found {reader}.")
    if check_option("equal_ranks", equal_ranks, bool | Literal["split"] | None) is None and torch_rank():
        equal_ranks = "split"
    planning, own = split_options(options)
    planning = {"recurrent_net": True, "batch_size": None, **planning}
    if not planning["batch_size"]:
        planning.setdefault("max_seqs", _DEFAULT_MAX_SEQS)
    source = init_dataset(_not_in_use(dataset), own)
    place(source, rank, num_ranks)
    placement = source.placement
    source.use_workers(num_workers)
    keys = check_option("data_keys", data_keys or source.get_data_keys(), Sequence[str])
    if not source.get_data_keys():  # an empty list describes nothing
        keys, buckets = (), None
    tensors = {key: source.tensor(key) for key in keys}

    def make_plan() -> BatchSetGenerator:
        source.init_seq_order(epoch)
        return source.generate_batches(**{"used_data_keys": list(tensors), **planning})

    if equal_ranks and placement.num_ranks > 1:
        plan, takes_turns = equal_plan(source, make_plan, splits=equal_ranks == "split")
    else:
        plan, takes_turns = make_plan(), not source.shards_itself
    rank, num_ranks = (placement.rank, placement.num_ranks) if takes_turns else (0, 1)
    provider = FeedDictDataProvider(
        dataset=source,
        batches=plan,
        extern_data=source._description,
        data_keys=tensors,
        capacity=capacity,
        enforce_min_len1=enforce_min_len1,
        batch_slice=slice(rank + reader * num_ranks, None, num_ranks * num_readers),
    )
    padding = None
    if buckets is not None:
        limits, timed = BatchOptions(**planning), [key for key, tensor in tensors.items() if tensor.dynamic_dims]
        rows_vary = bool(limits.batch_size) or not limits.recurrent_net
        padding = Buckets(buckets, timed, max_rows=limits.max_rows, rows_vary=rows_vary)
    _READING[id(source)] = found = Batches(provider, padding, None if source is dataset else source)
    return found


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for `generate_batches`, and the rest."""
    planning = {name: value for name, value in options.items() if name in option_types(BatchOptions)}
    return planning, {name: value for name, value in options.items() if name not in planning}


def _not_in_use(dataset: Any) -> Any:
    """A dataset is in one epoch at a time, so one that an earlier call is still reading is copied."""
    reading = _READING.get(id(dataset))
    if reading is None or reading.closed:
        return dataset
    try:
        return copy.deepcopy(dataset)
    except (TypeError, RuntimeError) as error:
        raise DataError(
            f'dataset "{dataset.name}": an earlier call of batches() is still reading it, and it cannot be copied '
            f"({error}). Call close() on that iterator, or make a second dataset."
        ) from None


def _run(
    provider: FeedDictDataProvider, padding: Buckets | None, owned: Dataset | None
) -> Generator[dict[str, Any], None, None]:
    try:
        with provider:
            yield from map(padding.pad, provider) if padding else provider
    finally:
        if owned is not None:
            owned.close()
