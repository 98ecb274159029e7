"""Choose the checkpoint that a task starts from."""

import contextlib
import glob
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.average_note import AVERAGE, epoch_of_average, is_average
from tfengine.checkpoints.checkpoint_files import checkpoint_exists, find_damage
from tfengine.checkpoints.learning_rate_file import is_of_other_run, read_history
from tfengine.checkpoints.names import NUMBERING, Start, list_checkpoints, saved_epochs
from tfengine.checkpoints.selection.best import BEST_AT_STOP, best_first, selection_scores
from tfengine.checkpoints.training_state import TrainingState, read_state
from tfengine.checkpoints.weights.bundle import without_ending
from tfengine.checkpoints.weights.formats import is_same_source, open_weights
from tfengine.config.keys.settings import CheckpointSettings
from tfengine.errors import CheckpointError, ConfigError

log = logging.getLogger(__name__)


def training_start(settings: CheckpointSettings, *, verify: bool = False) -> Start:
    """Return where a training starts. With `verify`, read the checkpoint, and skip it if it is damaged.

    The run's own newest checkpoint comes before any other, so the same command resumes where it stopped.
    """
    own = list_checkpoints(settings.model)
    if isinstance(settings.start_epoch, int) and not (own and _began_at_start_epoch(settings, _stored_origin(own))):
        start = _first_start(settings)
        _refuse_mixing(settings, start, own)
        return start
    if not own:
        return _first_start(settings)
    _refuse_other_origin(settings, own)
    return _newest_intact(own, with_state=True) if verify else own[-1]


def origin_of_run(settings: CheckpointSettings, resumed: TrainingState | None) -> dict[str, Any] | None:
    """Return the config keys that say where the run began. `resumed` is the state of its own checkpoint, if any."""
    given = _given_keys(settings, _origin_keys(settings))
    if isinstance(settings.start_epoch, int):
        earlier = resumed.origin if resumed and resumed.origin else {}
        return earlier | {"start_epoch": settings.start_epoch} | given
    return resumed.origin if resumed else given


def _origin_keys(settings: CheckpointSettings) -> list[str]:
    """Return the config keys that name the checkpoint which a new run starts from."""
    if isinstance(settings.start_epoch, int) and (settings.load or settings.start_epoch > 1):
        return ["load"]
    if settings.import_model_train_epoch1:
        return ["import_model_train_epoch1"]
    # A named `load_epoch`, such as "best", is for the commands that follow the training.
    return ["load"] if isinstance(settings.load_epoch, str) else ["load", "load_epoch"]


def _given_keys(settings: CheckpointSettings, keys: Sequence[str]) -> dict[str, Any]:
    """Return the values of those of the config `keys` that are set."""
    return {key: value for key in keys if (value := getattr(settings, key))}


def _first_start(settings: CheckpointSettings) -> Start:
    """Return where a new run starts: at the checkpoint that the config names, or without one."""
    keys = _origin_keys(settings)
    if "import_model_train_epoch1" in keys:
        return Start(_existing_path(keys[0], str(settings.import_model_train_epoch1)), 0)
    if isinstance(settings.start_epoch, int) and keys == ["load"]:
        epoch = settings.start_epoch - 1
        if settings.load:
            return Start(_existing_path("load", settings.load), epoch)
        if epoch:
            return _own_checkpoint(settings, epoch)
    named = _named_start(settings, settings.load_epoch if isinstance(settings.load_epoch, int) else None)
    return named or Start(None, 0)


def _newest_state(own: Sequence[Start]) -> TrainingState | None:
    """Return the training state, without arrays, of the newest checkpoint whose state file is not damaged."""
    for start in reversed(own):
        with contextlib.suppress(CheckpointError):  # a damaged checkpoint is reported once it is chosen
            return read_state(str(start.prefix), with_arrays=False)
    return None


def _stored_origin(own: Sequence[Start]) -> dict[str, Any] | None:
    return state.origin if (state := _newest_state(own)) else None


def _began_at_start_epoch(settings: CheckpointSettings, origin: Mapping[str, Any] | None) -> bool:
    """Return whether the stored run was started with the current `start_epoch`, so that it is to be resumed."""
    wanted = _given_keys(settings, ["start_epoch", *_origin_keys(settings)])
    return origin is not None and wanted.items() <= origin.items()


def _refuse_mixing(settings: CheckpointSettings, start: Start, own: Sequence[Start]) -> None:
    """Raise unless `start_epoch` continues from the model's newest checkpoint, or the model has none."""
    if own and not (start.progress == own[-1].progress and _is_same(start.prefix, own[-1].prefix)):
        load = f" and ++load {start.prefix}" if start.prefix and not settings.load else ""
        raise ConfigError(
            f'key "start_epoch": {settings.model} has checkpoints up to {own[-1].prefix}, and a run from epoch '
            f"{settings.start_epoch} would overwrite them or mix with them. Pass another ++model{load}, move them "
            'away, or remove "start_epoch" to resume.'
        )


def _refuse_other_origin(settings: CheckpointSettings, own: Sequence[Start]) -> None:
    """Raise if the config names another checkpoint to start from than the one that this run began with.

    The run resumes from its own checkpoint, so the key would be ignored. A config file may name one of the run's own
    checkpoints, for the commands that follow the training.
    """
    given = _given_keys(settings, _origin_keys(settings))
    origin = _stored_origin(own) if given else None
    if origin is None:
        return
    for key, value in given.items():
        if value == origin.get(key) or _is_same(value, origin.get(key)):
            continue
        if key in settings.overridden:
            is_harmless = value == own[-1].epoch if key == "load_epoch" else _is_same(value, own[-1].prefix)
        else:
            is_harmless = key == "load_epoch" or os.path.realpath(value).startswith(
                f"{os.path.realpath(settings.model)}."
            )
        if not is_harmless:
            name = f"++{key}" if key in settings.overridden else f'key "{key}"'
            raise ConfigError(
                f"{name} has no effect: {settings.model} has checkpoints of a run that began otherwise, and the "
                f'training resumes from {own[-1].prefix}. Choose another "model", or remove it.'
            )


def _is_same(one: object, other: object) -> bool:
    """Return whether both values are paths of the same checkpoint."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return False
    return is_same_source(one, other)


def inference_start(settings: CheckpointSettings, *, verify: bool = False) -> Start:
    """Return the checkpoint for a task that does not train: the one that the config names, or else the last epoch.

    After early stopping, the best epoch takes the place of the last. With `verify`, a damaged last epoch is skipped.
    """
    own = list_checkpoints(settings.model)
    epochs = [start for start in own if not start.is_within_epoch]
    settings = _without_usual_choice(_without_origin(settings, epochs), epochs)
    _refuse_ignored_choice(settings)
    # The file's own "num_epochs" sets no bound: the training may have had a higher one on its command line.
    last = settings.num_epochs if "num_epochs" in settings.overridden else 0
    if isinstance(settings.load_epoch, str):
        named: Start | None = _best_or_average(settings, settings.load_epoch)
    else:
        named = _named_start(_with_link_followed(settings), settings.load_epoch or settings.epoch)
    if named and 0 < last < named.epoch:
        raise ConfigError(f"++num_epochs has no effect, since {named.prefix} is asked for. Remove one of the two.")
    if named:
        return named
    if epochs:
        if not (epochs := [start for start in epochs if not last or start.epoch <= last]):
            raise CheckpointError(f"{settings.model}: has no checkpoint up to epoch {last}. Remove ++num_epochs.")
        if "load_epoch" not in settings.overridden and not last:
            epochs = _until_best_at_stop(settings, epochs)
        return _newest_intact(epochs, with_state=False) if verify else epochs[-1]
    if own:
        raise CheckpointError(
            f"{settings.model}: no epoch is finished. Finish an epoch, or pass ++load {own[-1].prefix}."
        )
    if settings.allow_random_model_init or settings.pretrained_model:
        return Start(None, 0)
    raise CheckpointError(
        f"there is no checkpoint in {settings.model}.NNN. Train first, name one with ++load PATH, or set "
        "allow_random_model_init."
    )


def _until_best_at_stop(settings: CheckpointSettings, epochs: list[Start]) -> list[Start]:
    """Return the saved `epochs` up to the best if the training has stopped early after the last, or else all."""
    history = {}
    with contextlib.suppress(CheckpointError):  # the last epoch needs no scores
        history = read_history(settings.rate_file)
    best = history[epochs[-1].epoch].meta.get(BEST_AT_STOP, 0) if epochs[-1].epoch in history else 0
    if best in [start.epoch for start in epochs]:
        state = _newest_state(epochs)
        if not (state and is_of_other_run(history, state.history)):
            return [start for start in epochs if start.epoch <= best]
    if not history and len(epochs) > 1 and settings.early_stopping_patience:
        raise CheckpointError(
            f"{settings.rate_file}: is missing or damaged, and tells whether the training has stopped early and which "
            f"epoch is the best. Restore it, or choose one, as with ++load_epoch {epochs[-1].epoch}."
        )
    return epochs


def _with_link_followed(settings: CheckpointSettings) -> CheckpointSettings:
    """If `load` is a symbolic link without an epoch number, such as `best`, replace it by the checkpoint behind it.

    The target's name tells the epoch, and with it the network. Its labels and vocabularies are stored beside it.
    """
    if not settings.load:
        return settings
    prefix = _existing_path("load", settings.load)
    if re.search(NUMBERING + "$", prefix) or is_average(prefix):
        return settings
    target = prefix
    while os.path.islink(index := f"{target}.index") and not re.search(NUMBERING + "$", target):
        target = without_ending(os.path.join(os.path.dirname(index), os.readlink(index)))
    is_whole_target = re.search(NUMBERING + "$", target) and all(
        os.path.exists(target + ending) and os.path.samefile(prefix + ending, target + ending)
        for ending in (file.removeprefix(prefix) for file in glob.glob(f"{glob.escape(prefix)}.data-*"))
    )
    return replace(settings, load=target) if is_whole_target else settings


def _without_origin(settings: CheckpointSettings, epochs: Sequence[Start]) -> CheckpointSettings:
    """Return the settings without `load`, if that only names the checkpoint which the training began with.

    A config that fine-tunes should use the model that it has trained, not the one that it started from.
    """
    if not settings.load or "load" in settings.overridden:
        return settings
    origin = _stored_origin(epochs) or {}
    if not _is_same(settings.load, origin.get("load")):
        return settings
    is_of_origin = "load_epoch" not in settings.overridden and settings.load_epoch == origin.get("load_epoch")
    return replace(settings, load=None, load_epoch=None if is_of_origin else settings.load_epoch)


def _without_usual_choice(settings: CheckpointSettings, epochs: Sequence[Start]) -> CheckpointSettings:
    """Drop the file's `load_epoch = "best"` if `++load` names a checkpoint, or no epoch is saved."""
    if not isinstance(settings.load_epoch, str) or "load_epoch" in settings.overridden:
        return settings
    is_replaced = settings.load and "load" in settings.overridden
    is_untrained = settings.load_epoch == "best" and not epochs and not settings.load
    return replace(settings, load_epoch=None) if is_replaced or is_untrained else settings


def _refuse_ignored_choice(settings: CheckpointSettings) -> None:
    """Raise if the config file's `load` would make an override of the model or the epoch ineffective."""
    if not settings.load or "load" in settings.overridden:
        return
    number = re.search(NUMBERING + "$", without_ending(settings.load))
    epochs = [key for key in ("load_epoch", "epoch") if number and getattr(settings, key) not in (None, int(number[2]))]
    if ignored := settings.overridden & {"model", *epochs}:
        raise ConfigError(f'++{min(ignored)} has no effect, since "load" names {settings.load}. Add ++load None.')


def _best_or_average(settings: CheckpointSettings, word: str) -> Start:
    """Return the checkpoint for a `load_epoch` of "best" or "average"."""
    if settings.load:
        raise ConfigError(
            f'key "load_epoch": "{word}" chooses among the checkpoints of "model". Set one of "load" and "load_epoch" '
            "to None."
        )
    if word == "average":
        if not checkpoint_exists(prefix := settings.model + AVERAGE):
            raise CheckpointError(f"{prefix}: there is no such checkpoint. Run tfengine average first.")
        return Start(prefix, epoch_of_average(prefix))
    if not (epochs := saved_epochs(settings.model)):
        raise CheckpointError(f"{settings.model}: no epoch is finished, so there is no best one. Train first.")
    is_copied_alone = not os.path.exists(settings.rate_file) and len(epochs) == 1
    best = min(epochs) if is_copied_alone else best_saved(settings, epochs, 1)[0]
    return Start(epochs[best], best)


def best_saved(settings: CheckpointSettings, epochs: Collection[int], count: int) -> list[int]:
    """Return at most `count` of the saved `epochs`, the best first."""
    history, state = read_history(settings.rate_file), _newest_state(list_checkpoints(settings.model))
    if not history:
        raise CheckpointError(
            f"{settings.rate_file}: is missing or empty, so the best epoch is unknown. Copy it with the checkpoints, "
            "or name an epoch with ++load_epoch."
        )
    if state and is_of_other_run(history, state.history):
        raise CheckpointError(
            f"{settings.rate_file}: has the scores of another run than {settings.model}. Give each model its own "
            '"learning_rate_file". tfengine train then restores the scores from the checkpoint.'
        )
    ranked = best_first(selection_scores(history, settings))
    if not (chosen := [epoch for epoch in ranked if epoch in epochs][:count]):
        raise CheckpointError(f"{settings.rate_file}: has no scores of a saved epoch. Resume the training to add them.")
    return chosen


def _newest_intact(candidates: Sequence[Start], *, with_state: bool) -> Start:
    """Return the newest of the checkpoints that is not damaged, with a warning for each that is skipped."""
    for start in reversed(candidates):
        if not (damage := find_damage(str(start.prefix), with_state=with_state)):
            return start
        if start is not candidates[0]:
            log.warning(f"{start.prefix} is skipped: {damage}.")
    raise CheckpointError(
        f"{candidates[0].prefix}: {damage}, and there is no earlier checkpoint. "
        "Restore it, or move the checkpoints away to train from the start."
    )


def _named_start(settings: CheckpointSettings, epoch: int | None) -> Start | None:
    """Return the checkpoint that `load` or else `epoch` names, or None if neither is set.

    With `load`, `epoch` says which epoch the checkpoint counts as. By default its name tells.
    """
    epoch = max(epoch or 0, 0)
    if not settings.load:
        return _own_checkpoint(settings, epoch) if epoch else None
    prefix = _existing_path("load", settings.load)
    if epoch:
        return Start(prefix, epoch)
    number = re.search(NUMBERING + "$", prefix)
    if not number:
        return Start(prefix, epoch_of_average(prefix))
    if number[3]:
        return Start(prefix, int(number[2]) - 1, int(number[3]))
    return Start(prefix, int(number[2]))


def _own_checkpoint(settings: CheckpointSettings, epoch: int) -> Start:
    """Return the model's checkpoint of an epoch, or raise an error that lists the saved epochs."""
    if epoch not in (epochs := saved_epochs(settings.model)):
        found = (
            f'Set "load_epoch" or "start_epoch" by the saved epochs {", ".join(map(str, epochs))}.'
            if epochs
            else "Train first."
        )
        raise CheckpointError(f"{settings.model}.{epoch:03d}: there is no such checkpoint. {found}")
    return Start(epochs[epoch], epoch)


def _existing_path(key: str, path: str) -> str:
    return open_weights(path, f'key "{key}"').location
