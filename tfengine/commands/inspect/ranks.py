"""Count what each rank of a training would get in the first epoch, from the plan of batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfengine.commands.inspect.data_warnings import collect_warnings
from tfengine.commands.inspect.padding import frames_and_padding
from tfengine.data import BatchSetGenerator, Dataset
from tfengine.data.batching.batch import Batch
from tfengine.data.corpora.detokenizer import end_labels
from tfengine.data.feeding.ranks import equal_plan
from tfengine.distributed import DistributedContext
from tfengine.distributed.options import options_of
from tfengine.network.plan.planning import plan_network
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.feeding import make_provider, training_limits
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import extern_data_of


@dataclass(frozen=True)
class RankShare:
    """One rank's part of an epoch. `frames` and `padding` have an entry for each key with a time axis."""

    rank: int
    sequences: int
    batches: int
    frames: dict[str, int]
    padding: dict[str, float]
    """The fraction of the batches' frames that are padding."""


def shares_of_dataset(
    dataset: Dataset, batching: Mapping[str, Any], num_ranks: int, *, for_pytorch: bool
) -> list[RankShare]:
    """Return each rank's share of a dataset that no network reads. `for_pytorch` gives all equally many batches."""
    plan_epoch = _plan_whole_sequences(dataset, batching)
    return _deal(dataset, dataset.get_data_keys(), plan_epoch, DistributedContext(), num_ranks, splits=for_pytorch)


def shares_of_training(job: Job, batch_size: int | None, num_ranks: int, *, for_pytorch: bool) -> list[RankShare]:
    """Return each rank's share of "train". The network decides which keys are read, and if sequences are joined."""
    settings = job.stages.enter(1).settings
    data, context = settings.data, DistributedContext(options_of(settings.ranks))
    batching = {"batch_size": batch_size or data.batch_size, "max_seqs": data.max_seqs, **training_limits(data)}
    datasets = Datasets(settings, context.placement_of(0, num_ranks))
    try:
        dataset = datasets.for_training()
        if for_pytorch:
            return shares_of_dataset(dataset, batching, num_ranks, for_pytorch=True)
        if not settings.network.network:
            return _deal(dataset, dataset.get_data_keys(), _plan_whole_sequences(dataset, batching), context, num_ranks)
        extern_data = extern_data_of(replace(job, settings=settings, datasets=datasets), dataset)
        network = plan_network(settings.network, extern_data, job.registry, None, end_labels=end_labels(dataset))

        def plan_epoch() -> BatchSetGenerator:
            return make_provider(dataset, 1, network, data, batching, None).batches

        keys = [key for key in dataset.get_data_keys() if key in network.data_keys]
        return _deal(dataset, keys, plan_epoch, context, num_ranks)
    finally:
        datasets.close()


def _plan_whole_sequences(dataset: Dataset, batching: Mapping[str, Any]) -> Callable[[], BatchSetGenerator]:
    def plan_epoch() -> BatchSetGenerator:
        dataset.init_seq_order(1)
        return dataset.generate_batches(recurrent_net=True, **batching)

    return plan_epoch


def _deal(
    dataset: Dataset,
    keys: Sequence[str],
    plan_epoch: Callable[[], BatchSetGenerator],
    context: DistributedContext,
    num_ranks: int,
    *,
    splits: bool = False,
) -> list[RankShare]:
    """Deal the batches of one plan to the ranks in turn, or plan for each rank if it has its own files or seed."""
    keys_with_time = [key for key in keys if dataset.tensor(key).dynamic_dims]
    takes_turns = context.options.dataset_distribution == "shard" and not dataset.shards_itself
    shares, planned = [], list[Batch]()
    with collect_warnings():  # they would repeat those about the whole dataset, for each rank
        for rank in range(num_ranks):
            if rank == 0 or not takes_turns:
                dataset.set_placement(context.placement_of(rank, num_ranks))
                if splits and num_ranks > 1:
                    plan, takes_turns = equal_plan(dataset, plan_epoch, splits=True)
                else:
                    plan = plan_epoch()
                planned = list(iter(plan))  # `list` alone would first plan the epoch for its length
            shares.append(_count(rank, planned[rank::num_ranks] if takes_turns else planned, keys_with_time))
    return shares


def _count(rank: int, batches: Sequence[Batch], keys: Sequence[str]) -> RankShare:
    sequences = {seq_idx for batch in batches for seq_idx in batch.seq_idx.tolist()}
    frames, padding = frames_and_padding(batches, keys)
    return RankShare(rank, len(sequences), len(batches), frames, padding)
