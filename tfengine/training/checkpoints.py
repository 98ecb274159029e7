"""The checkpoints of a run, `<model>.001` and so on, and which one to start from."""

import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tfengine.config.settings import CheckpointSettings
from tfengine.errors import CheckpointError, ConfigError
from tfengine.training.average_note import AVERAGE, epoch_of_average
from tfengine.training.best import best_first, judged_epochs
from tfengine.training.checkpoint_files import exists, fault_of
from tfengine.training.rate_file import read_history

log = logging.getLogger(__name__)
NUMBERING = r"(\.pretrain)?\.(\d{3}|[1-9]\d{3,})(?:\.step(\d{6,}))?"


@dataclass(frozen=True)
class Start:
    """The checkpoint to load, if any, the epoch that counts as finished, and the steps made in the next."""

    prefix: str | None
    epoch: int
    steps: int | None = None

    @property
    def is_within_epoch(self) -> bool:
        return self.steps is not None

    @property
    def network_epoch(self) -> int:
        """The epoch whose network the checkpoint has."""
        return max(self.epoch + self.is_within_epoch, 1)

    @property
    def begins_training(self) -> bool:
        return not self.epoch and not self.is_within_epoch

    @property
    def progress(self) -> tuple[int, int]:
        return self.epoch, -1 if self.steps is None else self.steps


def checkpoint_of(model: str, epoch: int, steps: int | None = None, *, is_pretraining: bool) -> Start:
    """That of the end of an epoch or, with `steps`, from within it."""
    prefix = f"{model}{'.pretrain' * is_pretraining}.{epoch:03d}"
    return Start(prefix, epoch) if steps is None else Start(f"{prefix}.step{steps:06d}", epoch - 1, steps)


def saved(model: str | None, ending: str = ".index") -> list[Start]:
    """The checkpoints that have a file with this ending, the oldest first."""
    folder, name = os.path.split(model or "")
    pattern = re.compile(re.escape(name) + NUMBERING + re.escape(ending))
    files = sorted(os.listdir(folder or "."), reverse=True) if model and os.path.isdir(folder or ".") else []
    found = [
        checkpoint_of(str(model), int(match[2]), match[3] and int(match[3]), is_pretraining=bool(match[1]))  # type: ignore[arg-type]
        for match in filter(None, map(pattern.fullmatch, files))
    ]
    return sorted(found, key=lambda start: start.progress)


def saved_epochs(model: str | None) -> dict[int, str]:
    return {start.epoch: str(start.prefix) for start in saved(model) if not start.is_within_epoch}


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


def without_ending(path: str) -> str:
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)


def existing_prefix(owner: str, path: str) -> str:
    prefix = without_ending(path)
    if not exists(prefix):
        raise CheckpointError(f"{owner}: there is no checkpoint {prefix} (no file {prefix}.index). Check the path.")
    return prefix
