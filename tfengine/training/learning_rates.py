"""The learning rate of an epoch, as a function of the settings and the epochs before it."""

import itertools
import math
from collections.abc import Callable, Mapping

from tfengine.checkpoints.best import measure
from tfengine.checkpoints.rate_file import EpochRecord, History
from tfengine.config.settings import RateSettings
from tfengine.config.stages import Stage


def rates_in_stage(epoch: int, history: History, stage: Stage) -> tuple[float, float]:
    """The rate to train with, and the one to record. Pretraining and the epoch after it bypass the control."""
    rates, given = stage.settings.rates, stage.learning_rate
    if rates.use_learning_rate_control_always or not (stage.is_pretraining or stage.follows_pretraining):
        rate = rate_for_epoch(epoch, history, rates) if given is None else given
        return rate, rate
    own = stage.settings.stages.pretrain_learning_rate if stage.is_pretraining else None
    rate = rates.learning_rate if own is None else own
    return rate, given or listed_rates(rates).get(epoch) or rate


def rate_for_epoch(epoch: int, history: History, settings: RateSettings) -> float:
    """A listed rate comes first. After the list, the control starts from the last rate used."""
    listed = listed_rates(settings)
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


def listed_rates(settings: RateSettings) -> Mapping[int, float]:
    rates = settings.learning_rates
    if isinstance(rates, Mapping):
        return rates
    return dict(enumerate([rates] if isinstance(rates, int | float) else rates, 1))


def _apply(change: float | Callable[[float], float], rate: float) -> float:
    return float(change(rate)) if callable(change) else rate * change


def _change_of_score(epoch: int, past: list[EpochRecord], settings: RateSettings) -> float | None:
    """The mean change over the epochs that the control looks at. None if it is not to act."""
    span = 1
    if settings.learning_rate_control == "newbob_multi_epoch":
        span = settings.newbob_multi_num_epochs
        if (epoch - 1) % (settings.newbob_multi_update_interval or span):
            return None
    changes = []
    for old, new in itertools.pairwise(past[-span - 1 :]):
        key = measure(new.scores, settings)
        if key is None or key != measure(old.scores, settings):
            return None
        change = new.scores[key] - old.scores[key]
        if settings.learning_rate_control != "newbob_abs" and change:
            reference = (old if settings.newbob_relative_error_div_by_old else new).scores[key]
            change = change / abs(reference) if reference else change * math.inf
            if settings.learning_rate_control_relative_error_relative_lr and new.learning_rate > 0:
                change *= settings.learning_rate / new.learning_rate
        changes.append(change)
    return sum(changes) / len(changes) if changes else None
