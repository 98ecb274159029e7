"""The task "train": resume from a checkpoint, then train, save and evaluate each epoch."""

import contextlib
import functools
import gc
import itertools
import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.checkpoint_files import checkpoint_exists, write_checkpoint
from tfengine.checkpoints.names import Start, checkpoint_of
from tfengine.checkpoints.selection.cleanup import Cleanup, remove_step_checkpoints
from tfengine.checkpoints.selection.start import origin_of_run, training_start
from tfengine.checkpoints.training_state import RankState, TrainingState, read_state
from tfengine.checkpoints.weights.base_note import BaseNote
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.keys.measures import MEASURES
from tfengine.config.stages import Stage
from tfengine.distributed import DistributedContext
from tfengine.errors import CheckpointError, NetworkError, Stopped
from tfengine.locks import hold_lock
from tfengine.network.plan.planning import plan_network
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.runtime.network_setup import make_plan, open_training_set
from tfengine.runtime.passes import Pass
from tfengine.runtime.setup_changes import SetupChanges, training_setup
from tfengine.runtime.weights.base_model import base_to_leave_out
from tfengine.runtime.weights.start_values import trained_variables
from tfengine.training.epoch_history import EpochHistory
from tfengine.training.epochs import EpochRunner
from tfengine.training.metrics_reporter import MetricsReporter
from tfengine.training.pauses import PauseSchedule
from tfengine.training.resuming import gather_rank_states, restore_optimizer
from tfengine.training.score_keys import missing_measures, unknown_measures
from tfengine.training.steps import EpochContext

log = logging.getLogger(__name__)


def train(job: Job) -> dict[str, Any]:
    """Run the task "train". Return the scores of each epoch, including those of earlier runs of this model."""
    with _lock_model(job) as start:
        writer = BackgroundWriter()
        trainer = Trainer(job, EpochRunner(job, job.stages.enter(start.network_epoch)), writer)
        complete = False
        try:
            with job.stop.deferred(), _wait_for_writes(writer, job.context):
                trainer.run(start)
            complete = True
        finally:
            trainer.epoch_runner.model.close(complete=complete)
            trainer.epoch_runner.job.datasets.close()
    return {"epochs": trainer.epochs()}


class Trainer:
    """Runs the epochs of a training, and saves and restores everything that a resumed run needs."""

    def __init__(self, job: Job, epoch_runner: EpochRunner, writer: BackgroundWriter) -> None:
        """`epoch_runner` must have the network of the checkpoint to start from."""
        self.epoch_runner, self._stages, self._context, self._stop = epoch_runner, job.stages, job.context, job.stop
        self._settings, self._prefix = job.settings.checkpoints, job.settings.checkpoints.model
        self._cleanup = Cleanup.from_settings(self._settings)
        self._writer, self._history = writer, EpochHistory(job.settings, job.context, writer)
        self._pauses = PauseSchedule(self._settings, job.stop, 0)
        self._metrics = MetricsReporter(job.settings, job.context.rank, writer)
        self._setup = self._current_setup()
        """The fingerprint of the config and the data files, which each checkpoint stores."""
        self._origin: dict[str, Any] | None = None
        """The config keys that said where this run began, such as `load`."""
        self._updated: set[str] = set()
        """The variables that earlier networks or earlier runs of this model have trained."""
        self._base: BaseNote | None = None
        """The frozen variables that checkpoints leave to the base model."""

    def run(self, start: Start) -> None:
        """Resume from `start`, and train until `num_epochs` or until early stopping."""
        self._refuse_unknown_measures(start)
        if not self._stages.namespace.get("model"):
            log.info(f'key "model" is not set, so the checkpoints are {self._prefix}.NNN')
        rank_states = self._resume(start)
        self._warn_of_unmeasured_epochs(start)
        if reason := self._reason_not_to_train(start):
            log.info(reason)
            return
        self._history.forget_epochs_after(start)
        first_epoch, last_epoch = start.epoch + 1, self._settings.num_epochs
        epochs = range(first_epoch, last_epoch + 1) if last_epoch else itertools.count(first_epoch)
        for epoch in epochs:
            if epoch > start.network_epoch:
                self._enter_stage(self._stages.enter(epoch), epoch)
            self._train_epoch(epoch, rank_states if epoch == first_epoch else [])
            with self.epoch_runner.stepper.updater.average.swapped_in():
                reason = self._finish_epoch(epoch)
            if reason:
                log.info(reason)
                return

    def _train_epoch(self, epoch: int, resumed: list[RankState]) -> None:
        """Make one pass over the training data. `resumed` is where each rank stood, if the epoch was interrupted."""
        rate = self._history.rate(epoch, self.epoch_runner.stage)
        settings = self.epoch_runner.stage.settings
        schedule, epochs = settings.rates.schedule(), self._settings.num_epochs or math.inf
        epoch_context = EpochContext(
            number=epoch,
            rate=lambda update, done: rate * schedule.factor(update, (epoch - 1 + done) / epochs),
            pauses=self._pauses,
            deals_batches=self.epoch_runner.is_sliced,
            save=functools.partial(self._save_step, epoch),
            metrics=self._metrics,
        )
        self._metrics.begin_epoch(epoch)
        result = self.epoch_runner.train(epoch_context, resumed)
        norm = f", gradient norm {result.gradient_norm:.4g}" if settings.run.log_grad_norm else ""
        log.info(f"epoch {epoch} train: {result.summary('train')}{norm}, learning rate {result.rate:.3g}")
        self._metrics.end_epoch(result, self.epoch_runner.model.global_step)
        self._history.add_epoch(epoch, rate, self.epoch_runner.stage, result)

    def _finish_epoch(self, epoch: int) -> str | None:
        """Save and evaluate a trained epoch. Return the reason to stop early, if there is one."""
        settings = self._settings
        saves = epoch % settings.save_interval == 0 or epoch == settings.num_epochs
        if saves:
            self._save(epoch)
        self._score_epoch(epoch, is_saved=saves)
        self._check_measures(epoch)
        reason = self._history.reason_to_stop(epoch)
        is_needed = reason or (settings.early_stopping_patience and self._history.best_epoch() == epoch)
        if is_needed and not saves:
            self._save(epoch)
            self._clean_up(epoch)
        if reason:
            self._history.note_early_stop(epoch)
        return reason

    def _check_measures(self, epoch: int) -> None:
        """Raise if the config names a score that the epoch lacks. Only warn while a later network may still have it."""
        stage = self.epoch_runner.stage
        errors = missing_measures(stage.settings, self._history.records[epoch].scores)
        if not errors:
            return
        if not stage.is_pretraining and self._has_final_network(epoch):
            raise errors[0]
        log.warning(f"epoch {epoch}, {errors[0]} Until a later network has it, the default score is used.")

    def _has_final_network(self, epoch: int) -> bool:
        """Return whether the current network is that of the last epoch. A run without end may always get another."""
        stage = self.epoch_runner.stage
        if not stage.settings.stages.get_network:
            return True
        if not self._settings.num_epochs:
            return False
        is_final = self._stages.enter(self._settings.num_epochs).has_network_of(stage)
        self._stages.enter(epoch)  # restores this epoch's "#config" keys
        return is_final

    def _score_epoch(self, epoch: int, *, is_saved: bool) -> None:
        """Evaluate the epoch on each dataset for which it has no score yet, then delete old checkpoints."""
        scores, epoch_runner = self._history.records[epoch].scores, self.epoch_runner
        lacking = [
            name
            for name in epoch_runner.eval_datasets
            if not any(key.startswith((f"{name}_score", f"{name}_error")) for key in scores)
        ]
        unmeasured = [name for name in epoch_runner.measures.by_dataset if not _has_measures(name, scores)]
        if lacking or unmeasured:
            stop = self._stop if is_saved else None
            for name in dict.fromkeys([*lacking, *unmeasured]):
                found: dict[str, float] = {}
                if name in lacking:
                    dataset = epoch_runner.eval_datasets[name]
                    found |= epoch_runner.evaluator.score(name, dataset, epoch, stop).named(name)
                if name in unmeasured:
                    found |= epoch_runner.measures.score(name, epoch_runner.model, epoch, stop)
                self._metrics.note_scores(name, found, epoch, epoch_runner.model.global_step)
                scores.update(found)
            self._metrics.sync()
            if is_saved and epoch_runner.evaluator.changes_parameters:
                self._save(epoch)
            self._history.write()
        if is_saved:
            self._clean_up(epoch)

    def _enter_stage(self, stage: Stage, epoch: int) -> None:
        """Switch to the settings of the next epoch, and build a new model if its network differs."""
        if stage.has_network_of(self.epoch_runner.stage):
            self.epoch_runner.stage = stage
        else:
            log.info(f"epoch {epoch} has another network")
            runner = self.epoch_runner
            self._updated |= {*runner.stepper.updater.variable_names, *runner.model.plan.adapted_weights}
            self.epoch_runner = self.epoch_runner.with_next_network(stage)
            self.epoch_runner.model.dump_files.keep_beside(self._prefix)
            self._setup = self._current_setup()
            gc.collect()  # the old graph has reference cycles, and holds memory that Python does not count

    def epochs(self) -> list[dict[str, float]]:
        """Return the number, learning rate and scores of each finished epoch."""
        records = sorted(self._history.scored_records().items())
        return [{"epoch": epoch, "learning_rate": record.learning_rate, **record.scores} for epoch, record in records]

    def _save_step(self, epoch: int, data_pass: Pass) -> None:
        """Save a checkpoint within an epoch, unless no rank has made a step since the last one."""
        if self._context.count(self._pauses.saved_step != self.epoch_runner.model.global_step):
            self._save(epoch, data_pass)
        self._pauses.note_save(self.epoch_runner.model.global_step)

    def _save(self, epoch: int, data_pass: Pass | None = None) -> None:
        """Save a checkpoint: at the end of the epoch or, with `data_pass`, at its current position.

        Rank 0 copies the values, and the background writer writes them while all ranks continue to train.
        """
        with self._context.rank_0_without_timeout():
            self._writer.wait()  # so that at most one copy waits in memory
        model, updater = self.epoch_runner.model, self.epoch_runner.stepper.updater
        ranks = gather_rank_states(self.epoch_runner.stepper, data_pass)
        self._pauses.note_save(model.global_step)
        if self._context.rank:
            return
        checkpoint = self._checkpoint(
            epoch, max(rank.facts["result"]["steps"] for rank in ranks) if data_pass else None
        )
        with self._context.rank_0_without_timeout(), updater.average.swapped_in() as trained:
            parameters, step, history = model.parameters(), model.global_step, self._history.scored_records()
            state = TrainingState(
                updater.updates,
                updater.slots(),
                history,
                self._setup,
                ranks,
                trained,
                origin=self._origin,
                updated=sorted({*self._updated, *updater.variable_names, *model.plan.adapted_weights}),
                dumps=model.dump_files.checkpoint(),
                old_pass=list(self.epoch_runner.dataset.old_pass or ()) or None,
            )

        def write() -> None:
            own, base = self._base.split_off(parameters) if self._base else (parameters, None)
            write_checkpoint(str(checkpoint.prefix), own, step, state, base)
            if checkpoint.is_within_epoch:
                remove_step_checkpoints(self._prefix, checkpoint)
            log.log(logging.INFO if checkpoint.is_within_epoch else logging.DEBUG, f"saved {checkpoint.prefix}")

        self._metrics.sync()
        self._writer.submit(write)

    def _clean_up(self, epoch: int) -> None:
        """Delete the checkpoints from within the epoch, and those that `cleanup_old_models` does not keep."""
        if self._context.rank:
            return
        self._writer.submit(functools.partial(remove_step_checkpoints, self._prefix, self._checkpoint(epoch)))
        if self._cleanup:
            self._writer.submit(functools.partial(self._cleanup.run, self._settings, epoch, self._history.snapshot()))

    def _checkpoint(self, epoch: int, steps: int | None = None) -> Start:
        """Return the name of this model's checkpoint at the end of `epoch`, or after `steps` within it."""
        return checkpoint_of(self._prefix, epoch, steps, is_pretraining=self.epoch_runner.stage.is_pretraining)

    def _resume(self, start: Start) -> list[RankState]:
        """Load the parameters, the optimizer and the history from `start`.

        Return each rank's position in the data if the checkpoint is from within an epoch, or else an empty list.
        """
        model = self.epoch_runner.model
        prefix = None if start.begins_training else start.prefix
        is_own = start == self._checkpoint(start.network_epoch, start.steps)
        state = self._context.from_rank_0(lambda: read_state(prefix)) if prefix else None
        model.start_from(self.epoch_runner.job.settings, start)
        self._base = self._context.from_rank_0(
            lambda: base_to_leave_out(model.plan, self.epoch_runner.job.settings, start)
        )
        is_new_setup = state and self._context.from_rank_0(lambda: self._compare_setup(start, state, is_own=is_own))
        if state:
            restore_optimizer(self.epoch_runner.stepper, state)
        else:
            self.epoch_runner.stepper.updater.reset()
            if prefix:
                log.warning(
                    f"{prefix} has no optimizer state beside it, so the optimizer starts from its initial state."
                )
        self._origin = origin_of_run(self._settings, state if is_own else None)
        self._updated = trained_variables(str(prefix), state) if state and is_own and not self._context.rank else set()
        self._pauses.note_save(model.global_step)
        self._metrics.rewind_to(start, model.global_step, keep_old=self._history.has_scores_of_other_run(start))
        model.dump_files.keep_beside(self._prefix)
        if is_own and state:
            self._history.merge_checkpoint_history(state.history)
            self._resume_dumps(start, state)
            dataset, old_pass = self.epoch_runner.dataset, state.old_pass
            if state.version == 2 and len(state.ranks) > 1 and dataset.shards_itself:  # it split the files otherwise
                old_pass = [start.network_epoch, len(state.ranks)]
            if old_pass:
                dataset.finish_old_pass(*old_pass)
        if is_new_setup:
            self._history.end_setup(start.epoch)
        if start.is_within_epoch:
            log.info(f"epoch {start.network_epoch} resumes after step {start.steps}")
        elif is_own and start.epoch in self._history.records and not is_new_setup:
            with self.epoch_runner.stepper.updater.average.swapped_in():
                self._score_epoch(start.epoch, is_saved=True)  # in case the run stopped between saving and scoring
        return state.ranks if state and start.is_within_epoch else []

    def _compare_setup(self, start: Start, state: TrainingState, *, is_own: bool) -> bool:
        """Refuse or log what has changed since the checkpoint. Return True if its scores are no longer comparable."""
        settings, plan = self.epoch_runner.stage.settings, self.epoch_runner.model.plan
        changes = SetupChanges.since(start, state, self._setup)
        if is_own:
            changes.refuse(settings, plan)
        if warning := changes.warning():
            log.warning(warning)
        return is_own and bool(changes.of_meaning(settings, plan))

    def _resume_dumps(self, start: Start, state: TrainingState) -> None:
        """Restore what the `hdf_dump` layers had collected, or raise if that is lost."""
        dumps = self.epoch_runner.stepper.emitted.dumps
        restored = self.epoch_runner.model.dump_files.resume(state.dumps, dumps)
        lost = [dump.layer for dump in dumps if dump.layer not in restored]
        if lost and start.steps and not self._settings.accept_changed_setup:
            raise NetworkError(
                f'layer "{lost[0]}": what it saw before {start.prefix} was not kept, so its file would lack that. '
                "To resume all the same, pass ++accept_changed_setup True.",
                layer=lost[0],
            )
        if restored and not start.is_within_epoch and start.epoch in state.history:
            # Evaluate the epoch again, so that the dumps get the sequences of those passes too.
            self._history.records[start.epoch].scores = dict(state.history[start.epoch].scores)

    def _current_setup(self) -> dict[str, str]:
        """Return the fingerprint of the config and the data files, on rank 0. This reads files, so keep the result."""
        if self._context.rank:
            return {}
        epoch_runner = self.epoch_runner
        with self._context.rank_0_without_timeout():
            datasets = {"train": epoch_runner.dataset, **epoch_runner.eval_datasets}
            setup = training_setup(epoch_runner.stage.settings, self._stages.namespace, datasets)
        return setup | {"ranks": str(self._context.num_ranks)}

    def _reason_not_to_train(self, start: Start) -> str | None:
        """Return why no epoch is left to train after `start`, or None if one is."""
        last_epoch = self._settings.num_epochs
        if last_epoch and start.epoch >= last_epoch:
            reason = f"epoch {start.epoch} is finished, and num_epochs is {last_epoch}. Raise it to train further."
            if start != self._checkpoint(start.network_epoch, start.steps):  # another model's checkpoint
                reason += f" To count from epoch 1, pass {start.prefix} as import_model_train_epoch1 rather than load."
            return reason
        if not start.is_within_epoch and (early_stop := self._history.reason_to_stop(start.epoch)):
            self._history.note_early_stop(start.epoch)
            return f"{early_stop} Raise early_stopping_patience to train further."
        return None

    def _warn_of_unmeasured_epochs(self, start: Start) -> None:
        """Warn if earlier epochs were trained before a key asked for the task's measures, and so cannot be compared."""
        records = {epoch: record for epoch, record in self._history.scored_records().items() if epoch <= start.epoch}
        for name in self.epoch_runner.measures.by_dataset:
            if lacking := [epoch for epoch, record in records.items() if not _has_measures(name, record.scores)]:
                log.warning(f'epochs up to {max(lacking)} have no measures of "{name}", so these cannot rank them.')

    def _refuse_unknown_measures(self, start: Start) -> None:
        """Raise if a config key names a score that neither the current nor the final network has."""
        job, plan = self.epoch_runner.job, self.epoch_runner.model.plan
        if not (errors := unknown_measures(job.settings, plan.losses)):
            return
        if job.settings.stages.pretrain or job.settings.stages.get_network:
            final = self._stages.enter(self._stages.last_epoch).settings
            errors = unknown_measures(final, plan_network(final.network, plan.extern_data, job.registry, None).losses)
            self._stages.enter(start.network_epoch)
        if errors and plan.losses:
            raise errors[0]


def _has_measures(dataset: str, scores: Collection[str]) -> bool:
    return any(f"{dataset}_{measure}" in scores for measure in MEASURES)


@contextlib.contextmanager
def _lock_model(job: Job) -> Iterator[Start]:
    """Lock the model against other runs, and yield the checkpoint to start from."""
    settings = job.settings.checkpoints
    with hold_lock(settings.model, "model") if not job.context.rank else contextlib.nullcontext():
        yield job.context.from_rank_0(lambda: training_start(settings, verify=True))


@contextlib.contextmanager
def _wait_for_writes(writer: BackgroundWriter, context: DistributedContext) -> Iterator[None]:
    """Keep every rank from finishing or stopping until rank 0's files are on the disk."""
    with writer:
        try:
            yield
        except Stopped:
            context.from_rank_0(writer.wait)
            raise
        context.from_rank_0(writer.wait)


def initialize_model(job: Job) -> None:
    """Run the task "initialize_model": write the parameters that a training would start from."""
    with _lock_model(job) as start:
        context, settings = job.context, job.stages.enter(start.network_epoch).settings
        is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
        job = replace(job, settings=settings)
        plan = make_plan(job, None if is_described else open_training_set(job))
        prefix = settings.checkpoints.model
        context.from_rank_0(lambda: _refuse_replacing(prefix, start))
        with Model(plan, settings.run, context) as model:
            model.start_from(settings, start)
            context.from_rank_0(job.datasets.store_labels)
            context.from_rank_0(lambda: write_checkpoint(prefix, model.parameters(), model.global_step))
    log.info(f"saved {prefix}")


def _refuse_replacing(prefix: str, start: Start) -> None:
    """Raise if `prefix` holds trained weights or is the checkpoint being loaded. Initial values may be replaced."""
    if checkpoint_exists(prefix) and (start.prefix == prefix or open_weights(prefix).global_step()):
        raise CheckpointError(f'{prefix}: holds trained values or is loaded itself. Choose another "model".')
