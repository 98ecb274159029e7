"""Delete the checkpoints of a run that are no longer needed."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfengine.checkpoints.checkpoint_files import checkpoint_exists, remove_checkpoint
from tfengine.checkpoints.learning_rate_file import History
from tfengine.checkpoints.names import Start, list_checkpoints
from tfengine.checkpoints.selection.best import best_first, selection_score_key, selection_scores, split_by_setup
from tfengine.checkpoints.training_state import STATE
from tfengine.config.keys.measures import as_cost
from tfengine.config.keys.settings import TEST_SCORES, CheckpointSettings
from tfengine.errors import ConfigError, OptionError
from tfengine.options import check_range, parse_options

log = logging.getLogger(__name__)


def remove_step_checkpoints(model: str, newest: Start) -> None:
    """Remove the checkpoints from within epochs that `newest` supersedes.

    If `newest` is from within an epoch, the one before it stays as a fallback.
    """
    steps = [start for start in list_checkpoints(model, STATE) if start.is_within_epoch]
    earlier = [start for start in steps if start.progress < newest.progress and checkpoint_exists(str(start.prefix))]
    for start in steps:
        if not (newest.is_within_epoch and start in (newest, *earlier[-1:])):
            remove_checkpoint(str(start.prefix))


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    """The options of `cleanup_old_models`."""

    keep_last_n: int = 2
    keep_best_n: int = 4
    keep: Sequence[int] | set[int] | None = None

    def __post_init__(self) -> None:
        check_range(self, "keep_last_n", least=1)
        check_range(self, "keep_best_n", least=0)

    @classmethod
    def from_settings(cls, settings: CheckpointSettings) -> "Cleanup | None":
        """Parse the key `cleanup_old_models`. Return None if it is off."""
        options = settings.cleanup_old_models
        if not options:
            return None
        try:
            return parse_options(cls, options if isinstance(options, Mapping) else {})
        except OptionError as error:
            raise ConfigError(f'key "cleanup_old_models", {error}') from None

    def epochs_to_keep(self, epochs: Sequence[int], scores: Mapping[int, Mapping[str, float]]) -> set[int]:
        """Return the last epochs, the lowest by each score that varies, and those in `keep`."""
        if len(epochs) <= max(self.keep_last_n, self.keep_best_n):
            return set(epochs)
        kept = {*epochs[-self.keep_last_n :], *(_milestones(epochs[-1]) if self.keep is None else self.keep)}
        for key in {key for epoch in epochs for key in scores.get(epoch, ())}:
            values = {epoch: scores.get(epoch, {}).get(key, math.inf) for epoch in epochs}
            ranked = sorted((value, epoch) for epoch, value in values.items() if math.isfinite(value))
            if ranked and ranked[0][0] != ranked[-1][0]:
                kept.update(epoch for _, epoch in ranked[: self.keep_best_n])
        return kept & set(epochs)

    def run(self, settings: CheckpointSettings, last_epoch: int, history: History) -> None:
        """Remove the checkpoints up to `last_epoch` that are not to be kept.

        A checkpoint without our state file was written by another program, and stays.
        """
        ours = [
            start
            for start in list_checkpoints(settings.model, STATE)
            if not start.is_within_epoch and start.epoch <= last_epoch
        ]
        epochs = [start.epoch for start in ours if checkpoint_exists(str(start.prefix))]
        scores = {
            epoch: {
                f"{key} {number}": as_cost(key, value)
                for key, value in record.scores.items()
                if not key.startswith(TEST_SCORES)
            }
            for number, run in enumerate(split_by_setup(history))
            for epoch, record in run.items()
        }
        kept = self.epochs_to_keep(epochs, scores)
        wants_best = settings.early_stopping_patience or settings.best_epoch_measure or settings.load_epoch == "best"
        if (wants_best or self.keep_best_n) and selection_score_key(history, settings):
            kept.update([epoch for epoch in best_first(selection_scores(history, settings)) if epoch in epochs][:1])
        for start in ours:
            if start.epoch not in kept:
                remove_checkpoint(str(start.prefix))
                log.debug(f"removed {start.prefix}")


def _milestones(last: int) -> Collection[int]:
    """Return RETURNN's default for `keep`: multiples of one number and doublings of another, by the run's length."""
    if last <= 10:
        every, doubled = 4, 5
    elif last <= 50:
        every, doubled = 20, 5
    elif last <= 100:
        every, doubled = 40, 10
    else:
        every, doubled = 80 * 2 ** (last // 240).bit_length(), 20
    return {*range(every, last + 1, every), *(doubled * 2**power for power in range(last.bit_length()))}
