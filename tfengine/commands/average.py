"""`tfengine average`: choose checkpoints, and write the mean of their parameters as another."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfengine.checkpoints.average_note import AVERAGE, epoch_of_average, is_average, write_note
from tfengine.checkpoints.checkpoint_files import checkpoint_exists, write_checkpoint
from tfengine.checkpoints.labels import shared_labels, write_labels
from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.checkpoints.names import NUMBERING, saved_epochs
from tfengine.checkpoints.selection.best import best_first, selection_score_key, selection_scores, split_by_setup
from tfengine.checkpoints.selection.start import best_saved
from tfengine.checkpoints.vocabularies import Vocabularies, read_vocabularies, vocabulary_path, write_vocabularies
from tfengine.checkpoints.weights.bundle import without_ending
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.keys.settings import CheckpointSettings
from tfengine.errors import CheckpointError, UserError
from tfengine.locks import hold_lock
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)
USUAL_COUNT = 4  # as many as `cleanup_old_models` keeps by default
_MOST_WORSE = 0.2


@dataclass(frozen=True, kw_only=True)
class Choice:
    """At most one is set."""

    last: int | None = None
    best: int | None = None
    epochs: Sequence[int] | None = None
    checkpoints: Sequence[str] | None = None


@dataclass(frozen=True)
class Average:
    path: str
    checkpoints: list[str]
    chosen_by: str


def average(settings: CheckpointSettings, choice: Choice, output: str | None) -> Average:
    prefix = without_ending(output) if output else f"{settings.model}{AVERAGE}"
    if os.path.isdir(prefix) or prefix.endswith(os.sep):
        raise UserError(f"{prefix}: is a folder. Add a name, as in {os.path.join(prefix, 'average')}.")
    if prefix != f"{settings.model}{AVERAGE}" and not is_average(prefix):
        if checkpoint_exists(prefix) or os.path.exists(vocabulary_path(prefix)):
            raise CheckpointError(f"{prefix}: belongs to a model that is no average. Choose another --output.")
        if re.search(NUMBERING + "$", prefix):
            raise CheckpointError(f"{prefix}: would be taken for an epoch's checkpoint. Choose another --output.")
    sources, chosen_by = _chosen(settings, choice)
    _check_distinct(sources)
    _check_alike(sources)
    vocabularies, labels = _shared_vocabularies(sources), shared_labels(sources)
    parameters, step = _mean(sources)
    with hold_lock(prefix, "--output"):
        write_checkpoint(prefix, parameters, step)
        write_note(prefix, sources, max(map(_epoch_of, sources)))
        write_labels(prefix, labels)
        if vocabularies:
            write_vocabularies(vocabulary_path(prefix), vocabularies)
        else:  # those of an earlier average would give the labels wrong names
            Path(vocabulary_path(prefix)).unlink(missing_ok=True)
    return Average(prefix, sources, chosen_by)


def _chosen(settings: CheckpointSettings, choice: Choice) -> tuple[list[str], str]:
    if choice.checkpoints:
        return [open_weights(path, "--checkpoints").location for path in choice.checkpoints], "as named"
    if not (saved := saved_epochs(settings.model)):
        raise CheckpointError(f"{settings.model}: no epoch is finished. Train first.")
    listing = f"{settings.model} has the epochs {', '.join(map(str, saved))}."
    if missing := [epoch for epoch in choice.epochs or () if epoch not in saved]:
        raise CheckpointError(f"there is no checkpoint of epoch {missing[0]}: {listing} Choose from these.")
    if choice.epochs:
        return [saved[epoch] for epoch in choice.epochs], "as named"
    if (count := choice.last or choice.best or 0) > len(saved):
        raise CheckpointError(
            f'there are no {count} checkpoints: {listing} Ask for fewer, or see "cleanup_old_models".'
        )
    history = read_history(settings.rate_file)
    score = selection_score_key(history, settings)
    if choice.last or not (choice.best or score or settings.best_epoch_measure):
        ranked, chosen_by = sorted(saved, reverse=True), "the last"
        wanted = list(range(ranked[0], ranked[0] - count, -1))
        first = min(split_by_setup(history)[-1], default=0) if len(split_by_setup(history)) > 1 else 0
        near = [epoch for epoch in ranked if 2 * epoch > ranked[0] and epoch >= min(first, ranked[0])]
    else:
        ranked, chosen_by = best_saved(settings, saved, len(saved)), f"the best by {score}"
        scores = selection_scores(history, settings)
        wanted, best = best_first(scores)[:count], scores[ranked[0]]
        near = [epoch for epoch in ranked if scores[epoch] <= best + _MOST_WORSE * abs(best)]
    if settings.save_interval == 1 and (lost := [epoch for epoch in wanted if epoch not in saved]):
        key = "keep_last_n" if choice.last else "keep_best_n"
        log.warning(f'epoch {lost[0]} is no longer saved, so another stands in. See {key} of "cleanup_old_models".')
    if not count:  # much worse epochs would drag the mean down
        ranked = [epoch for epoch in near if open_weights(saved[epoch]).shapes == open_weights(saved[near[0]]).shapes]
        if len(ranked) == 1:
            log.info(f"no other saved epoch comes near epoch {ranked[0]}, so it stands alone. --best N takes more.")
    return [saved[epoch] for epoch in sorted(ranked[: count or USUAL_COUNT])], chosen_by


def _check_distinct(sources: Sequence[str]) -> None:
    places = [os.path.realpath(open_weights(source).main_file) for source in sources]
    if repeated := [source for at, source in enumerate(sources) if places[at] in places[:at]]:
        raise CheckpointError(f"{repeated[0]}: is named twice, so nothing was written. Name each checkpoint once.")


def _check_alike(sources: Sequence[str]) -> None:
    *others, last = sources
    shapes, faults = open_weights(last).shapes, []
    for source in others:
        own = open_weights(source).shapes
        if different := sorted(name for name in {*own, *shapes} if own.get(name) != shapes.get(name)):
            here, there = (list(x[different[0]]) if different[0] in x else "missing" for x in (own, shapes))
            more = f" ({len(different) - 1} more differ)" * (len(different) > 1)
            faults.append(f'{source}: "{different[0]}" is {here} against {there}{more}')
    if faults:
        heading = f"these checkpoints do not match {last}, so nothing was written. Leave them out."
        raise CheckpointError("\n  ".join([heading, *faults]))


def _shared_vocabularies(sources: Sequence[str]) -> Vocabularies:
    paths = {source: vocabulary_path(re.sub(NUMBERING + "$", "", source)) for source in sources}
    found = {source: read_vocabularies(path) for source, path in paths.items() if os.path.exists(path)}
    labels = {source: {key: vocabulary.labels for key, vocabulary in own.items()} for source, own in found.items()}
    last = next(reversed(found), "")
    if different := [source for source in found if labels[source] != labels[last]]:
        raise CheckpointError(f"{different[0]}: has other labels than {last}, so nothing was written. Leave it out.")
    return found.get(last, {})


def _mean(sources: Sequence[str]) -> tuple[Arrays, int]:
    """Return the mean of each variable, and the highest global step. One array is read at a time.

    Integer variables, which RETURNN's checkpoints have as counters, take the value of the last checkpoint.
    """
    sums, counters, dtypes, steps = Arrays(), Arrays(), {}, []
    for number, source in enumerate(sources, 1):
        log.info(f"reading {source} ({number} of {len(sources)})")
        weights = open_weights(source)
        steps.append(weights.global_step())
        for name in weights.shapes:
            value = weights.read(name)
            if value.dtype.kind in "iub":
                counters[name] = value
            elif value.dtype.kind == "f":
                if not np.isfinite(value).all():
                    raise CheckpointError(f'{source}: "{name}" is not finite, so nothing was written. Leave it out.')
                sums[name] = sums.get(name, 0) + value.astype(np.float64)
                dtypes[name] = value.dtype
    means = {name: np.asarray(total / len(sources), dtypes[name]) for name, total in sums.items()}
    return means | counters, max(steps)


def _epoch_of(source: str) -> int:
    return int(number[2]) if (number := re.search(NUMBERING + "$", source)) else epoch_of_average(source)
