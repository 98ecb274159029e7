"""The epochs of a training run: train, save, score, and go on after a restart."""

import functools
import itertools
import logging
from collections.abc import Mapping

from tfengine.config.settings import Settings
from tfengine.data import Dataset
from tfengine.errors import suggest
from tfengine.training.checkpoint_files import check_writable, read_state, write_checkpoint
from tfengine.training.checkpoints import Cleanup, Start, epoch_prefix, saved_epochs, training_start
from tfengine.training.evaluation import Evaluator
from tfengine.training.feeding import make_provider, training_limits
from tfengine.training.job import Job
from tfengine.training.learning_rates import measure, rate_for_epoch, requested_measures
from tfengine.training.model import Model
from tfengine.training.optimizers import Optimizer, choose_optimizer
from tfengine.training.passes import Pass
from tfengine.training.rate_file import EpochRecord, read_history, write_history
from tfengine.training.setup import make_plan
from tfengine.training.stepping import make_stepper

log = logging.getLogger(__name__)


def train(job: Job) -> None:
    """The task "train"."""
    settings, context = job.settings, job.context
    optimizer = choose_optimizer(settings.update, settings.network.behavior_version)
    with context.rank_0_excused():
        dataset, eval_datasets = job.datasets.for_training(), job.datasets.for_evaluation()
    plan = make_plan(job, dataset)
    start = context.from_rank_0(lambda: training_start(settings.checkpoints))
    with Model(plan, settings.run, context) as model:
        model.start_from(start.prefix)
        Trainer(model, optimizer, dataset, eval_datasets, settings).run(start)


def initialize_model(job: Job) -> None:
    """The task "initialize_model": write the parameters that training would start from."""
    settings, context = job.settings, job.context
    is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
    plan = make_plan(job, None if is_described else job.datasets.for_training())
    prefix = settings.checkpoints.model or "model"
    with Model(plan, settings.run, context) as model:
        model.start_from(context.from_rank_0(lambda: training_start(settings.checkpoints)).prefix)
        context.from_rank_0(lambda: write_checkpoint(prefix, model.parameters(), model.global_step))
    log.info(f"saved {prefix}")


class Trainer:
    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        dataset: Dataset,
        eval_datasets: Mapping[str, Dataset],
        settings: Settings,
    ) -> None:
        self._model, self._dataset, self._eval_datasets, self._settings = model, dataset, eval_datasets, settings
        self._prefix, self._cleanup = settings.checkpoints.model, Cleanup.from_settings(settings.checkpoints)
        # Without a file of scores, a restart would forget what Newbob has seen.
        self._history_path = settings.rates.learning_rate_file or (self._prefix and f"{self._prefix}.learning_rates")
        self._context, path = model.context, self._history_path
        self._history = self._context.from_rank_0(lambda: read_history(path)) if path else {}
        self._stepper = make_stepper(model, optimizer, settings.update)
        self._evaluator = Evaluator(model, settings) if eval_datasets else None

    def run(self, start: Start) -> None:
        last_epoch = self._settings.checkpoints.num_epochs
        if not self._prefix:
            log.warning('key "model" is not set, so no checkpoint will be saved.')
        self._resume(start)
        if last_epoch and start.epoch >= last_epoch:
            log.info(f"epoch {start.epoch} is finished, and num_epochs is {last_epoch}. Raise it to train on.")
            return
        self._context.from_rank_0(lambda: self._prepare_folder(start))
        self._forget_epochs_after(start)
        for epoch in range(start.epoch + 1, last_epoch + 1) if last_epoch else itertools.count(start.epoch + 1):
            self._train_epoch(epoch)
            saves = epoch % self._settings.checkpoints.save_interval == 0 or epoch == last_epoch
            if saves:
                self._save(epoch)
            self._score_epoch(epoch, is_saved=saves)
            if epoch == start.epoch + 1:
                self._check_measure(epoch)

    def _resume(self, start: Start) -> None:
        prefix = start.prefix if start.epoch else None
        state = self._context.from_rank_0(lambda: read_state(prefix)) if prefix else None
        if start.epoch and not state:
            log.warning(f"{start.prefix} has no optimizer state beside it, so the optimizer starts afresh.")
        self._stepper.updater.restore(state)
        if self._prefix and start.prefix == epoch_prefix(self._prefix, start.epoch) and start.epoch in self._history:
            self._score_epoch(start.epoch, is_saved=True)  # in case the run stopped between saving and scoring

    def _prepare_folder(self, start: Start) -> None:
        """Say now, rather than after an epoch, what is wrong with the place for checkpoints."""
        if self._prefix:
            check_writable(epoch_prefix(self._prefix, start.epoch + 1))
        if later := [epoch for epoch in saved_epochs(self._prefix) if epoch > start.epoch]:
            log.warning(
                f"{self._prefix} has checkpoints up to epoch {later[-1]} from another run. They are overwritten as "
                'their epochs come. Remove the rest before you resume, or choose another "model".'
            )

    def _forget_epochs_after(self, start: Start) -> None:
        """Scores that are newer than the checkpoint belong to other parameters."""
        stale = [epoch for epoch, record in self._history.items() if epoch > start.epoch and record.scores]
        # A run that stopped between two saves leaves a few. More are another run's, and worth keeping.
        if len(stale) > self._settings.checkpoints.save_interval or (stale and not start.epoch):
            self._context.from_rank_0(lambda: write_history(f"{self._history_path}.old", self._history))
            log.warning(f"{self._history_path} has scores of later epochs. It is kept as {self._history_path}.old.")
        self._history = {epoch: record for epoch, record in self._history.items() if epoch not in stale}

    def _train_epoch(self, epoch: int) -> None:
        settings, context, title = self._settings, self._context, f"epoch {epoch} train"
        rate = rate_for_epoch(epoch, self._history, settings.rates)
        if epoch in self._history and self._history[epoch].learning_rate != rate:
            rate = self._history[epoch].learning_rate
            log.warning(f"{self._history_path} sets the learning rate of epoch {epoch} to {rate:g}, over the config's.")
        is_sliced = context.options.dataset_distribution == "shard" and not self._dataset.shards_itself
        limits, part = training_limits(settings.data), context.own_batches if is_sliced else None
        provider = make_provider(self._dataset, epoch, self._model.plan, settings.data, limits, part)
        with Pass(title, provider, self._stepper.emitted, settings.run, context) as run:
            self._stepper.run_epoch(run, epoch=epoch, rate=rate)
        result = run.result
        log.info(f"{title}: {result.summary('train')}, learning rate {rate:.3g}")
        meta = {"epoch_num_train_steps": result.steps, "epoch_train_time_secs": round(result.seconds)}
        self._history[epoch] = EpochRecord(rate, result.scores.named("train"), meta)
        self._write_history()

    def _score_epoch(self, epoch: int, *, is_saved: bool) -> None:
        """Compute the scores that the epoch lacks, then clean up."""
        scores = self._history[epoch].scores
        lacking = [
            name
            for name in self._eval_datasets
            if not any(key.startswith((f"{name}_score", f"{name}_error")) for key in scores)
        ]
        if self._evaluator and lacking:
            for name in lacking:
                scores.update(self._evaluator.score(name, self._eval_datasets[name], epoch).named(name))
            if is_saved and self._evaluator.changes_parameters:
                self._save(epoch)
            self._write_history()
        if self._cleanup and self._prefix:
            table = {number: record.scores for number, record in self._history.items()}
            self._context.from_rank_0(functools.partial(self._cleanup.run, self._prefix, epoch, table))

    def _check_measure(self, epoch: int) -> None:
        scores, requested = self._history[epoch].scores, requested_measures(self._settings.rates)
        if requested and (used := measure(scores, self._settings.rates)) not in requested:
            log.warning(
                f'key "learning_rate_control_error_measure": there is no score "{requested[0]}", so "{used}" is used. '
                + suggest(requested[0], scores)
            )

    def _save(self, epoch: int) -> None:
        if self._prefix:
            model, prefix, updater = self._model, epoch_prefix(self._prefix, epoch), self._stepper.updater
            self._context.from_rank_0(
                lambda: write_checkpoint(prefix, model.parameters(), model.global_step, updater.state())
            )
            log.debug(f"saved {prefix}")

    def _write_history(self) -> None:
        if self._history_path:
            self._context.from_rank_0(functools.partial(write_history, self._history_path, self._history))
