"""The base model of a fine-tuning: the entries of `preload_from_files` with `init_for_train`, and `pretrained_model`.

With `frozen_layers` or `lora`, checkpoints leave out the frozen variables that the base supplies.
"""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.weights.base_note import BaseNote, BaseVariable, read_base_note
from tfengine.checkpoints.weights.fine_tuned import BaseReader, as_whole_model
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.checkpoints.weights.source import Shapes, WeightSource
from tfengine.config.keys.fine_tuning import AdapterNames
from tfengine.config.keys.settings import Settings
from tfengine.errors import CheckpointError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.weights.preloads import load_pretrained, preload_entries
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def base_to_leave_out(plan: NetworkPlan, settings: Settings, start: Start) -> BaseNote | None:
    """Return the variables that a training's checkpoints need not hold while they equal the base, or None."""
    if settings.checkpoints.save_frozen_layers or not plan.settings.is_fine_tuning:
        return None
    if not start.begins_training:
        return read_base_note(str(start.prefix)) if start.prefix else None
    frozen = {
        name: tuple(variable.param.shape)
        for name, variable in plan.own_variables.items()
        if not variable.trainable and variable.param.dtype == "float32" and not variable.importer
    }
    variables = {name: BaseVariable.of(value) for name, value in _base_values(settings, frozen)}
    if not variables:
        return None
    sources = [entry.filename for entry in preload_entries(settings, for_training=True).values()]
    if model := settings.checkpoints.pretrained_model:
        sources.append(model.identity)
    note = BaseNote(" and ".join(sources), variables)
    log.info(f"checkpoints leave out {len(variables)} frozen variables, and so need {note.source} to load")
    return note


def open_checkpoint(prefix: str, plan: NetworkPlan, settings: Settings) -> WeightSource:
    """Return a checkpoint as `plan` needs it: with the variables of the config's base, and other adapters merged."""
    stored, note = open_weights(prefix), read_base_note(prefix)
    read_base = _base_reader(prefix, note, plan, settings) if note else None
    return as_whole_model(stored, read_base, adapters_to_keep(stored, plan))


def adapters_to_keep(stored: WeightSource, plan: NetworkPlan) -> list[str]:
    """Return the weights whose stored adapter has the rank and scale of the plan's, and so can be trained on."""
    kept = []
    for weight in plan.adapted_weights:
        left, _, scale = AdapterNames.of(weight)
        has_rank = stored.shapes.get(left) == tuple(plan.variables[left].param.shape)
        if has_rank and stored.read(scale) == np.asarray(plan.variables[scale].param.initializer, np.float32):
            kept.append(weight)
    return kept


def _base_reader(prefix: str, note: BaseNote, plan: NetworkPlan, settings: Settings) -> BaseReader:
    """Return a function that reads a variable of the base. The first call reads all that the plan needs."""
    unread = {name: variable.shape for name, variable in note.variables.items() if name in plan.variables}
    loaded = Arrays()

    def read(name: str) -> np.ndarray:
        problem = f"{prefix}: holds only what was trained, and needs its base model {note.source}."
        if name not in loaded:
            try:
                loaded.update(_base_values(settings, unread | {name: note.variables[name].shape}))
            except CheckpointError as error:
                raise CheckpointError(f"{problem}\n  {error}") from None
            unread.clear()
        if name not in loaded:
            raise CheckpointError(
                f'{problem} No key of the config supplies "{name}". Restore "pretrained_model" or "preload_from_files".'
            )
        return loaded.pop(name)

    return read


def _base_values(settings: Settings, shapes: Shapes) -> Iterator[tuple[str, np.ndarray]]:
    """Yield those of the variables in `shapes` that the base has, each from the source that a training starts from."""
    remaining = dict(shapes)
    for key, entry in reversed(preload_entries(settings, for_training=True).items()):
        selected = {}
        with contextlib.suppress(CheckpointError):  # it selects none of them
            selected = {name: remaining[name] for name in entry.stored_names(remaining)}
        if selected:
            for name, value in load_pretrained(entry, selected, f'key "preload_from_files", entry "{key}"').items():
                del remaining[name]
                yield name, value
    model = settings.checkpoints.pretrained_model
    for name in remaining:
        if model and name in model.variables and name in model.weights.shapes:
            yield name, model.weights.read(name)
