"""Set up the batch provider for one pass over a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.config.keys.settings import DataSettings
from tfengine.data import Dataset, FeedDictDataProvider
from tfengine.errors import DataError
from tfengine.network.plan.planning import NetworkPlan


def training_limits(settings: DataSettings) -> dict[str, Any]:
    """Return the batching options that apply only in training: those that drop sequences or shuffle batches."""
    names = ("max_seq_length", "min_seq_length", "max_pad_size", "seq_drop", "shuffle_batches")
    return {name: value for name in names if (value := getattr(settings, name))}


def make_provider(
    dataset: Dataset,
    epoch: int | None,
    plan: NetworkPlan,
    settings: DataSettings,
    options: Mapping[str, Any],
    part: slice | None,
    also_read: Sequence[str] = (),
) -> FeedDictDataProvider:
    """Return the provider of one epoch's batches, or of the slice `part` of them.

    `options` add to the config's batching options or replace them. `also_read` are keys that the network does not read.
    If `epoch` is None, the dataset keeps its current order.
    """
    if epoch is not None:
        dataset.init_seq_order(epoch=epoch)
    keys = list(dict.fromkeys([*plan.data_keys, *also_read]))
    lacks_keys = not dataset.incomplete_keys().keys().isdisjoint(keys)  # joined batches would end at each such row
    usual = {
        "recurrent_net": plan.needs_whole_sequences or lacks_keys,
        "batch_size": settings.batch_size,
        "max_seqs": settings.max_seqs,
    }
    return FeedDictDataProvider(
        dataset=dataset,
        batches=dataset.generate_batches(used_data_keys=keys, **{**usual, **options}),
        extern_data=plan.extern_data,
        data_keys=keys,
        batch_slice=part,
        enforce_min_len1=settings.enforce_min_len1,
    )


def no_sequences_error(dataset: str, purpose: str) -> DataError:
    """Return the error for a dataset that yields no batch for `purpose`, such as "epoch 1 train"."""
    return DataError(
        f'dataset "{dataset}": no sequence is left for {purpose}. '
        "Check its files and filters, max_seq_length, min_seq_length and partition_epoch."
    )
