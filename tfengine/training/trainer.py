"""The epochs of a training run: train, save, score, and go on after a restart."""

import functools
import itertools
import logging
from dataclasses import replace

from tfengine.config.stages import Stage
from tfengine.errors import suggest
from tfengine.training.checkpoint_files import check_writable, read_state, write_checkpoint
from tfengine.training.checkpoints import Cleanup, Start, epoch_prefix, saved_epochs, training_start
from tfengine.training.job import Job
from tfengine.training.learner import Learner
from tfengine.training.learning_rates import measure, rates_in_stage, requested_measures
from tfengine.training.model import Model
from tfengine.training.rate_file import EpochRecord, read_history, write_history
from tfengine.training.setup import make_plan

log = logging.getLogger(__name__)


def train(job: Job) -> None:
    """The task "train"."""
    start = job.context.from_rank_0(lambda: training_start(job.settings.checkpoints))
    trainer = Trainer(job, Learner(job, job.stages.enter(max(start.epoch, 1))))
    complete = False
    try:
        trainer.run(start)
        complete = True
    finally:
        trainer.learner.model.close(complete=complete)
        trainer.learner.job.datasets.close()


def initialize_model(job: Job) -> None:
    """The task "initialize_model": write the parameters that training would start from."""
    context = job.context
    start = context.from_rank_0(lambda: training_start(job.settings.checkpoints))
    settings = job.stages.enter(max(start.epoch, 1)).settings
    is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
    plan = make_plan(replace(job, settings=settings), None if is_described else job.datasets.for_training())
    prefix = settings.checkpoints.model or "model"
    with Model(plan, settings.run, context) as model:
        model.start_from(settings, start)
        context.from_rank_0(lambda: write_checkpoint(prefix, model.parameters(), model.global_step))
    log.info(f"saved {prefix}")


class Trainer:
    def __init__(self, job: Job, learner: Learner) -> None:
        """`learner` has the network of the checkpoint to start from."""
        self.learner, self._stages, self._context, settings = learner, job.stages, job.context, job.settings
        self._settings, self._prefix = settings, settings.checkpoints.model
        self._cleanup = Cleanup.from_settings(settings.checkpoints)
        # Without a file of scores, a restart would forget what Newbob has seen.
        self._history_path = settings.rates.learning_rate_file or (self._prefix and f"{self._prefix}.learning_rates")
        path = self._history_path
        self._history = self._context.from_rank_0(lambda: read_history(path)) if path else {}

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
            if epoch > 1:
                self._enter(self._stages.enter(epoch), epoch)
            self._train_epoch(epoch)
            saves = epoch % self._settings.checkpoints.save_interval == 0 or epoch == last_epoch
            if saves:
                self._save(epoch)
            self._score_epoch(epoch, is_saved=saves)
            if epoch == start.epoch + 1:
                self._check_measure(epoch)

    def _enter(self, stage: Stage, epoch: int) -> None:
        if stage.has_network_of(self.learner.stage):
            self.learner.stage = stage
        else:
            log.info(f"epoch {epoch} has another network")
            self.learner = self.learner.successor(stage)

    def _resume(self, start: Start) -> None:
        self.learner.model.start_from(self.learner.job.settings, start)
        prefix = start.prefix if start.epoch else None
        state = self._context.from_rank_0(lambda: read_state(prefix)) if prefix else None
        if start.epoch and not state:
            log.warning(f"{start.prefix} has no optimizer state beside it, so the optimizer starts afresh.")
        self.learner.stepper.updater.restore(state)
        if self._prefix and start.prefix == self._prefix_of(start.epoch) and start.epoch in self._history:
            self._score_epoch(start.epoch, is_saved=True)  # in case the run stopped between saving and scoring

    def _prefix_of(self, epoch: int) -> str:
        return epoch_prefix(self._prefix or "", epoch, is_pretraining=self.learner.stage.is_pretraining)

    def _prepare_folder(self, start: Start) -> None:
        """Say now, rather than after an epoch, what is wrong with the place for checkpoints."""
        if self._prefix:
            check_writable(self._prefix_of(start.epoch + 1))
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
        rate, recorded = rates_in_stage(epoch, self._history, self.learner.stage)
        if epoch in self._history and self._history[epoch].learning_rate != recorded:
            rate = recorded = self._history[epoch].learning_rate
            log.warning(f"{self._history_path} sets the learning rate of epoch {epoch} to {rate:g}, over the config's.")
        if rate != recorded:
            log.warning(
                f"epoch {epoch} has the learning rate {rate:g} of pretraining, but is recorded with {recorded:g}, as "
                "in RETURNN. Set use_learning_rate_control_always = True to train with the second."
            )
        result = self.learner.train(epoch, rate)
        log.info(f"epoch {epoch} train: {result.summary('train')}, learning rate {rate:.3g}")
        meta = {"epoch_num_train_steps": result.steps, "epoch_train_time_secs": round(result.seconds)}
        self._history[epoch] = EpochRecord(recorded, result.scores.named("train"), meta)
        self._write_history()

    def _score_epoch(self, epoch: int, *, is_saved: bool) -> None:
        """Compute the scores that the epoch lacks, then clean up."""
        scores, learner = self._history[epoch].scores, self.learner
        lacking = [
            name
            for name in learner.eval_datasets
            if not any(key.startswith((f"{name}_score", f"{name}_error")) for key in scores)
        ]
        if lacking:
            for name in lacking:
                scores.update(learner.evaluator.score(name, learner.eval_datasets[name], epoch).named(name))
            if is_saved and learner.evaluator.changes_parameters:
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
            model, prefix, updater = self.learner.model, self._prefix_of(epoch), self.learner.stepper.updater
            self._context.from_rank_0(
                lambda: write_checkpoint(prefix, model.parameters(), model.global_step, updater.state())
            )
            log.debug(f"saved {prefix}")

    def _write_history(self) -> None:
        if self._history_path:
            self._context.from_rank_0(functools.partial(write_history, self._history_path, self._history))
