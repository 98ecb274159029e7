"""Refuse a config key that names a score which the training will not compute."""

from collections.abc import Callable, Collection

from tfengine.checkpoints.selection.best import find_score
from tfengine.config.keys.measures import MEASURES
from tfengine.config.keys.settings import TEST_SCORES, Settings
from tfengine.errors import ConfigError, nearest, suggest


def unknown_measures(settings: Settings, losses: Collection[str]) -> list[ConfigError]:
    """Return an error for each unknown score name, before training. `losses` are the layers that have a loss.

    Which losses also count errors is not known yet, so all are assumed to.
    """
    kinds = [f"{name}_{kind}" for name in {"train", *settings.data.dataset_names()} for kind in ("score", "error")]
    scores = [f"{kind}_{layer}" for kind in kinds for layer in losses]
    if settings.run.calculate_exp_loss:
        scores += [f"{name}:exp" for name in scores]
    usual = [kind for kind in kinds if "_error" in kind]
    if len(losses) == 1:  # many configs call a single loss "output", whatever its layer's name
        usual += [f"{kind}_output" for kind in kinds]
    shown = scores if len(losses) > 1 else kinds
    # `EpochMeasures` refuses those that do not fit the kind of model.
    measures = [f"{name}_{kind}" for name in settings.data.dataset_names() if name != "train" for kind in MEASURES]
    usual += measures
    return _unknown(settings, lambda name: name in usual or bool(find_score(name, scores)), shown, measures)


def missing_measures(settings: Settings, scores: Collection[str]) -> list[ConfigError]:
    """Return an error for each score that a config key names, but that is not among the `scores` of an epoch."""
    return _unknown(settings, lambda name: bool(find_score(name, scores)), scores)


def _unknown(
    settings: Settings, exists: Callable[[str], bool], scores: Collection[str], measures: Collection[str] = ()
) -> list[ConfigError]:
    """Return an error for each score name in the config that does not exist.

    A list of names gives alternatives, so some of them may be missing, unless they look misspelt. The errors
    suggest `scores`, or one of `measures` if the name is close to it.
    """
    allowed = [score for score in scores if not score.startswith(TEST_SCORES)]
    other = [name for name in measures if not name.startswith(TEST_SCORES)]

    def hint(name: str) -> str:
        return suggest(name, [*allowed, *other] if nearest(name, other, cutoff=0.8) else allowed)

    return [
        ConfigError(f'key "{key}": there is no score "{name}". {hint(name)}')
        for key, names in settings.followed_scores().items()
        for name in names
        if not exists(name) and (not any(map(exists, names)) or nearest(name, allowed, cutoff=0.85))
    ]
