"""Choose the score by which epochs are compared, and rank the epochs by it."""

import math
import re
from collections.abc import Collection

from tfengine.checkpoints.learning_rate_file import History
from tfengine.config.keys.measures import as_cost, split_measure
from tfengine.config.keys.settings import CheckpointSettings, RateSettings
from tfengine.errors import ConfigError, suggest

LAST_OF_SETUP = "last_of_its_setup"
"""The key in an epoch's record which marks that the network or the dev set changed after that epoch."""
BEST_AT_STOP = "best_epoch_at_early_stop"
"""The key in the record of the epoch after which a training stopped early. Its value is the best epoch."""


def find_score(name: str, scores: Collection[str]) -> str | None:
    """Return the key in `scores` that a name in the config stands for, or None.

    A key includes its layer only if several layers have such a score, so "dev_score" may mean "dev_score_output".
    """
    keys = sorted(key for key in scores if not key.endswith(":exp"))
    if name.endswith(":exp"):
        key = f"{find_score(name.removesuffix(':exp'), keys)}:exp"
        return key if key in scores else None
    starts = (f"{name}_output/output", f"{name}_output/", f"{name}/output", f"{name}/")
    candidates = [name, f"{name}_output", *(key for start in starts for key in keys if key.startswith(start))]
    of_layers = [key for key in keys if key.startswith(f"{name}_")]
    if name.endswith(("_score", "_error")) and len(of_layers) == 1:
        candidates += of_layers
    if without_layer := re.match(r"(.+?_(score|error))_", name):
        candidates.append(without_layer[1])
    return next((key for key in candidates if key in keys), None)


def newbob_score_key(scores: Collection[str], settings: RateSettings) -> str | None:
    """Return the key of the score that Newbob follows: the config's choice, or else the dev or the train score."""
    for name in settings.measures:
        if key := find_score(name, scores):
            return key
    return _dev_score(scores) or _main_score("train", scores)


def _dev_score(scores: Collection[str]) -> str | None:
    """Return the key of the main score of "dev", or else of an `eval_datasets` entry named like "dev_clean"."""
    of_losses = [key for key in scores if key.startswith("dev_") and not split_measure(key)]
    return _main_score("dev", scores) or min(of_losses, default=None)


def _main_score(dataset: str, scores: Collection[str]) -> str | None:
    own = sorted(key for key in scores if key.startswith((f"{dataset}_score", f"{dataset}_error")))
    return find_score(f"{dataset}_score", own) or next(iter(own), None)


def split_by_setup(history: History) -> list[History]:
    """Split the scored epochs at each change of setup, into runs whose scores can be compared."""
    runs: list[History] = [{}]
    for epoch, record in sorted(history.items()):
        if record.scores:
            runs[-1][epoch] = record
        if record.meta.get(LAST_OF_SETUP):
            runs.append({})
    return [run for run in runs if run] or [{}]


def selection_score_key(history: History, settings: CheckpointSettings) -> str | None:
    """Return the key of the score that selects the best epoch: `best_epoch_measure`, or else the dev score.

    Return None if no epoch since the last change of setup has that score.
    """
    asked = settings.best_epoch_measure
    for record in reversed(split_by_setup(history)[-1].values()):
        key = find_score(asked, record.scores) if asked else _dev_score(record.scores)
        if key:
            return key
    return None


def selection_scores(history: History, settings: CheckpointSettings) -> dict[int, float]:
    """Return the score that selects the best epoch, for each epoch since the last change of setup, in order.

    Each is converted by `as_cost`, so the lowest is always the best.
    """
    if not (name := selection_score_key(history, settings)):
        known = {key for record in history.values() for key in record.scores}
        if asked := settings.best_epoch_measure:
            raise ConfigError(f'key "best_epoch_measure": there is no score "{asked}". {suggest(asked, known)}')
        raise ConfigError(
            f"{settings.rate_file}: has no dev score to tell the best epoch by. "
            'Train with the key "dev", or name another score in "best_epoch_measure".'
        )
    scores = {
        epoch: record.scores[name] for epoch, record in split_by_setup(history)[-1].items() if name in record.scores
    }
    return {epoch: as_cost(name, score) if math.isfinite(score) else math.inf for epoch, score in scores.items()}


def best_first(scores: dict[int, float]) -> list[int]:
    """Return the epochs from the lowest score to the highest. Of equal ones, the earlier comes first."""
    return sorted(scores, key=scores.__getitem__)


def epochs_without_gain(scores: dict[int, float], least_gain: float) -> int:
    """Return how many epochs have passed since the score last improved by more than `least_gain`."""
    best, count = math.inf, 0
    for score in scores.values():
        if score < best - least_gain:
            best, count = score, 0
        else:
            count += 1
    return count
