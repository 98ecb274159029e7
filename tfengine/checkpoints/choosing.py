"""Which checkpoint a task starts from."""

import logging
import re
from collections.abc import Collection, Sequence

from tfengine.checkpoints.average_note import AVERAGE, epoch_of_average
from tfengine.checkpoints.best import best_first, judged_epochs
from tfengine.checkpoints.files import exists, fault_of
from tfengine.checkpoints.names import NUMBERING, Start, existing_prefix, saved, saved_epochs
from tfengine.checkpoints.rate_file import read_history
from tfengine.config.settings import CheckpointSettings
from tfengine.errors import CheckpointError, ConfigError

log = logging.getLogger(__name__)


def training_start(settings: CheckpointSettings, *, verify: bool = False) -> Start:
    """The run's own newest checkpoint comes before any other, so that the same command goes on where it stopped."""
    if isinstance(settings.start_epoch, int):
        epoch = settings.start_epoch - 1
        if settings.load:
            return Start(_existing("load", settings.load), epoch)
        if epoch:
            return _own(settings, epoch)
    elif own := saved(settings.model):
        return _newest_whole(own, with_state=True) if verify else own[-1]
    if settings.import_model_train_epoch1:
        return Start(_existing("import_model_train_epoch1", settings.import_model_train_epoch1), 0)
    # A word in `load_epoch` is about what this training is going to produce.
    return _named_start(settings, None if isinstance(settings.load_epoch, str) else settings.load_epoch) or Start(
        None, 0
    )


def inference_start(settings: CheckpointSettings, *, verify: bool = False) -> Start:
    if isinstance(settings.load_epoch, str):
        return _start_by_word(settings, settings.load_epoch)
    if start := _named_start(settings, settings.load_epoch or settings.epoch):
        return start
    own = saved(settings.model)
    if epochs := [start for start in own if not start.is_within_epoch]:
        epochs = [start for start in epochs if start.epoch <= settings.num_epochs] or epochs
        return _newest_whole(epochs, with_state=False) if verify else epochs[-1]
    if settings.allow_random_model_init:
        return Start(None, 0)
    if own:
        raise CheckpointError(f"{settings.model}: no epoch is finished. Train on, or pass ++load {own[-1].prefix}.")
    where = f"{settings.model}.NNN" if settings.model else 'the config, which sets no "model"'
    raise CheckpointError(
        f"there is no checkpoint in {where}. Train first, name one with ++load PATH, or set allow_random_model_init."
    )


def _start_by_word(settings: CheckpointSettings, word: str) -> Start:
    if settings.load or not settings.model:
        remedy = 'Set one of "load" and "load_epoch" to None' if settings.load else 'Set "model"'
        raise ConfigError(f'key "load_epoch": "{word}" chooses among the checkpoints of "model". {remedy}.')
    if word == "average":
        if not exists(prefix := settings.model + AVERAGE):
            raise CheckpointError(f"{prefix}: there is no such checkpoint. Run tfengine average first.")
        return Start(prefix, epoch_of_average(prefix))
    if not (epochs := saved_epochs(settings.model)):
        raise CheckpointError(f"{settings.model}: no epoch is finished, so there is no best one. Train first.")
    best = best_saved(settings, epochs, 1)[0]
    return Start(epochs[best], best)


def best_saved(settings: CheckpointSettings, epochs: Collection[int], count: int) -> list[int]:
    """At most so many of the saved `epochs`, the best first."""
    ranked = best_first(judged_epochs(read_history(settings.rate_file or ""), settings))
    if not (chosen := [epoch for epoch in ranked if epoch in epochs][:count]):
        raise CheckpointError(f"{settings.rate_file}: has no scores of a saved epoch. Train on to add them.")
    return chosen


def _newest_whole(candidates: Sequence[Start], *, with_state: bool) -> Start:
    for start in reversed(candidates):
        if not (fault := fault_of(str(start.prefix), with_state=with_state)):
            return start
        if start is not candidates[0]:
            log.warning(f"{start.prefix} is passed over: {fault}.")
    raise CheckpointError(
        f"{candidates[0].prefix}: {fault}, and there is no earlier checkpoint. "
        "Restore it, or move the checkpoints away to train from the start."
    )


def _named_start(settings: CheckpointSettings, epoch: int | None) -> Start | None:
    epoch = max(epoch or 0, 0)
    if not settings.load:
        return _own(settings, epoch) if epoch else None
    prefix = _existing("load", settings.load)
    number = re.search(NUMBERING + "$", prefix)
    if number and number[3] and not epoch:
        return Start(prefix, int(number[2]) - 1, int(number[3]))
    return Start(prefix, epoch or (int(number[2]) if number else epoch_of_average(prefix)))


def _own(settings: CheckpointSettings, epoch: int) -> Start:
    if not settings.model:
        raise ConfigError(f'key "model": is not set, so there is no checkpoint of epoch {epoch}. Set it, or "load".')
    if epoch not in (epochs := saved_epochs(settings.model)):
        found = (
            f'Set "load_epoch" or "start_epoch" by the saved epochs {", ".join(map(str, epochs))}.'
            if epochs
            else "Train first."
        )
        raise CheckpointError(f"{settings.model}.{epoch:03d}: there is no such checkpoint. {found}")
    return Start(epochs[epoch], epoch)


def _existing(key: str, path: str) -> str:
    return existing_prefix(f'key "{key}"', path)
