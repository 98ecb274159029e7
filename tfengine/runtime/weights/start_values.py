"""Compute the values that a network's variables start from: loaded from a weight source, or newly initialised."""

import itertools
import logging
import zlib
from collections.abc import Collection

import numpy as np

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.training_state import TrainingState, read_state
from tfengine.checkpoints.weights.formats import is_same_source, open_weights
from tfengine.checkpoints.weights.loading import read_variables
from tfengine.config.keys.fine_tuning import selects
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.errors import ConfigError
from tfengine.network.emit.initial_values import computed_initial_values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.paths import user_path
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.initializers import initial_value
from tfengine.runtime.weights.base_model import open_checkpoint
from tfengine.runtime.weights.preloads import load_pretrained, preload_entries
from tfengine.runtime.weights.pretrained_values import pretrained_values, pretrained_variables
from tfengine.runtime.weights.resizing import copy_overlap
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def shapes_of(plan: NetworkPlan) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of the network's variables, by name."""
    return {name: tuple(variable.param.shape) for name, variable in plan.variables.items()}


def start_values(
    plan: NetworkPlan, settings: Settings, start: Start, given: Arrays | None = None, *, logs_checkpoint: bool = True
) -> tuple[Arrays, int]:
    """Return the value of every variable, and the global step.

    Each variable comes from the first of these that has it: `given`, `preload_from_files`, the checkpoint of `start`,
    `pretrained_model`, its sub-network's `load_on_init`, its initializer.
    """
    shapes = shapes_of(plan)
    arrays, global_step, importers = dict(given or {}), 0, active_importers(plan, settings, start)
    for key, preload in active_preloads(settings, start).items():
        own_shapes = {name: shapes[name] for name in plan.own_variables if name not in (given or ())}
        loaded = load_pretrained(preload, own_shapes, f'key "preload_from_files", entry "{key}"', importers)
        refuse_replacing_trained(key, preload, loaded, settings, start)
        arrays |= loaded
    if start.prefix:
        checkpoint = open_checkpoint(start.prefix, plan, settings)
        remaining = {name: shape for name, shape in shapes.items() if name not in arrays}
        remaining |= {name: checkpoint.shapes[name] for name in importers.keys() & remaining & checkpoint.shapes.keys()}
        optional = {name for name, variable in plan.variables.items() if variable.param.is_optional}
        optional.update(pretrained_variables(settings))
        arrays |= read_variables(checkpoint, remaining, optional={*optional, *importers, *load_on_init_sources(plan)})
        global_step = checkpoint.global_step()
        if logs_checkpoint:
            log.info(f"loaded {start.prefix}")
    unfit = {
        name: arrays.pop(name)
        for name, mode in importers.items()
        if name in arrays and (mode == "reset" or arrays[name].shape != shapes[name])
    }
    arrays |= pretrained_values(plan, settings, start, given={*arrays, *unfit})
    if plan.adapted_weights and start.begins_training and settings.run.task == "train":
        _refuse_untrained_under_lora(plan, {*arrays, *unfit, *load_on_init_sources(plan)})
    arrays = with_initial_values(plan, settings.run.random_seed, arrays)
    for name, stored in unfit.items():
        keeps_part = importers[name] == "subset" and stored.ndim == len(shapes[name])
        if keeps_part:
            arrays[name] = copy_overlap(stored, None, arrays[name], plan.variables[name].param)
        log.info(f'custom_param_importer: "{name}" is {"loaded in part" if keeps_part else "not loaded"}')
    return arrays, global_step


def _refuse_untrained_under_lora(plan: NetworkPlan, loaded: Collection[str]) -> None:
    """Raise for a variable that only `lora` would keep at its random initial value, such as that of a new head."""
    for name, variable in plan.own_variables.items():
        path = user_path(variable.layer)
        is_meant_to_train = variable.param.trainable and plan.layers[variable.layer].parsed.variables.trainable
        is_frozen_by_lora = not (variable.trainable or selects(plan.settings.frozen_layers, path))
        if name not in loaded and is_meant_to_train and is_frozen_by_lora:
            raise ConfigError(
                f'key "lora": would freeze "{name}" at its initial value, as no pretrained weights supply it. '
                f'Add "{path}" to the entry "also_train", or load it with "preload_from_files".'
            )


def active_importers(plan: NetworkPlan, settings: Settings, start: Start) -> dict[str, str]:
    """Return the option `custom_param_importer` by variable, if a training begins. Later, it would undo training."""
    if not (start.begins_training and settings.run.task in ("train", "initialize_model")):
        return {}
    return {name: variable.importer for name, variable in plan.variables.items() if variable.importer}


def active_preloads(settings: Settings, start: Start) -> dict[str, Pretrained]:
    """Return the entries of `preload_from_files` that apply now, by key.

    Entries with `init_for_train` apply when a training begins, and the others outside training.
    """
    task = settings.run.task
    chosen = {} if task == "train" else preload_entries(settings, for_training=False)
    if task in ("train", "initialize_model") and start.begins_training:
        chosen |= preload_entries(settings, for_training=True)
    return dict(sorted(chosen.items()))


def refuse_replacing_trained(
    key: str, source: Pretrained, names: Collection[str], settings: Settings, start: Start
) -> None:
    """Raise if a preload would overwrite one of the variables `names` that the checkpoint has trained.

    At the beginning of a training that is the purpose of a preload, and is allowed.
    """
    if not start.prefix or (start.begins_training and settings.run.task in ("train", "initialize_model")):
        return
    is_itself = is_same_source(source.filename, start.prefix)
    if is_itself or not (state := read_state(start.prefix, with_arrays=False)):
        return
    if replaced := sorted(set(names) & trained_variables(start.prefix, state)):
        raise ConfigError(
            f'key "preload_from_files", entry "{key}": would replace "{replaced[0]}", which {start.prefix} has '
            'trained. Set "init_for_train": True if the training is to start from it, or narrow it by "prefix" or '
            '"ignore_params".'
        )


def trained_variables(prefix: str, state: TrainingState) -> set[str]:
    """Return the names of the variables that the run of this checkpoint has updated.

    States before format 3 do not list them. There the optimizer's slots tell, and plain SGD, which has no slots, is
    taken to have trained every layer that is not frozen.
    """
    if state.version >= 3 or state.updated or not (state.updates and state.setup):
        return set(state.updated)
    frozen = [path for path, text in state.setup.items() if path.endswith("/trainable") and text == "False"]
    layers = tuple(f"{path.split('/')[1]}/" for path in frozen)
    return {name for name in open_weights(prefix).shapes if not name.startswith(layers)}


def load_on_init_sources(plan: NetworkPlan) -> dict[str, Pretrained]:
    """Return, for each variable of a sub-network with `load_on_init`, the value of that option."""
    sources = {
        name: plan.layers[variable.layer].parsed.variables.pretrained for name, variable in plan.own_variables.items()
    }
    return {name: source for name, source in sources.items() if source}


def with_initial_values(plan: NetworkPlan, seed: int, given: Arrays) -> Arrays:
    """Return `given` together with values for all other variables, from `load_on_init` or their initializers.

    A sampled value depends only on the seed and the variable's name, so adding a layer changes no other layer's values.
    """
    arrays, shapes = dict(given), shapes_of(plan)
    sources = {name: source for name, source in load_on_init_sources(plan).items() if name not in given}
    for source, names in itertools.groupby(sorted(sources), sources.get):
        assert source
        arrays |= load_pretrained(source, {name: shapes[name] for name in names}, 'option "load_on_init"')
    computed = [
        name for name, variable in plan.variables.items() if variable.param.initial_output and name not in arrays
    ]
    for name, variable in plan.variables.items():
        if name not in arrays and not variable.param.initial_output:
            random = np.random.default_rng([seed, zlib.crc32(name.encode())])
            with errors_in_layer(variable.layer, plan.nodes[variable.layer].parsed.class_name):
                arrays[name] = initial_value(variable.param.initializer, variable.param.shape, random)
    if computed:
        arrays |= computed_initial_values(plan, computed, arrays, seed)
    return arrays
