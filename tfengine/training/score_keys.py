"""Refuse a key that names a score which the training will not have."""

from collections.abc import Callable, Collection

from tfengine.checkpoints.selection.best import find_score
from tfengine.config.keys.settings import TEST_SCORES, Settings
from tfengine.errors import ConfigError, nearest, suggest


def unknown_measures(settings: Settings, losses: Collection[str]) -> list[ConfigError]:
    """Before any epoch. `losses` are the layers that have one. Which of them also count errors shows only later."""
    kinds = [f"{name}_{kind}" for name in {"train", *settings.data.dataset_names()} for kind in ("score", "error")]
    scores = [f"{kind}_{layer}" for kind in kinds for layer in losses]
    scores += [f"{name}:exp" for name in scores if settings.run.calculate_exp_loss]
    # A single loss is called "output" in many configs, whatever its layer's name.
    usual = [f"{kind}_output" for kind in kinds] * (len(losses) == 1) + [kind for kind in kinds if "_error" in kind]
    shown = scores if len(losses) > 1 else kinds
    return _unknown(settings, lambda name: name in usual or bool(find_score(name, scores)), shown)


def check_measures(settings: Settings, scores: Collection[str]) -> None:
    """After an epoch, with the names of its scores."""
    for error in _unknown(settings, lambda name: bool(find_score(name, scores)), scores):
        raise error


def _unknown(settings: Settings, exists: Callable[[str], bool], scores: Collection[str]) -> list[ConfigError]:
    """A list gives alternatives, so one of them may be lacking unless it looks misspelt."""
    best, is_constant = settings.checkpoints.best_epoch_measure, settings.rates.learning_rate_control == "constant"
    measures = {
        "learning_rate_control_error_measure": () if is_constant else settings.rates.measures,
        "best_epoch_measure": [best] if best else (),
    }
    allowed = [score for score in scores if not score.startswith(TEST_SCORES)]
    return [
        ConfigError(f'key "{key}": there is no score "{name}". {suggest(name, allowed)}')
        for key, names in measures.items()
        for name in names
        if not exists(name) and (not any(map(exists, names)) or nearest(name, allowed, cutoff=0.85))
    ]
