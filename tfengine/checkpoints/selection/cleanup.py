"""Which checkpoints of a run to keep."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfengine.checkpoints.checkpoint_files import checkpoint_exists, remove_checkpoint
from tfengine.checkpoints.learning_rate_file import History
from tfengine.checkpoints.names import Start, list_checkpoints
from tfengine.checkpoints.selection.best import best_first, selection_score_key, selection_scores, split_by_setup
from tfengine.checkpoints.training_state import STATE
from tfengine.config.keys.settings import TEST_SCORES, CheckpointSettings
from tfengine.errors import ConfigError, OptionError
from tfengine.options import check_range, parse_options

log = logging.getLogger(__name__)


def remove_step_checkpoints(model: str, newest: Start) -> None:
    """All but `newest` and the one before, which stands in if that is damaged. After an epoch's end, all."""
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
        options = settings.cleanup_old_models
        try:
            return parse_options(cls, options if isinstance(options, Mapping) else {}) if options else None
        except OptionError as error:
            raise ConfigError(f'key "cleanup_old_models", {error}') from None

    def epochs_to_keep(self, epochs: Sequence[int], scores: Mapping[int, Mapping[str, float]]) -> set[int]:
        """The last epochs, the best by each score that varies, and those in `keep`."""
        if len(epochs) <= max(self.keep_last_n, self.keep_best_n):
            return set(epochs)
        kept = {*epochs[-self.keep_last_n :], *(_milestones(epochs[-1]) if self.keep is None else self.keep)}
        for key in {key for epoch in epochs for key in scores.get(epoch, ())}:
            ranked = sorted((value, e) for e in epochs if math.isfinite(value := scores.get(e, {}).get(key, math.inf)))
            if ranked and ranked[0][0] != ranked[-1][0]:
                kept.update(epoch for _, epoch in ranked[: self.keep_best_n])
        return kept & set(epochs)

    def run(self, settings: CheckpointSettings, last_epoch: int, history: History) -> None:
        """A checkpoint without our state file beside it is another program's, and stays."""
        ours = [
            start
            for start in list_checkpoints(settings.model, STATE)
            if not start.is_within_epoch and start.epoch <= last_epoch
        ]
        epochs = [start.epoch for start in ours if checkpoint_exists(str(start.prefix))]
        scores = {
            epoch: {f"{key} {number}": value for key, value in record.scores.items() if not key.startswith(TEST_SCORES)}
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
    """RETURNN's default for `keep`: multiples of one number and doublings of another, both growing with the run."""
    long_run = (80 * 2 ** (last // 240).bit_length(), 20)
    every, doubled = (4, 5) if last <= 10 else (20, 5) if last <= 50 else (40, 10) if last <= 100 else long_run
    return {*range(every, last + 1, every), *(doubled * 2**power for power in range(last.bit_length()))}
