"""`tfengine average`: select checkpoints, and write the mean of their parameters as a new checkpoint."""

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
from tfengine.checkpoints.weights.base_note import BaseNote, read_base_note
from tfengine.checkpoints.weights.bundle import without_ending
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.keys.fine_tuning import AdapterNames, adapted_weights
from tfengine.config.keys.settings import CheckpointSettings
from tfengine.errors import CheckpointError, UserError
from tfengine.locks import hold_lock
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)
DEFAULT_COUNT = 4  # as many as `cleanup_old_models` keeps by default
_MAX_RELATIVE_GAP = 0.2


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The user's selection of checkpoints. At most one field is set."""

    last: int | None = None
    best: int | None = None
    epochs: Sequence[int] | None = None
    checkpoints: Sequence[str] | None = None


@dataclass(frozen=True)
class Average:
    """The written checkpoint, the checkpoints that it is the mean of, and how those were selected."""

    path: str
    checkpoints: list[str]
    chosen_by: str


def average(settings: CheckpointSettings, selection: Selection, output: str | None) -> Average:
    """Write the mean of the selected checkpoints to `output` (default: `<model>.average`), with their vocabularies."""
    prefix = without_ending(output) if output else f"{settings.model}{AVERAGE}"
    if os.path.isdir(prefix) or prefix.endswith(os.sep):
        raise UserError(f"{prefix}: is a folder. Add a name, as in {os.path.join(prefix, 'average')}.")
    if prefix != f"{settings.model}{AVERAGE}" and not is_average(prefix):
        if checkpoint_exists(prefix) or os.path.exists(vocabulary_path(prefix)):
            raise CheckpointError(f"{prefix}: belongs to a model that is not an average. Choose another --output.")
        if re.search(NUMBERING + "$", prefix):
            raise CheckpointError(f"{prefix}: would be taken for an epoch's checkpoint. Choose another --output.")
    sources, chosen_by = _select_checkpoints(settings, selection)
    _write_average(sources, prefix, "--output")
    return Average(prefix, sources, chosen_by)


def average_checkpoints(checkpoints: Sequence[str], output: str) -> str:
    """Write the mean of the named checkpoints, and return its path. Unlike in `average`, it may end in an epoch number.

    Such a name is refused in the folder of a training, which would take the average for one of its epochs.
    """
    prefix = without_ending(output)
    if os.path.isdir(prefix) or prefix.endswith(os.sep):
        raise UserError(f"{prefix}: is a folder. Add a name, as in {os.path.join(prefix, 'average')}.")
    others = [prefix, *saved_epochs(_model_of(prefix)).values()]
    if any(checkpoint_exists(other) and not is_average(other) for other in others):
        raise CheckpointError(f"{prefix}: belongs to a model that is not an average. Choose another --output_path.")
    _write_average([open_weights(path, "--checkpoints").location for path in checkpoints], prefix, "--output_path")
    return prefix


def _model_of(checkpoint: str) -> str:
    """Return a checkpoint's path without its epoch number. The labels and vocabularies are stored under that name."""
    return re.sub(NUMBERING + "$", "", checkpoint)


def _write_average(sources: Sequence[str], prefix: str, flag: str) -> None:
    """Write the mean of `sources` to the checkpoint `prefix`, which the command line names with `flag`."""
    model = _model_of(prefix)
    _check_distinct(sources)
    _check_same_variables(sources)
    vocabularies, labels = _shared_vocabularies(sources), shared_labels(sources)
    base = _shared_base(sources)
    parameters, step = _mean(sources)
    parameters |= _mean_adapters(sources)
    with hold_lock(prefix, flag):
        write_checkpoint(prefix, parameters, step, base=base)
        write_note(prefix, sources, max(map(_epoch_of, sources)))
        write_labels(model, labels)
        if vocabularies:
            write_vocabularies(vocabulary_path(model), vocabularies)
        else:  # the vocabularies of an earlier average would give the labels wrong names
            Path(vocabulary_path(model)).unlink(missing_ok=True)


def _select_checkpoints(settings: CheckpointSettings, selection: Selection) -> tuple[list[str], str]:
    """Return the checkpoints to average, and a phrase that says how they were selected."""
    if selection.checkpoints:
        return [open_weights(path, "--checkpoints").location for path in selection.checkpoints], "as named"
    saved = saved_epochs(settings.model)
    if not saved:
        raise CheckpointError(f"{settings.model}: no epoch is finished. Train first.")
    listing = f"{settings.model} has the epochs {', '.join(map(str, saved))}."
    if selection.epochs:
        for epoch in selection.epochs:
            if epoch not in saved:
                raise CheckpointError(f"there is no checkpoint of epoch {epoch}: {listing} Choose from these.")
        return [saved[epoch] for epoch in selection.epochs], "as named"
    count = selection.last or selection.best or 0
    if count > len(saved):
        raise CheckpointError(
            f'there are no {count} checkpoints: {listing} Ask for fewer, or see "cleanup_old_models".'
        )

    # `ranked` has the saved epochs, most wanted first. `wanted` has the epochs to take if none had been deleted.
    # `comparable` has the saved epochs that are about as good as the first, since worse ones would harm the mean.
    history = read_history(settings.rate_file)
    score_key = selection_score_key(history, settings)
    if selection.last or not (selection.best or score_key or settings.best_epoch_measure):
        ranked, chosen_by = sorted(saved, reverse=True), "the last"
        newest = ranked[0]
        wanted = list(range(newest, newest - count, -1))
        setups = split_by_setup(history)
        setup_start = min(setups[-1], default=0) if len(setups) > 1 else 0
        comparable = [epoch for epoch in ranked if epoch > newest / 2 and epoch >= min(setup_start, newest)]
    else:
        ranked, chosen_by = best_saved(settings, saved, len(saved)), f"the best by {score_key}"
        scores = selection_scores(history, settings)
        wanted = best_first(scores)[:count]
        best = scores[ranked[0]]
        comparable = [epoch for epoch in ranked if scores[epoch] <= best + _MAX_RELATIVE_GAP * abs(best)]

    deleted = [epoch for epoch in wanted if epoch not in saved]
    if deleted and settings.save_interval == 1:
        key = "keep_last_n" if selection.last else "keep_best_n"
        log.warning(f'epoch {deleted[0]} is no longer saved, so another is used. See {key} of "cleanup_old_models".')
    if not count:
        shapes = open_weights(saved[comparable[0]]).shapes
        ranked = [epoch for epoch in comparable if open_weights(saved[epoch]).shapes == shapes]
        if len(ranked) == 1:
            log.info(f"no other saved epoch comes near epoch {ranked[0]}, so only it is used. --best N takes more.")
    return [saved[epoch] for epoch in sorted(ranked[: count or DEFAULT_COUNT])], chosen_by


def _check_distinct(sources: Sequence[str]) -> None:
    seen = set()
    for source in sources:
        file = os.path.realpath(open_weights(source).main_file)
        if file in seen:
            raise CheckpointError(f"{source}: is named twice, so nothing was written. Name each checkpoint once.")
        seen.add(file)


def _check_same_variables(sources: Sequence[str]) -> None:
    """Raise if a checkpoint differs from the last one in the names or shapes of its variables."""
    *others, last = sources
    expected = open_weights(last).shapes
    problems = []
    for source in others:
        shapes = open_weights(source).shapes
        different = sorted(name for name in {*shapes, *expected} if shapes.get(name) != expected.get(name))
        if different:
            name = different[0]
            here = list(shapes[name]) if name in shapes else "missing"
            there = list(expected[name]) if name in expected else "missing"
            more = f" ({len(different) - 1} more differ)" if len(different) > 1 else ""
            problems.append(f'{source}: "{name}" is {here} against {there}{more}')
    if problems:
        heading = f"these checkpoints do not match {last}, so nothing was written. Leave them out."
        raise CheckpointError("\n  ".join([heading, *problems]))


def _shared_vocabularies(sources: Sequence[str]) -> Vocabularies:
    """Return the vocabularies of the checkpoints' models, which must all have the same labels."""
    paths = {source: vocabulary_path(_model_of(source)) for source in sources}
    found = {source: read_vocabularies(path) for source, path in paths.items() if os.path.exists(path)}
    labels = {source: {key: vocabulary.labels for key, vocabulary in own.items()} for source, own in found.items()}
    last = next(reversed(found), "")
    if different := [source for source in found if labels[source] != labels[last]]:
        raise CheckpointError(f"{different[0]}: has other labels than {last}, so nothing was written. Leave it out.")
    return found.get(last, {})


def _shared_base(sources: Sequence[str]) -> BaseNote | None:
    """Return the variables that the checkpoints leave to their base model, which must be the same for all."""
    *others, last = sources
    base = read_base_note(last)
    for source in others:
        other = read_base_note(source)
        if (other and other.variables) != (base and base.variables):
            raise CheckpointError(
                f"{source}: has another base model than {last}, so nothing was written. Leave it out."
            )
    return base


def _mean_adapters(sources: Sequence[str]) -> Arrays:
    """Return LoRA adapters that add the mean of what the sources' adapters add. Their rank is the sum of the ranks.

    The mean of each factor would not do that.
    """
    opened, arrays = list(map(open_weights, sources)), Arrays()
    for left, right, scale in map(AdapterNames.of, adapted_weights(opened[0].shapes)):
        arrays[left] = np.concatenate([weights.read(left) * weights.read(scale) for weights in opened], 1)
        arrays[right] = np.concatenate([weights.read(right) for weights in opened], 0)
        arrays[scale] = np.array(1 / len(sources), np.float32)
    return arrays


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
    """Return the epoch in a checkpoint's name, or the last epoch that an average includes."""
    number = re.search(NUMBERING + "$", source)
    return int(number[2]) if number else epoch_of_average(source)
