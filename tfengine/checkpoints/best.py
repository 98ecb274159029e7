"""Which score judges an epoch, and which epochs are the best by it."""

import math
from collections.abc import Mapping

from tfengine.checkpoints.rate_file import History
from tfengine.config.settings import CheckpointSettings, RateSettings
from tfengine.errors import ConfigError, suggest


def requested_measures(settings: RateSettings) -> list[str]:
    """The keys that `learning_rate_control_error_measure` stands for."""
    names = settings.learning_rate_control_error_measure
    return [key for name in ([names] if isinstance(names, str) else names) for key in (name, f"{name}_output")]


def measure(scores: Mapping[str, float], settings: RateSettings) -> str | None:
    """The key of the score that the learning rate's control follows."""
    keys = sorted(scores)
    candidates = [
        *requested_measures(settings),
        *("dev_score", "dev_score_output"),
        *(
            key
            for start in ("dev_score_output/output", "dev_score_output/", "dev_")
            for key in keys
            if key.startswith(start)
        ),
        *("train_score", "train_score_output"),
        *keys,
    ]
    return next((key for key in candidates if key in scores), None)


def judging_score(history: History, settings: CheckpointSettings) -> str | None:
    """Its name, among those of the last epoch that has it. None if there is no dev score, and no other is asked for."""
    asked = settings.best_epoch_measure
    for _, record in sorted(history.items(), reverse=True):
        if asked:
            name = next((key for key in (asked, f"{asked}_output") if key in record.scores), None)
        else:
            name = measure({key: x for key, x in record.scores.items() if key.startswith("dev_")}, RateSettings())
        if name:
            return name
    return None


def judged_epochs(history: History, settings: CheckpointSettings) -> dict[int, float]:
    """Each epoch's judging score, in the order of the epochs."""
    if not (name := judging_score(history, settings)):
        known = {key for record in history.values() for key in record.scores}
        if asked := settings.best_epoch_measure:
            raise ConfigError(f'key "best_epoch_measure": there is no score "{asked}". {suggest(asked, known)}')
        raise ConfigError(
            f"{settings.rate_file}: has no dev score to tell the best epoch by. "
            'Train with the key "dev", or name another score in "best_epoch_measure".'
        )
    scores = {epoch: record.scores[name] for epoch, record in sorted(history.items()) if name in record.scores}
    return {epoch: score if math.isfinite(score) else math.inf for epoch, score in scores.items()}


def best_first(scores: dict[int, float]) -> list[int]:
    """Of equal epochs, the earlier comes first."""
    return sorted(scores, key=scores.__getitem__)


def epochs_without_gain(scores: dict[int, float], least_gain: float) -> int:
    """How many epochs have followed the last that beat those before it by more than `least_gain`."""
    record, count = math.inf, 0
    for score in scores.values():
        record, count = (score, 0) if score < record - least_gain else (record, count + 1)
    return count
