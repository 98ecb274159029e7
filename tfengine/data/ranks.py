"""What `batches` does for one of several ranks: find its place, and agree with the others on the number of steps."""

import sys
from collections.abc import Callable
from dataclasses import replace

from tfengine.data.batch_set import BatchSetGenerator
from tfengine.data.dataset import Dataset
from tfengine.data.dataset_options import at_least
from tfengine.data.equal_steps import Resizing
from tfengine.data.placement import Placement
from tfengine.errors import DataError, OptionError


def torch_rank() -> tuple[int, int] | None:
    """The rank and the number of ranks, if this process is one of several under `torch.distributed`."""
    module = sys.modules.get("torch.distributed")
    if module and module.is_available() and module.is_initialized() and module.get_world_size() > 1:
        return module.get_rank(), module.get_world_size()
    return None


def own_placement(dataset: Dataset) -> Placement:
    """The one that it was made with, and not one that an earlier call of `batches` has lent it."""
    own, lent = dataset.lent_placement or (None, None)
    return own if own and lent is dataset.placement else dataset.placement


def place(dataset: Dataset, rank: int | None, num_ranks: int | None) -> None:
    """What is not given is the dataset's own."""
    own = own_placement(dataset)
    if num_ranks is None and own.num_ranks > 1 and own.seed_offset and not dataset.shards_itself:
        raise OptionError("num_ranks", "missing. Ranks with their own seeds cannot take turns: pass num_ranks=1.")
    if (in_torch := torch_rank()) and own.num_ranks == 1 and (num_ranks is None or (num_ranks != 1 and rank is None)):
        raise OptionError(
            "rank",
            f"missing, so all {in_torch[1]} ranks of torch.distributed would read the same rows. "
            "Pass rank= and num_ranks=, or num_ranks=1 to read the whole dataset.",
        )
    num_ranks = own.num_ranks if num_ranks is None else at_least(1, "num_ranks", num_ranks)
    if rank is None:
        rank = own.rank if num_ranks > 1 else 0
    if at_least(0, "rank", rank) >= num_ranks:
        raise OptionError("rank", f"must be below num_ranks, which is {num_ranks}, found {rank}.")
    _lend(dataset, replace(own, rank=rank, num_ranks=num_ranks))


def _lend(dataset: Dataset, placement: Placement) -> None:
    if placement != dataset.placement:
        dataset.lent_placement = own_placement(dataset), placement
        dataset.set_placement(placement)


def equal_plan(dataset: Dataset, make_plan: Callable[[], BatchSetGenerator], *, splits: bool) -> BatchSetGenerator:
    """A plan that gives each rank as many batches: by leaving some out or, as far as their rows allow, by splitting.

    Ranks with files of their own each plan the shares of all, since nothing here can ask the others.
    """
    own = dataset.placement
    if dataset.shards_itself:
        if own.seed_offset:
            raise OptionError(
                "equal_ranks", "cannot apply where ranks have their own files and seeds. Set it to False."
            )
        sizes = []
        for rank in [*(other for other in range(own.num_ranks) if other != own.rank), own.rank]:
            _lend(dataset, replace(own, rank=rank))
            sizes.append(_batches_and_rows(plan := make_plan()))
        counts, rows = zip(*sizes, strict=True)
        count = min(max(counts), min(rows)) if splits else min(counts)
    else:
        planned, total_rows = _batches_and_rows(plan := make_plan())
        counts, count = (planned,), planned - planned % own.num_ranks
        if splits and count < planned and count + own.num_ranks <= total_rows:
            count += own.num_ranks
    if not count and any(counts):
        raise DataError(
            f'dataset "{dataset.name}": has too few files or batches in epoch {dataset.epoch} to give each of '
            f"{own.num_ranks} ranks a step. Use fewer ranks, or a lower partition_epoch."
        )
    plan.resize(Resizing(count, None if dataset.epoch == 1 or _is_shuffled(dataset) else dataset.epoch))
    return plan


def _batches_and_rows(plan: BatchSetGenerator) -> tuple[int, int]:
    rows = [len(batch.pieces) for batch in plan]
    return len(rows), sum(rows)


def _is_shuffled(dataset: Dataset) -> bool:
    """Whether chance decides which sequences end each epoch."""
    options = dataset.options
    return options.seq_ordering == "random" and options.fixed_random_seed is None and not dataset.nested()
