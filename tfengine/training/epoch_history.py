"""EpochHistory: the rates and scores of a run's epochs, kept in step with their file."""

import functools
import logging
from dataclasses import replace

from tfengine.checkpoints.background_writer import BackgroundWriter
from tfengine.checkpoints.learning_rate_file import EpochRecord, History, is_of_other_run, read_history, write_history
from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.best import (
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
    def __init__(self, settings: Settings, context: DistributedContext, writer: BackgroundWriter) -> None:
        self._settings, self._context, self._writer = settings, context, writer
        self._path = path = settings.checkpoints.rate_file
        self.history: History = context.from_rank_0(lambda: read_history(path))

    def write(self) -> None:
        if self._context.rank == 0:
            self._writer.submit(functools.partial(write_history, self._path, self.snapshot()))

    def snapshot(self) -> History:
        """A copy that later epochs leave as it is."""
        return {epoch: EpochRecord(r.learning_rate, dict(r.scores), dict(r.meta)) for epoch, r in self.history.items()}

    def without_times(self) -> History:
        """For a checkpoint, which equal runs have to write alike."""
        return {
            epoch: replace(record, meta={key: value for key, value in record.meta.items() if key != _TIME})
            for epoch, record in self.snapshot().items()
            if record.scores
        }

    def complete_from(self, saved: History) -> None:
        """Add what the checkpoint knows and the file lacks. Otherwise the file holds: users edit it."""
        if is_of_other_run(self.history, saved):
            self._keep_as_old("another run")
            self.history = {}
        before = self.without_times()
        for epoch, record in saved.items():
            own = self.history.setdefault(epoch, record)
            own.scores = record.scores | own.scores
        if self.without_times() != before:
            self.write()

    def has_other_run(self, start: Start) -> bool:
        """A run that stopped between two saves leaves a few later epochs. More are another run's, and worth keeping."""
        return len(self._epochs_after(start)) > (
            0 if start.begins_training else self._settings.checkpoints.save_interval
        )

    def forget_epochs_after(self, start: Start) -> None:
        """Scores that are newer than the checkpoint belong to other parameters."""
        if self.has_other_run(start):
            self._keep_as_old("later epochs")
        for epoch in self._epochs_after(start):
            del self.history[epoch]

    def _keep_as_old(self, what: str) -> None:
        self._context.from_rank_0(lambda: write_history(f"{self._path}.old", self.history))
        log.warning(f"{self._path} has scores of {what}. It is kept as {self._path}.old.")

    def _epochs_after(self, start: Start) -> list[int]:
        return [epoch for epoch, record in self.history.items() if epoch > start.epoch and record.scores]

    def best_epoch(self) -> int:
        return best_first(selection_scores(self.history, self._settings.checkpoints))[0]

    def reason_to_stop(self, last: int) -> str | None:
        """It follows from the scores alone, so all ranks agree on it, and so does a resumed run."""
        settings = self._settings.checkpoints
        history = {epoch: record for epoch, record in self.history.items() if epoch <= last and record.scores}
        if not (settings.early_stopping_patience and history) or history[max(history)].meta.get(LAST_OF_SETUP):
            return None
        scores = selection_scores(history, settings)
        if (count := epochs_without_gain(scores, settings.early_stopping_min_delta)) < settings.early_stopping_patience:
            return None
        best = best_first(scores)[0]
        return (
            f"stopped early after epoch {last}: {selection_score_key(history, settings)} has not improved for {count} "
            f"epoch{'s' * (count > 1)}. The best is epoch {best} with {scores[best]:.4f}; ++load_epoch best loads it."
        )

    def rate(self, epoch: int, stage: Stage) -> float:
        if (rate := choose_rate(epoch, self.history, stage)) != rate_in_stage(epoch, self.history, stage):
            log.warning(f"{self._path} sets the learning rate of epoch {epoch} to {rate:g}, over the config's.")
        return rate

    def add_epoch(self, epoch: int, rate: float, stage: Stage, result: PassResult) -> None:
        meta = {"epoch_num_train_steps": result.steps, _TIME: round(result.seconds)}
        configured = {CONFIGURED_RATE: configured_rate(epoch, stage.settings.rates)}
        self.history[epoch] = EpochRecord(rate, result.scores.named("train"), meta | configured)
        self.write()

    def end_setup(self, epoch: int) -> None:
        """Later scores cannot be compared with those up to this epoch."""
        if epoch in self.history:
            self.history[epoch].meta[LAST_OF_SETUP] = True
            self.write()
