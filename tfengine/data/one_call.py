"""`batches`: an epoch of padded batches in one call."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfengine.data.batch_options import BatchOptions
from tfengine.data.buckets import Buckets
from tfengine.data.dataset import Dataset
from tfengine.data.factory import init_dataset
from tfengine.data.provider import FeedDictDataProvider
from tfengine.errors import OptionError
from tfengine.options import check_option, option_types

_DEFAULT_MAX_SEQS = 32


def batches(
    dataset: Any,
    *,
    epoch: int = 1,
    rank: int = 0,
    num_ranks: int = 1,
    equal_ranks: bool = False,
    keys: Sequence[str] | None = None,
    buckets: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
    num_workers: int = 0,
    capacity: int = 10,
    reader: int = 0,
    num_readers: int = 1,
    **options: Any,
) -> Generator[dict[str, Any], None, None]:
    """`dataset` is anything that `init_dataset` takes. `options` are those of `generate_batches` and of the dataset.

    Ranks take turns at the batches, and so do a rank's readers. `equal_ranks` leaves out an incomplete last round.
    """
    _check_range("epoch", epoch, 1)
    _check_range("num_workers", num_workers, 0)
    for name, number, count in (("rank", rank, num_ranks), ("reader", reader, num_readers)):
        _check_range(f"num_{name}s", count, 1)
        _check_range(name, number, 0, count)
    planning, own = split_options(options)
    planning = {"recurrent_net": True, "batch_size": None, **planning}
    if not planning["batch_size"]:
        planning.setdefault("max_seqs", _DEFAULT_MAX_SEQS)
    source = init_dataset(dataset, own)
    if (placement := replace(source.placement, rank=rank, num_ranks=num_ranks)) != source.placement:
        source.set_placement(placement)
    if source.shards_itself:
        if equal_ranks:
            raise OptionError("equal_ranks", "cannot apply where each rank has files of its own. Remove it.")
        rank, num_ranks = 0, 1
    source.use_workers(num_workers)
    tensors = {key: source.tensor(key) for key in check_option("keys", keys or source.get_data_keys(), Sequence[str])}
    source.init_seq_order(epoch)
    plan = source.generate_batches(**{"used_data_keys": list(tensors), **planning})
    end = len(plan) // num_ranks * num_ranks if equal_ranks and num_ranks > 1 else None
    provider = FeedDictDataProvider(
        dataset=source,
        batches=plan,
        extern_data=source._description,
        data_keys=tensors,
        capacity=capacity,
        batch_slice=slice(rank + reader * num_ranks, end, num_ranks * num_readers),
    )
    padding = None
    if buckets is not None:
        limits, timed = BatchOptions(**planning), [key for key, tensor in tensors.items() if tensor.dynamic_dims]
        rows_vary = bool(limits.batch_size) or not limits.recurrent_net
        padding = Buckets(buckets, timed, most_rows=limits.most_seqs, rows_vary=rows_vary)
    return _run(provider, padding, None if source is dataset else source)


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for `generate_batches`, and the rest."""
    planning = {name: value for name, value in options.items() if name in option_types(BatchOptions)}
    return planning, {name: value for name, value in options.items() if name not in planning}


def _check_range(name: str, value: Any, least: int, below: int | None = None) -> None:
    if check_option(name, value, int) < least or (below is not None and value >= below):
        raise OptionError(name, f"must be at least {least}{f' and below {below}' if below else ''}, found {value}.")


def _run(
    provider: FeedDictDataProvider, padding: Buckets | None, owned: Dataset | None
) -> Generator[dict[str, Any], None, None]:
    try:
        with provider:
            yield from map(padding.pad, provider) if padding else provider
    finally:
        if owned:
            owned.close()
