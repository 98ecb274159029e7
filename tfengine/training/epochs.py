"""EpochRunner: one network of a training run, with what trains and scores it."""

import functools
import logging
from collections.abc import Callable
from dataclasses import fields, replace

from tfengine.checkpoints.training_state import RankState
from tfengine.checkpoints.weights.in_memory import WeightsInMemory
from tfengine.config.keys.settings import DataSettings
from tfengine.config.stages import Stage, are_alike
from tfengine.data import Dataset, FeedDictDataProvider
from tfengine.data.feeding.takeover import Takeover, common_position, is_taken_over
from tfengine.errors import DataError
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.feeding import make_provider, training_limits
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.runtime.network_setup import make_plan, open_training_set
from tfengine.runtime.passes import Pass, PassResult
from tfengine.runtime.weights.carry_over import carry_over
from tfengine.training.evaluation import Evaluator
from tfengine.training.resuming import resume_pass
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
    """Close it when done. Its model has no values yet."""

    def __init__(self, job: Job, stage: Stage, before: "EpochRunner | None" = None) -> None:
        settings, datasets = stage.settings, job.datasets
        self._optimizer = choose_optimizer(settings.update, settings.network.behavior_version)
        if not _make_the_same_datasets(settings.data, job.settings.data):
            datasets, before = Datasets(settings, job.context.placement, datasets.labels), None
            job.datasets.close()
        self.job, self.stage = replace(job, settings=settings, datasets=datasets), stage
        self.dataset: Dataset = before.dataset if before else open_training_set(self.job)
        with job.context.rank_0_excused():
            self.eval_datasets: dict[str, Dataset] = before.eval_datasets if before else datasets.for_evaluation()
        self.model = Model(make_plan(self.job, self.dataset), settings.run, job.context)

    @functools.cached_property
    def stepper(self) -> Stepper:
        return make_stepper(self.model, self._optimizer, self.job.settings.update)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.model, self.job.settings)

    def with_next_network(self, stage: Stage) -> "EpochRunner":
        """For another network, which takes over these parameters. Its optimizer starts afresh, as in RETURNN."""
        weights = WeightsInMemory("the previous network", self.model.parameters(), self.model.global_step)
        self.model.close()
        learner = EpochRunner(self.job, stage, self)
        learner.model.set_values(lambda: carry_over(weights, self.model.plan, learner.model.plan, stage))
        learner.stepper.updater.restore()
        return learner

    def train(self, epoch: EpochContext, resumed: list[RankState]) -> PassResult:
        """`resumed` are the states of the ranks that began this epoch, if any did."""
        context = self.job.context
        if context.rank == 0:
            self.job.datasets.store_labels()
        title, open_share = f"epoch {epoch.number} train", functools.partial(self._open_share, epoch.number)
        positions = [state.facts["position"] for state in resumed]
        common = common_position(positions) if resumed and self._is_sliced else None
        if common:  # so that the ranks plan the same batches, even if the batching has changed
            resumed = [replace(state, facts=state.facts | {"position": common}) for state in resumed]
        is_split = self._is_sliced or self.dataset.shards_itself
        if resumed and is_split and not common and (len(resumed) != context.num_ranks or is_taken_over(positions)):
            if data_pass := self._take_over(title, open_share, resumed):
                return self._run(data_pass, epoch)
            resumed = []
        provider = open_share(context.rank, context.num_ranks)
        data_pass = Pass(title, provider, self.stepper.emitted, self.model)
        if resumed:
            resume_pass(data_pass, provider, resumed, self.stepper)
        return self._run(data_pass, epoch)

    def _run(self, data_pass: Pass, epoch: EpochContext) -> PassResult:
        with data_pass:
            self.stepper.run_epoch(data_pass, epoch)
        if data_pass.result.scores.is_nothing_scored():
            raise DataError(
                f"{data_pass.title}: every sequence has too few frames for its labels, so nothing was learnt. "
                "Lower the network's strides or pooling, or use larger units as labels."
            )
        return data_pass.result

    @property
    def _is_sliced(self) -> bool:
        return self.job.context.options.dataset_distribution == "shard" and not self.dataset.shards_itself

    def _open_share(self, epoch: int, rank: int, num_ranks: int) -> FeedDictDataProvider:
        """The batches of that rank, which need not be this one."""
        data = self.job.settings.data
        if (placement := self.job.context.placement_of(rank, num_ranks)) != self.dataset.placement:
            self.dataset.set_placement(placement)
        part = slice(rank, None, num_ranks) if self._is_sliced else None
        return make_provider(self.dataset, epoch, self.model.plan, data, training_limits(data), part)

    def _take_over(
        self, title: str, open_share: Callable[[int, int], FeedDictDataProvider], resumed: list[RankState]
    ) -> Pass | None:
        """None if the data has changed, so that the epoch has to start over."""
        context, problem = self.job.context, None
        try:
            rest = Takeover(open_share, [state.facts["position"] for state in resumed], context.rank, context.num_ranks)
        except DataError as error:
            problem = str(error)
        if problem := next(filter(None, context.gather(problem)), None):
            log.warning(f"{problem} So {title} starts over, from the saved parameters.")
            return None
        data_pass, results = (
            Pass(title, rest, self.stepper.emitted, self.model),
            [state.facts["result"] for state in resumed],
        )
        for result in results[context.rank :: context.num_ranks]:
            data_pass.result.add_state(result)
        data_pass.result.steps, data_pass.result.skipped_steps = (
            max(r[key] for r in results) for key in ("steps", "skipped_steps")
        )
        data_pass.result.done = min(result.get("done", 0.0) for result in results)
        return data_pass


def _make_the_same_datasets(one: DataSettings, other: DataSettings) -> bool:
    names = [field.name for field in fields(DataSettings) if field.name not in _BATCHING]
    return all(are_alike(getattr(one, name), getattr(other, name)) for name in names)
