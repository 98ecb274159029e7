"""The learning rates and scores of a run's epochs, kept in sync with the learning-rate file."""

import functools
import logging
from dataclasses import replace

from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.learning_rate_file import EpochRecord, History, is_of_other_run, read_history, write_history
from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.best import (
    BEST_AT_STOP,
    LAST_OF_SETUP,
    best_first,
    epochs_without_gain,
    selection_score_key,
    selection_scores,
)
from tfengine.config.keys.settings import Settings
from tfengine.config.stages import Stage
from tfengine.distributed import DistributedContext
from tfengine.runtime.passes import PassResult
from tfengine.training.learning_rates import CONFIGURED_RATE, choose_rate, configured_rate, rate_in_stage

log = logging.getLogger(__name__)
_TIME = "epoch_train_time_secs"


class EpochHistory:
    """Holds a record of each epoch, and decides from them on the learning rate and on early stopping.

    All ranks have the same records. Only rank 0 writes the file.
    """

    def __init__(self, settings: Settings, context: DistributedContext, writer: BackgroundWriter) -> None:
        self._settings, self._context, self._writer = settings, context, writer
        self._path = path = settings.checkpoints.rate_file
        self.records: History = context.from_rank_0(lambda: read_history(path))

    def write(self) -> None:
        """Write the learning-rate file in the background, on rank 0."""
        if self._context.rank == 0:
            self._writer.submit(functools.partial(write_history, self._path, self.snapshot()))

    def snapshot(self) -> History:
        """Return a copy of the records that later epochs do not change."""
        return {epoch: EpochRecord(r.learning_rate, dict(r.scores), dict(r.meta)) for epoch, r in self.records.items()}

    def scored_records(self) -> History:
        """Return a copy of the records with scores. Times are left out, so that equal runs write equal checkpoints."""
        return {
            epoch: replace(record, meta={key: value for key, value in record.meta.items() if key != _TIME})
            for epoch, record in self.snapshot().items()
            if record.scores
        }

    def merge_checkpoint_history(self, saved: History) -> None:
        """Add the epochs and scores that a checkpoint has and the file lacks.

        Otherwise the file wins: users edit it.
        """
        if is_of_other_run(self.records, saved):
            self._keep_as_old("another run")
            self.records = {}
        before = self.scored_records()
        for epoch, record in saved.items():
            own = self.records.setdefault(epoch, record)
            own.scores = record.scores | own.scores
        if self.scored_records() != before:
            self.write()

    def has_scores_of_other_run(self, start: Start) -> bool:
        """Return whether the file has more epochs after `start` than a stop between two saves can leave."""
        expected = 0 if start.begins_training else self._settings.checkpoints.save_interval
        return len(self._epochs_after(start)) > expected

    def forget_epochs_after(self, start: Start) -> None:
        """Drop the scores that are newer than the checkpoint, since they belong to other parameters."""
        if self.has_scores_of_other_run(start):
            self._keep_as_old("later epochs")
        for epoch in self._epochs_after(start):
            del self.records[epoch]

    def _keep_as_old(self, what: str) -> None:
        """Copy the records to `<file>.old` before they are dropped, and warn."""
        self._context.from_rank_0(lambda: write_history(f"{self._path}.old", self.records))
        log.warning(f"{self._path} has scores of {what}. It is kept as {self._path}.old.")

    def _epochs_after(self, start: Start) -> list[int]:
        return [epoch for epoch, record in self.records.items() if epoch > start.epoch and record.scores]

    def best_epoch(self) -> int:
        return best_first(selection_scores(self.records, self._settings.checkpoints))[0]

    def reason_to_stop(self, last: int) -> str | None:
        """Return the message for early stopping after epoch `last`, or None if the training is to continue.

        This depends only on the scores, so all ranks agree on it, and so does a resumed run.
        """
        settings = self._settings.checkpoints
        history = {epoch: record for epoch, record in self.records.items() if epoch <= last and record.scores}
        if not (settings.early_stopping_patience and history) or history[max(history)].meta.get(LAST_OF_SETUP):
            return None
        scores = selection_scores(history, settings)
        count = epochs_without_gain(scores, settings.early_stopping_min_delta)
        if count < settings.early_stopping_patience:
            return None
        best, epochs = best_first(scores)[0], "epoch" if count == 1 else "epochs"
        name = str(selection_score_key(history, settings))
        return (
            f"stopped early after epoch {last}: {name} has not improved for {count} "
            f"{epochs}. The best is epoch {best} with {history[best].scores[name]:.4f}, which is loaded from now on."
        )

    def note_early_stop(self, last: int) -> None:
        """Mark that the training has stopped early after epoch `last`, so that other tasks load the best epoch."""
        if last in self.records:
            self.records[last].meta[BEST_AT_STOP] = self.best_epoch()
            self.write()

    def rate(self, epoch: int, stage: Stage) -> float:
        """Return the learning rate of an epoch, with a warning if the file overrides the config's."""
        rate = choose_rate(epoch, self.records, stage)
        if rate != rate_in_stage(epoch, self.records, stage):
            log.warning(f"{self._path} sets the learning rate of epoch {epoch} to {rate:g}, over the config's.")
        return rate

    def add_epoch(self, epoch: int, rate: float, stage: Stage, result: PassResult) -> None:
        """Record a trained epoch, and write the file."""
        meta = {"epoch_num_train_steps": result.steps, _TIME: round(result.seconds)}
        configured = {CONFIGURED_RATE: configured_rate(epoch, stage.settings.rates)}
        self.records[epoch] = EpochRecord(rate, result.scores.named("train"), meta | configured)
        self.write()

    def end_setup(self, epoch: int) -> None:
        """Mark that the setup changes after `epoch`, so that later scores are not compared with earlier ones."""
        if epoch in self.records:
            self.records[epoch].meta[LAST_OF_SETUP] = True
            self.write()
