"""Set a dataset's rank for `batches`, and give all ranks the same number of steps."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from tfengine.data.base.dataset import Dataset
from tfengine.data.batching.batch_set import BatchSetGenerator
from tfengine.data.batching.equal_steps import BatchCount
from tfengine.data.options.dataset_options import check_at_least
from tfengine.data.placement import Placement
from tfengine.errors import DataError, OptionError

logger = logging.getLogger("tfengine.data")


def torch_rank() -> tuple[int, int] | None:
    """Return the rank and the number of ranks if this process is one of several under `torch.distributed`."""
    module = sys.modules.get("torch.distributed")
    if module and module.is_available() and module.is_initialized() and module.get_world_size() > 1:
        return module.get_rank(), module.get_world_size()
    return None


def own_placement(dataset: Dataset) -> Placement:
    """Return the placement that the dataset was made with, ignoring one that a call of `batches` has set."""
    own, override = dataset._placement_override or (None, None)
    return own if own and override is dataset.placement else dataset.placement


def set_rank(dataset: Dataset, rank: int | None, num_ranks: int | None) -> None:
    """Validate `rank` and `num_ranks`, and set them on the dataset. None keeps the dataset's own value."""
    own = own_placement(dataset)
    if num_ranks is None and own.num_ranks > 1 and own.seed_offset and not dataset.shards_itself:
        raise OptionError("num_ranks", "missing. Ranks with their own seeds cannot take turns: pass num_ranks=1.")
    in_torch = torch_rank()
    is_rank_unclear = num_ranks is None or (num_ranks != 1 and rank is None)
    if in_torch and own.num_ranks == 1 and is_rank_unclear:
        raise OptionError(
            "rank",
            f"missing, so all {in_torch[1]} ranks of torch.distributed would read the same rows. "
            "Pass rank= and num_ranks=, or num_ranks=1 to read the whole dataset.",
        )
    num_ranks = own.num_ranks if num_ranks is None else check_at_least(1, "num_ranks", num_ranks)
    if rank is None:
        rank = own.rank if num_ranks > 1 else 0
    if check_at_least(0, "rank", rank) >= num_ranks:
        raise OptionError("rank", f"must be below num_ranks, which is {num_ranks}, found {rank}.")
    _override_placement(dataset, replace(own, rank=rank, num_ranks=num_ranks))


def _override_placement(dataset: Dataset, placement: Placement) -> None:
    """Set a placement, and remember the dataset's own for later calls."""
    if placement != dataset.placement:
        dataset._placement_override = own_placement(dataset), placement
        dataset.set_placement(placement)


def equal_plan(
    dataset: Dataset, make_plan: Callable[[], BatchSetGenerator], *, splits: bool
) -> tuple[BatchSetGenerator, bool]:
    """Return a plan that gives each rank the same number of batches, by splitting some (`splits`) or dropping some.

    Also returns whether all ranks have this same plan, and so must take turns at its batches.
    """
    own = dataset.placement
    if dataset.shards_itself:
        plan, counts, rows = _plan_all_shards(dataset, make_plan)
        if not splits or min(rows) >= max(counts):
            return _set_batch_count(plan, dataset, own, max(counts) if splits else min(counts), max(counts)), False
        # Some rank has too few rows to keep up, so each one opens all files of the epoch.
        _override_placement(dataset, replace(own, rank=0, num_ranks=1))
    plan = make_plan()
    planned, total_rows = _count_batches_and_rows(plan)
    count = planned - planned % own.num_ranks
    if splits and count < planned and count + own.num_ranks <= total_rows:
        count += own.num_ranks
    elif splits and 0 < count < planned:
        logger.warning(
            'dataset "%s": %d of %d batches are left out of epoch %d, so that all ranks take as many steps.',
            *(dataset.name, planned - count, planned, dataset.epoch),
        )
    return _set_batch_count(plan, dataset, own, count, planned), True


def _plan_all_shards(
    dataset: Dataset, make_plan: Callable[[], BatchSetGenerator]
) -> tuple[BatchSetGenerator, Sequence[int], Sequence[int]]:
    """Return this rank's plan, and every rank's number of batches and rows. Ranks cannot communicate here."""
    own, sizes = dataset.placement, []
    if own.seed_offset:
        raise OptionError("equal_ranks", "cannot apply where ranks have their own files and seeds. Set it to False.")
    for rank in [*(other for other in range(own.num_ranks) if other != own.rank), own.rank]:
        _override_placement(dataset, replace(own, rank=rank))
        plan = make_plan()  # this rank's comes last, so that the dataset stays in its epoch
        sizes.append(_count_batches_and_rows(plan))
    counts, rows = zip(*sizes, strict=True)
    return plan, counts, rows


def _set_batch_count(
    plan: BatchSetGenerator, dataset: Dataset, own: Placement, count: int, planned: int
) -> BatchSetGenerator:
    """Bring the plan to `count` batches. Raises a `DataError` if that leaves none of the `planned` ones."""
    if planned and not count:
        raise DataError(
            f'dataset "{dataset.name}": has too few files or batches in epoch {dataset.epoch} to give each of '
            f"{own.num_ranks} ranks a step. Use fewer ranks, or a lower partition_epoch."
        )
    drops_last = dataset.epoch == 1 or _is_shuffled(dataset)
    plan.resize(BatchCount(count, seed=None if drops_last else dataset.epoch))
    return plan


def _count_batches_and_rows(plan: BatchSetGenerator) -> tuple[int, int]:
    rows = [len(batch.segments) for batch in plan]
    return len(rows), sum(rows)


def _is_shuffled(dataset: Dataset) -> bool:
    """Return whether each epoch ends with other sequences, so that dropping the last batches is unbiased."""
    options = dataset.options
    return options.seq_ordering == "random" and options.fixed_random_seed is None and not dataset.nested()
