"""The epochs of a training run: train, save, score, and go on after a restart."""

import contextlib
import functools
import gc
import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.choosing import training_start
from tfengine.checkpoints.cleanup import Cleanup, remove_step_checkpoints
from tfengine.checkpoints.files import write_checkpoint
from tfengine.checkpoints.names import Start, checkpoint_of, saved_epochs
from tfengine.checkpoints.state import RankState, TrainingState, read_state
from tfengine.checkpoints.writer import BackgroundWriter
from tfengine.config.fingerprint import changes, training_setup
from tfengine.config.stages import Stage
from tfengine.distributed import DistributedContext
from tfengine.errors import Stopped
from tfengine.locks import locked
from tfengine.training.job import Job
from tfengine.training.learner import Learner
from tfengine.training.logbook import Logbook
from tfengine.training.model import Model
from tfengine.training.monitor import Monitor
from tfengine.training.passes import Pass
from tfengine.training.pauses import Pauses
from tfengine.training.resuming import rank_states, restore
from tfengine.training.setup import make_plan
from tfengine.training.stepping import Epoch

log = logging.getLogger(__name__)


def train(job: Job) -> dict[str, Any]:
    """The task "train". Returns the scores of each epoch, those of earlier runs too."""
    with _holding_model(job) as start:
        writer = BackgroundWriter()
        trainer = Trainer(job, Learner(job, job.stages.enter(start.network_epoch)), writer)
        complete = False
        try:
            with job.stop.deferred(), _writing(writer, job.context):
                trainer.run(start)
            complete = True
        finally:
            trainer.learner.model.close(complete=complete)
            trainer.learner.job.datasets.close()
    return {"epochs": trainer.epochs()}


def initialize_model(job: Job) -> None:
    """The task "initialize_model": write the parameters that training would start from."""
    with _holding_model(job) as start:
        context, settings = job.context, job.stages.enter(start.network_epoch).settings
        is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
        plan = make_plan(replace(job, settings=settings), None if is_described else job.datasets.for_training())
        prefix = settings.checkpoints.model or "model"
        with Model(plan, settings.run, context) as model:
            model.start_from(settings, start)
            context.from_rank_0(lambda: write_checkpoint(prefix, model.parameters(), model.global_step))
    log.info(f"saved {prefix}")


@contextlib.contextmanager
def _holding_model(job: Job) -> Iterator[Start]:
    settings = job.settings.checkpoints
    with locked(settings.model, "model") if settings.model and not job.context.rank else contextlib.nullcontext():
        yield job.context.from_rank_0(lambda: training_start(settings, verify=True))


@contextlib.contextmanager
def _writing(writer: BackgroundWriter, context: DistributedContext) -> Iterator[None]:
    """No rank reports that it is done, or has stopped with nothing lost, before rank 0's files are on the disk."""
    with writer:
        try:
            yield
        except Stopped:
            context.from_rank_0(writer.wait)
            raise
        context.from_rank_0(writer.wait)


class Trainer:
    def __init__(self, job: Job, learner: Learner, writer: BackgroundWriter) -> None:
        """`learner` has the network of the checkpoint to start from."""
        self.learner, self._stages, self._context, self._stop = learner, job.stages, job.context, job.stop
        self._settings, self._prefix = job.settings.checkpoints, job.settings.checkpoints.model
        self._cleanup = Cleanup.from_settings(self._settings)
        self._writer, self._logbook = writer, Logbook(job.settings, job.context, writer)
        self._pauses = Pauses(self._settings, job.stop, 0)
        self._monitor = Monitor(job.settings, job.context.rank, writer)

    def run(self, start: Start) -> None:
        last_epoch = self._settings.num_epochs
        if not self._prefix:
            log.warning('key "model" is not set, so no checkpoint will be saved.')
        resumed = self._resume(start)
        if last_epoch and start.epoch >= last_epoch:
            log.info(f"epoch {start.epoch} is finished, and num_epochs is {last_epoch}. Raise it to train on.")
            return
        if not start.is_within_epoch and (reason := self._logbook.reason_to_stop(start.epoch)):
            log.info(f"{reason} Raise early_stopping_patience to train on.")
            return
        self._warn_of_later_epochs(start)
        self._logbook.forget_epochs_after(start)
        for epoch in range(start.epoch + 1, last_epoch + 1) if last_epoch else itertools.count(start.epoch + 1):
            if epoch > start.network_epoch:
                self._enter(self._stages.enter(epoch), epoch)
            self._train_epoch(epoch, resumed if epoch == start.epoch + 1 else [])
            with self.learner.stepper.updater.average.in_place():
                reason = self._finish_epoch(epoch)
            if epoch == start.epoch + 1:
                self._logbook.check_measure(epoch)
            if reason:
                log.info(reason)
                return

    def _finish_epoch(self, epoch: int) -> str | None:
        """Save and score it. Returns the reason to stop early, if there is one."""
        settings = self._settings
        saves = bool(self._prefix) and (epoch % settings.save_interval == 0 or epoch == settings.num_epochs)
        if saves:
            self._save(epoch)
        self._score_epoch(epoch, is_saved=saves)
        reason = self._logbook.reason_to_stop(epoch)
        is_needed = reason or (settings.early_stopping_patience and self._logbook.best_epoch() == epoch)
        if is_needed and self._prefix and not saves:
            self._save(epoch)
            self._clean_up(epoch)
        return reason

    def epochs(self) -> list[dict[str, float]]:
        records = sorted(self._logbook.without_times().items())
        return [{"epoch": epoch, "learning_rate": record.learning_rate, **record.scores} for epoch, record in records]

    def _enter(self, stage: Stage, epoch: int) -> None:
        if stage.has_network_of(self.learner.stage):
            self.learner.stage = stage
        else:
            log.info(f"epoch {epoch} has another network")
            self.learner = self.learner.successor(stage)
            gc.collect()  # a graph is full of cycles, and far larger than Python knows

    def _resume(self, start: Start) -> list[RankState]:
        """Returns where the ranks were, if the checkpoint is from within an epoch."""
        prefix, model = None if start.begins_training else start.prefix, self.learner.model
        state = self._context.from_rank_0(lambda: read_state(prefix)) if prefix else None
        if state and state.setup and (changed := changes(state.setup, self._setup())):
            log.warning("\n  ".join([f"the setup has changed since {prefix} was saved:", *changed]))
        model.start_from(self.learner.job.settings, start)
        if state:
            restore(self.learner.stepper, state)
        else:
            self.learner.stepper.updater.restore()
            if prefix:
                log.warning(f"{prefix} has no optimizer state beside it, so the optimizer starts afresh.")
        self._pauses.note_save(model.global_step)
        self._monitor.go_back_to(start, model.global_step, keep_old=self._logbook.has_other_run(start))
        is_own = self._prefix and start == self._checkpoint(start.network_epoch, start.steps)
        if is_own and state:
            self._logbook.complete_from(state.history)
        if start.is_within_epoch:
            log.info(f"epoch {start.network_epoch} goes on after step {start.steps}")
        elif is_own and start.epoch in self._logbook.history:
            with self.learner.stepper.updater.average.in_place():
                self._score_epoch(start.epoch, is_saved=True)  # in case the run stopped between saving and scoring
        return state.ranks if state and start.is_within_epoch else []

    def _setup(self) -> dict[str, str]:
        return training_setup(self.learner.stage.settings) | {"ranks": str(self._context.num_ranks)}

    def _checkpoint(self, epoch: int, steps: int | None = None) -> Start:
        return checkpoint_of(self._prefix or "", epoch, steps, is_pretraining=self.learner.stage.is_pretraining)

    def _warn_of_later_epochs(self, start: Start) -> None:
        if self._context.rank == 0 and (later := [n for n in saved_epochs(self._prefix) if n > start.epoch]):
            log.warning(
                f"{self._prefix} has later checkpoints, up to epoch {later[-1]}. They are overwritten as "
                'their epochs come. Remove the rest before you resume, or choose another "model".'
            )

    def _train_epoch(self, epoch: int, resumed: list[RankState]) -> None:
        rate, recorded = self._logbook.rates(epoch, self.learner.stage)
        settings = self.learner.stage.settings
        schedule, epochs = settings.rates.schedule(), self._settings.num_epochs or math.inf
        plan = Epoch(
            number=epoch,
            rate=lambda update, done: rate * schedule.factor(update, (epoch - 1 + done) / epochs),
            pauses=self._pauses,
            save=functools.partial(self._save_step, epoch),
            monitor=self._monitor,
        )
        self._monitor.begin_epoch(epoch)
        try:
            result = self.learner.train(plan, resumed)
        except Stopped as stop:
            raise Stopped(str(stop) + ("" if self._prefix else ', with nothing saved as "model" is not set')) from None
        norm = f", gradient norm {result.gradient_norm:.4g}" * settings.run.log_grad_norm
        log.info(f"epoch {epoch} train: {result.summary('train')}{norm}, learning rate {result.rate:.3g}")
        self._monitor.end_epoch(result, self.learner.model.global_step)
        self._logbook.add_epoch(epoch, recorded, result)

    def _score_epoch(self, epoch: int, *, is_saved: bool) -> None:
        """Compute the scores that the epoch lacks, then clean up."""
        scores, learner = self._logbook.history[epoch].scores, self.learner
        lacking = [
            name
            for name in learner.eval_datasets
            if not any(key.startswith((f"{name}_score", f"{name}_error")) for key in scores)
        ]
        if lacking:
            stop = self._stop if is_saved else None
            for name in lacking:
                found = learner.evaluator.score(name, learner.eval_datasets[name], epoch, stop).named(name)
                self._monitor.note_scores(name, found, epoch, learner.model.global_step)
                scores.update(found)
            self._monitor.sync()
            if is_saved and learner.evaluator.changes_parameters:
                self._save(epoch)
            self._logbook.write()
        if is_saved:
            self._clean_up(epoch)

    def _clean_up(self, epoch: int) -> None:
        assert self._prefix
        if self._context.rank:
            return
        self._writer.submit(functools.partial(remove_step_checkpoints, self._prefix, self._checkpoint(epoch)))
        if self._cleanup:
            self._writer.submit(functools.partial(self._cleanup.run, self._settings, epoch, self._logbook.snapshot()))

    def _save_step(self, epoch: int, run: Pass) -> None:
        """Unless the newest checkpoint has just these parameters."""
        if self._prefix and self._context.count(self._pauses.saved_step != self.learner.model.global_step):
            self._save(epoch, run)
        self._pauses.note_save(self.learner.model.global_step)

    def _save(self, epoch: int, run: Pass | None = None) -> None:
        """Rank 0 copies the values, and the writer does the rest while all ranks train on."""
        with self._context.rank_0_excused():
            self._writer.wait()  # so that at most one copy waits in memory
        model, updater = self.learner.model, self.learner.stepper.updater
        ranks = rank_states(self.learner.stepper, run)
        self._pauses.note_save(model.global_step)
        if self._context.rank:
            return
        checkpoint = self._checkpoint(epoch, max(rank.facts["result"]["steps"] for rank in ranks) if run else None)
        with self._context.rank_0_excused(), updater.average.in_place() as trained:
            parameters, step, history = model.parameters(), model.global_step, self._logbook.without_times()
            state = TrainingState(updater.updates, updater.slots(), history, self._setup(), ranks, trained)

        def write() -> None:
            write_checkpoint(str(checkpoint.prefix), parameters, step, state)
            if checkpoint.is_within_epoch and self._prefix:
                remove_step_checkpoints(self._prefix, checkpoint)
            log.log(logging.INFO if checkpoint.is_within_epoch else logging.DEBUG, f"saved {checkpoint.prefix}")

        self._monitor.sync()
        self._writer.submit(write)
