"""The checkpoints of a run, `<model>.001` and so on: which one to start from, and which to keep."""

import logging
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfengine.config.settings import CheckpointSettings
from tfengine.errors import CheckpointError, ConfigError, OptionError
from tfengine.options import check_range, parse_options
from tfengine.training.checkpoint_files import exists, remove_checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The checkpoint to load, if any, and the epoch that counts as finished."""

    prefix: str | None
    epoch: int


def epoch_prefix(model: str, epoch: int, *, is_pretraining: bool = False) -> str:
    return f"{model}{'.pretrain' * is_pretraining}.{epoch:03d}"


def saved_epochs(model: str | None) -> dict[int, str]:
    """The prefix of each epoch's checkpoint, in order."""
    if not model:
        return {}
    folder, name = os.path.split(model)
    pattern = re.compile(re.escape(name) + r"(\.pretrain)?\.(\d{3}|[1-9]\d{3,})\.index")
    files = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    found = sorted((int(match[2]), not match[1]) for file in files if (match := pattern.fullmatch(file)))
    return {epoch: epoch_prefix(model, epoch, is_pretraining=not is_plain) for epoch, is_plain in found}


def training_start(settings: CheckpointSettings) -> Start:
    """The run's own newest checkpoint comes before any other, so that the same command goes on where it stopped."""
    if isinstance(settings.start_epoch, int):
        epoch = settings.start_epoch - 1
        if settings.load:
            return Start(_existing("load", settings.load), epoch)
        if epoch:
            return _own(settings, epoch)
    elif saved := saved_epochs(settings.model):
        return _own(settings, max(saved))
    if settings.import_model_train_epoch1:
        return Start(_existing("import_model_train_epoch1", settings.import_model_train_epoch1), 0)
    return _named_start(settings, settings.load_epoch) or Start(None, 0)


def inference_start(settings: CheckpointSettings) -> Start:
    if start := _named_start(settings, settings.load_epoch or settings.epoch):
        return start
    if saved := saved_epochs(settings.model):
        return _own(settings, max([epoch for epoch in saved if epoch <= settings.num_epochs] or saved))
    if settings.allow_random_model_init:
        return Start(None, 0)
    where = f"{settings.model}.NNN" if settings.model else 'the config, which sets no "model"'
    raise CheckpointError(
        f"there is no checkpoint in {where}. Train first, name one with ++load PATH, or set allow_random_model_init."
    )


def _named_start(settings: CheckpointSettings, epoch: int | None) -> Start | None:
    epoch = max(epoch or 0, 0)
    if not settings.load:
        return _own(settings, epoch) if epoch else None
    prefix = _existing("load", settings.load)
    number = re.search(r"\.(\d{3,})$", prefix)
    return Start(prefix, epoch or (int(number[1]) if number else 0))


def _own(settings: CheckpointSettings, epoch: int) -> Start:
    if not settings.model:
        raise ConfigError(f'key "model": is not set, so there is no checkpoint of epoch {epoch}. Set it, or "load".')
    if epoch not in (saved := saved_epochs(settings.model)):
        found = (
            f'Set "load_epoch" or "start_epoch" by the saved epochs {", ".join(map(str, saved))}.'
            if saved
            else "Train first."
        )
        raise CheckpointError(f"{epoch_prefix(settings.model, epoch)}: there is no such checkpoint. {found}")
    return Start(saved[epoch], epoch)


def _existing(key: str, path: str) -> str:
    return existing_prefix(f'key "{key}"', path)


def without_ending(path: str) -> str:
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)


def existing_prefix(owner: str, path: str) -> str:
    prefix = without_ending(path)
    if not exists(prefix):
        raise CheckpointError(f"{owner}: there is no checkpoint {prefix} (no file {prefix}.index). Check the path.")
    return prefix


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

    def kept(self, epochs: Sequence[int], scores: Mapping[int, Mapping[str, float]]) -> set[int]:
        """The last epochs, the best by each score that varies, and those in `keep`."""
        if len(epochs) <= max(self.keep_last_n, self.keep_best_n):
            return set(epochs)
        kept = {*epochs[-self.keep_last_n :], *(_milestones(epochs[-1]) if self.keep is None else self.keep)}
        for key in {key for epoch in epochs for key in scores.get(epoch, ())}:
            ranked = sorted((value, e) for e in epochs if math.isfinite(value := scores.get(e, {}).get(key, math.inf)))
            if ranked and ranked[0][0] != ranked[-1][0]:
                kept.update(epoch for _, epoch in ranked[: self.keep_best_n])
        return kept & set(epochs)

    def run(self, model: str, last_epoch: int, scores: Mapping[int, Mapping[str, float]]) -> None:
        saved = saved_epochs(model)
        epochs = [epoch for epoch in saved if epoch <= last_epoch]
        for epoch in sorted(set(epochs) - self.kept(epochs, scores)):
            remove_checkpoint(saved[epoch])
            log.debug(f"removed {saved[epoch]}")


def _milestones(last: int) -> Collection[int]:
    """RETURNN's default for `keep`: multiples of one number and doublings of another, both growing with the run."""
    long_run = (80 * 2 ** (last // 240).bit_length(), 20)
    every, doubled = (4, 5) if last <= 10 else (20, 5) if last <= 50 else (40, 10) if last <= 100 else long_run
    return {*range(every, last + 1, every), *(doubled * 2**power for power in range(last.bit_length()))}
