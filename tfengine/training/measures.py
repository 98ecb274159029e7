"""Refuse a key that names a score which the training will not have."""

from collections.abc import Collection, Iterator

from tfengine.checkpoints.best import find_score
from tfengine.config.settings import Settings
from tfengine.errors import ConfigError, suggest


def unknown_measures(settings: Settings, losses: Collection[str]) -> list[ConfigError]:
    """Before any epoch. `losses` are the layers that have one. Which of them also count errors shows only later."""
    kinds = [f"{name}_{kind}" for name in {"train", *settings.data.dataset_names()} for kind in ("score", "error")]
    scores = [f"{kind}_{layer}" for kind in kinds for layer in losses]
    scores += [f"{name}:exp" for name in scores if settings.run.calculate_exp_loss]
    return [
        _error(key, name, scores if len(losses) > 1 else kinds)
        for key, name in _measures(settings)
        if not find_score(name, scores) and not (name in kinds and name.endswith("_error"))
    ]


def check_measures(settings: Settings, scores: Collection[str]) -> None:
    """After an epoch, with the names of its scores."""
    for key, name in _measures(settings):
        if not find_score(name, scores):
            raise _error(key, name, scores)


def _measures(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.rates.learning_rate_control != "constant":
        for name in settings.rates.measures:
            yield "learning_rate_control_error_measure", name
    if settings.checkpoints.best_epoch_measure:
        yield "best_epoch_measure", settings.checkpoints.best_epoch_measure


def _error(key: str, name: str, scores: Collection[str]) -> ConfigError:
    allowed = [score for score in scores if not score.startswith(("eval_score", "eval_error"))]
    return ConfigError(f'key "{key}": there is no score "{name}". {suggest(name, allowed)}')
