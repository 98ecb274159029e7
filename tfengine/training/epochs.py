"""Train one network for an epoch: open this rank's batches, restore its position, and run the steps."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import fields, replace

from tfengine.checkpoints.training_state import RankState
from tfengine.checkpoints.weights.in_memory import WeightsInMemory
from tfengine.config.keys.settings import DataSettings
from tfengine.config.stages import Stage, values_equal
from tfengine.data import Dataset, FeedDictDataProvider
from tfengine.data.feeding.resharding import ReshardedProvider, common_position, is_resharded
from tfengine.errors import DataError
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.feeding import make_provider, training_limits
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.runtime.network_setup import make_plan, open_training_set
from tfengine.runtime.passes import Pass, PassResult
from tfengine.runtime.weights.carry_over import carry_over
from tfengine.training.epoch_measures import EpochMeasures
from tfengine.training.evaluation import Evaluator
from tfengine.training.resuming import restore_position
from tfengine.training.steps import EpochContext, Stepper, make_stepper
from tfengine.training.update.optimizers import choose_optimizer

log = logging.getLogger(__name__)
_BATCHING = (
    "batch_size",
    "max_seqs",
    "max_seq_length",
    "min_seq_length",
    "max_pad_size",
    "seq_drop",
    "shuffle_batches",
)


class EpochRunner:
    """Holds one network of a training: its model, its datasets, and the ops that train and evaluate it.

    The caller gives the model its values, and closes the model and the datasets when done.
    """

    def __init__(self, job: Job, stage: Stage, previous: "EpochRunner | None" = None) -> None:
        """The datasets of the `previous` network are reused, unless `stage` describes other ones."""
        settings, datasets = stage.settings, job.datasets
        self._optimizer = choose_optimizer(settings.update, settings.network.behavior_version)
        reused = previous
        if not _make_the_same_datasets(settings.data, job.settings.data):
            datasets, reused = Datasets(settings, job.context.placement, datasets.labels), None
            job.datasets.close()
        self.job = replace(job, settings=settings, datasets=datasets)
        self.stage = stage
        self.dataset: Dataset = reused.dataset if reused else open_training_set(self.job)
        with job.context.rank_0_without_timeout():
            self.eval_datasets: dict[str, Dataset] = reused.eval_datasets if reused else datasets.for_evaluation()
        plan = make_plan(self.job, self.dataset)
        self.measures = EpochMeasures(self.job, plan)
        self.model = Model(plan, settings.run, job.context, logs_device=previous is None)

    def train(self, epoch: EpochContext, resumed: list[RankState]) -> PassResult:
        """Train for one epoch. `resumed` is where each rank stood if the epoch was interrupted, or else empty."""
        if self.job.context.rank == 0:
            self.job.datasets.store_labels()
        data_pass = self._resume_pass(epoch.number, resumed) if resumed else self._open_pass(epoch.number)
        with data_pass:
            self.stepper.run_epoch(data_pass, epoch)
        if data_pass.result.scores.is_nothing_scored():
            raise DataError(
                f"{data_pass.title}: every sequence has too few frames for its labels, so nothing was learnt. "
                "Lower the network's strides or pooling, or use larger units as labels."
            )
        return data_pass.result

    def _open_pass(self, epoch: int, resumed: Sequence[RankState] = ()) -> Pass:
        """Return a pass over this rank's batches, at their start or at the position in `resumed`."""
        provider = self._open_provider(epoch, self.job.context.rank, self.job.context.num_ranks)
        data_pass = Pass(_title(epoch), provider, self.stepper.emitted, self.model)
        if resumed:
            restore_position(data_pass, provider, resumed, self.stepper)
        return data_pass

    def _open_provider(self, epoch: int, rank: int, num_ranks: int) -> FeedDictDataProvider:
        """Return the provider of the batches that `rank` trains on. That need not be this process's rank."""
        data = self.job.settings.data
        if (placement := self.job.context.placement_of(rank, num_ranks)) != self.dataset.placement:
            self.dataset.set_placement(placement)
        part = slice(rank, None, num_ranks) if self.is_sliced else None
        return make_provider(self.dataset, epoch, self.model.plan, data, training_limits(data), part)

    @property
    def is_sliced(self) -> bool:
        """True if all ranks plan the same batches, and each takes every n-th of them."""
        return self.job.context.options.dataset_distribution == "shard" and not self.dataset.shards_itself

    def _resume_pass(self, epoch: int, resumed: list[RankState]) -> Pass:
        """Return a pass over the batches that the interrupted epoch has left, also with another number of ranks."""
        positions = [state.facts["position"] for state in resumed]
        if self.is_sliced and (common := common_position(positions)):
            # All ranks get one position, so that they plan the same batches even if the batching has changed.
            resumed = [replace(state, facts=state.facts | {"position": common}) for state in resumed]
            return self._open_pass(epoch, resumed)
        is_split = self.is_sliced or self.dataset.shards_itself
        if is_split and (len(resumed) != self.job.context.num_ranks or is_resharded(positions)):
            return self._open_resharded_pass(epoch, resumed) or self._open_pass(epoch)
        return self._open_pass(epoch, resumed)

    def _open_resharded_pass(self, epoch: int, resumed: list[RankState]) -> Pass | None:
        """Share among the current ranks what another set of ranks has left. Return None if the data has changed."""
        context, problem = self.job.context, None
        positions = [state.facts["position"] for state in resumed]
        try:
            rest = ReshardedProvider(
                functools.partial(self._open_provider, epoch), positions, context.rank, context.num_ranks
            )
        except DataError as error:
            problem = str(error)
        if problem := next(filter(None, context.gather(problem)), None):
            log.warning(f"{problem} So {_title(epoch)} starts over, from the saved parameters.")
            return None
        data_pass = Pass(_title(epoch), rest, self.stepper.emitted, self.model)
        results = [state.facts["result"] for state in resumed]
        for result in results[context.rank :: context.num_ranks]:
            data_pass.result.add_state(result)
        data_pass.result.steps = max(result["steps"] for result in results)
        data_pass.result.skipped_steps = max(result["skipped_steps"] for result in results)
        data_pass.result.done = min(result.get("done", 0.0) for result in results)
        return data_pass

    @functools.cached_property
    def stepper(self) -> Stepper:
        """The training ops. They are built on first use."""
        return make_stepper(self.model, self._optimizer, self.job.settings.update)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """The evaluation ops. They are built on first use."""
        return Evaluator(self.model, self.job.settings)

    def with_next_network(self, stage: Stage) -> "EpochRunner":
        """Close this model, and return a runner for the network of `stage` that starts from these parameters.

        Its optimizer state is reset, as in RETURNN.
        """
        weights = WeightsInMemory("the previous network", self.model.parameters(), self.model.global_step)
        self.model.close()
        successor = EpochRunner(self.job, stage, self)
        successor.model.set_values(lambda: carry_over(weights, self.model.plan, successor.model.plan, stage))
        successor.stepper.updater.reset()
        return successor


def _make_the_same_datasets(one: DataSettings, other: DataSettings) -> bool:
    """Return whether two settings differ in nothing but batching."""
    names = [field.name for field in fields(DataSettings) if field.name not in _BATCHING]
    return all(values_equal(getattr(one, name), getattr(other, name)) for name in names)


def _title(epoch: int) -> str:
    return f"epoch {epoch} train"
