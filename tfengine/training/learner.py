"""Learner: one network of a training run, with what trains and scores it."""

import functools
from dataclasses import fields, replace

from tfengine.checkpoints.state import RankState
from tfengine.config.settings import DataSettings
from tfengine.config.stages import Stage, are_alike
from tfengine.data import Dataset
from tfengine.errors import DataError
from tfengine.training.datasets import Datasets
from tfengine.training.evaluation import Evaluator
from tfengine.training.feeding import make_provider, training_limits
from tfengine.training.job import Job
from tfengine.training.model import Model
from tfengine.training.optimizers import choose_optimizer
from tfengine.training.passes import Pass, PassResult
from tfengine.training.resuming import resume_pass
from tfengine.training.setup import make_plan
from tfengine.training.start_values import carried_over
from tfengine.training.stepping import Epoch, Stepper, make_stepper

_BATCHING = (
    "batch_size",
    "max_seqs",
    "max_seq_length",
    "min_seq_length",
    "max_pad_size",
    "seq_drop",
    "shuffle_batches",
)


class Learner:
    """Close it when done. Its model has no values yet."""

    def __init__(self, job: Job, stage: Stage, before: "Learner | None" = None) -> None:
        settings, datasets = stage.settings, job.datasets
        self._optimizer = choose_optimizer(settings.update, settings.network.behavior_version)
        if not _make_the_same_datasets(settings.data, job.settings.data):
            datasets, before = Datasets(settings, job.context.placement, datasets.labels), None
            job.datasets.close()
        self.job, self.stage = replace(job, settings=settings, datasets=datasets), stage
        with job.context.rank_0_excused():
            self.dataset: Dataset = before.dataset if before else datasets.for_training()
            self.eval_datasets: dict[str, Dataset] = before.eval_datasets if before else datasets.for_evaluation()
        self.model = Model(make_plan(self.job, self.dataset), settings.run, job.context)

    @functools.cached_property
    def stepper(self) -> Stepper:
        return make_stepper(self.model, self._optimizer, self.job.settings.update)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.model, self.job.settings)

    def successor(self, stage: Stage) -> "Learner":
        """For another network, which takes over these parameters. Its optimizer starts afresh, as in RETURNN."""
        values, step = self.model.parameters(), self.model.global_step
        self.model.close()
        learner = Learner(self.job, stage, self)
        learner.model.set_values(lambda: (carried_over(values, self.model.plan, learner.model.plan, stage), step))
        learner.stepper.updater.restore()
        return learner

    def train(self, epoch: Epoch, resumed: list[RankState]) -> PassResult:
        """`resumed` are the states of the ranks that began this epoch, if any did."""
        settings, context = self.job.settings, self.job.context
        if settings.checkpoints.model and context.rank == 0:
            self.job.datasets.labels.store(settings.checkpoints.model)
        is_sliced = context.options.dataset_distribution == "shard" and not self.dataset.shards_itself
        limits, part = training_limits(settings.data), context.own_batches if is_sliced else None
        provider = make_provider(self.dataset, epoch.number, self.model.plan, settings.data, limits, part)
        run = Pass(f"epoch {epoch.number} train", provider, self.stepper.emitted, self.model)
        if resumed:
            resume_pass(run, provider, resumed, self.stepper)
        with run:
            self.stepper.run_epoch(run, epoch)
        if run.result.scores.is_nothing_scored():
            raise DataError(
                f"{run.title}: every sequence has too few frames for its labels, so nothing was learnt. "
                "Lower the network's strides or pooling, or use larger units as labels."
            )
        return run.result


def _make_the_same_datasets(one: DataSettings, other: DataSettings) -> bool:
    names = [field.name for field in fields(DataSettings) if field.name not in _BATCHING]
    return all(are_alike(getattr(one, name), getattr(other, name)) for name in names)
