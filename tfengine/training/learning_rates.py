"""Compute the learning rate of an epoch from the settings and the scores of the epochs before it."""

import itertools
import math
from collections.abc import Callable

from tfengine.checkpoints.learning_rate_file import EpochRecord, History
from tfengine.checkpoints.selection.best import LAST_OF_SETUP, newbob_score_key
from tfengine.config.keys.measures import as_cost
from tfengine.config.keys.settings import RateSettings
from tfengine.config.stages import Stage
from tfengine.errors import CheckpointError, ConfigError

CONFIGURED_RATE = "configured_learning_rate"
"""The key under which an epoch's record stores what `configured_rate` returned when it was trained."""


def choose_rate(epoch: int, history: History, stage: Stage) -> float:
    """Return the learning rate of an epoch.

    If the learning-rate file has an entry for the epoch, that sets the rate. It is an error if the user has explicitly
    asked for another.
    """
    rate, checkpoints = rate_in_stage(epoch, history, stage), stage.settings.checkpoints
    _refuse_fall_to_default(epoch, history, stage, rate)
    if epoch not in history or math.isclose(entered := history[epoch].learning_rate, rate):
        return rate
    is_first_of_override = "learning_rate" in checkpoints.overridden and epoch - 1 not in history
    if is_first_of_override or is_rate_edited(epoch, history, stage) or stage.settings.rates.listed.get(epoch) == rate:
        raise CheckpointError(
            f"{checkpoints.rate_file}: sets the learning rate of epoch {epoch} to {entered:g}, but the config asks for "
            f"{rate:g}. Remove that entry, or make them agree."
        )
    return entered


def _refuse_fall_to_default(epoch: int, history: History, stage: Stage, rate: float) -> None:
    """Raise if an edit of the config has left the epoch with only the default rate.

    That rate would ruin most models. It exists for configs that have relied on it from the start.
    """
    rates = stage.settings.rates
    is_given = stage.is_rate_set or stage.learning_rate is not None or any(number <= epoch for number in rates.listed)
    if is_given or rate != rates.learning_rate:
        return
    is_removed = not stage.settings.checkpoints.overridden.isdisjoint({"learning_rate", "learning_rates"})
    if (is_removed and not rates.listed) or is_rate_edited(epoch, history, stage):
        raise ConfigError(
            f'key "learning_rate": is not set, and "learning_rates" no longer gives epoch {epoch} a rate, so it would '
            f'fall to the default of {rate:g}. Set "learning_rate", or pass ++learning_rate RATE.'
        )


def rate_in_stage(epoch: int, history: History, stage: Stage) -> float:
    """Return the rate that the config and the learning-rate control give an epoch, ignoring the file's own entry.

    Pretraining and the epoch after it bypass the control. After an edit of the rate, the control starts from the new
    one.
    """
    rates, pretrain_rate = stage.settings.rates, stage.settings.stages.pretrain_learning_rate
    if stage.learning_rate is not None:
        return stage.learning_rate
    if rates.use_learning_rate_control_always or not (stage.is_pretraining or stage.follows_pretraining):
        is_edited = is_rate_edited(epoch, history, stage)
        return configured_rate(epoch, rates) if is_edited else rate_for_epoch(epoch, history, rates)
    if stage.is_pretraining and pretrain_rate is not None:
        return pretrain_rate
    return rates.listed.get(epoch, rates.learning_rate)


def configured_rate(epoch: int, settings: RateSettings) -> float:
    """Return the rate that the config gives an epoch, before any learning-rate control."""
    listed = settings.listed
    reached = [number for number in listed if number <= epoch]
    return listed[max(reached)] if reached else settings.learning_rate


def is_rate_edited(epoch: int, history: History, stage: Stage) -> bool:
    """Return whether the config now gives the previous epoch another rate than it did when that was trained."""
    if epoch - 1 not in history:
        return False
    rate, stages = configured_rate(epoch - 1, stage.settings.rates), stage.settings.stages
    if (before := history[epoch - 1].meta.get(CONFIGURED_RATE)) is not None:
        return bool(before != rate)
    # Files of RETURNN and of older releases do not record the configured rate. If it is unedited, some epoch
    # was trained with it, unless each stage sets its own.
    is_staged = stages.get_network or (stages.pretrain and stage.settings.rates.use_learning_rate_control_always)
    return not is_staged and not any(math.isclose(record.learning_rate, rate) for record in history.values())


def rate_for_epoch(epoch: int, history: History, settings: RateSettings) -> float:
    """Return the epoch's entry in `learning_rates` or, after that list, what Newbob makes of the last rate."""
    listed = settings.listed
    if epoch in listed:
        return listed[epoch]
    known = {number: EpochRecord(rate) for number, rate in listed.items()} | history
    past = [known[number] for number in sorted(known) if number < epoch]
    if not past:
        return settings.learning_rate
    rate, patience = past[-1].learning_rate, settings.learning_rate_control_min_num_epochs_per_new_lr
    is_too_new = [record.learning_rate for record in past[-patience:]] != [rate] * patience
    if settings.learning_rate_control == "constant" or (patience > 1 and is_too_new):
        return rate
    change = _change_of_score(epoch, past, settings)
    if change is None:
        return rate
    is_absolute = settings.learning_rate_control == "newbob_abs"
    threshold = settings.newbob_error_threshold if is_absolute else settings.newbob_relative_error_threshold
    if change > threshold:
        decayed = _apply(settings.learning_rate_decay or settings.newbob_learning_rate_decay, rate)
        return max(decayed, settings.min_learning_rate)
    grow_below = settings.newbob_relative_error_grow_threshold
    if settings.learning_rate_control == "newbob_multi_epoch" and grow_below is not None and change >= grow_below:
        return rate
    return _apply(settings.learning_rate_growth or settings.newbob_learning_rate_growth, rate)


def _apply(change: float | Callable[[float], float], rate: float) -> float:
    """Return the rate after a decay or growth, which is a factor or a function of the rate."""
    return float(change(rate)) if callable(change) else rate * change


def _change_of_score(epoch: int, past: list[EpochRecord], settings: RateSettings) -> float | None:
    """Return the mean change of the score over the epochs that Newbob looks at, or None to keep the rate."""
    span = 1
    if settings.learning_rate_control == "newbob_multi_epoch":
        span = settings.newbob_multi_num_epochs
        if (epoch - 1) % (settings.newbob_multi_update_interval or span):
            return None
    changes = []
    for old, new in itertools.pairwise(past[-span - 1 :]):
        key = newbob_score_key(new.scores, settings)
        if key is None or key != newbob_score_key(old.scores, settings) or old.meta.get(LAST_OF_SETUP):
            return None
        change = as_cost(key, new.scores[key]) - as_cost(key, old.scores[key])
        if settings.learning_rate_control != "newbob_abs" and change:
            reference = old.scores[key] if settings.newbob_relative_error_div_by_old else new.scores[key]
            change = change / abs(reference) if reference else change * math.inf
            if settings.learning_rate_control_relative_error_relative_lr and new.learning_rate > 0:
                change *= settings.learning_rate / new.learning_rate
        changes.append(change)
    return sum(changes) / len(changes) if changes else None
