"""The values that a network's variables start from: drawn, loaded, or taken over from the network before."""

import itertools
import logging
import os
import zlib
from collections.abc import Collection, Sequence

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.bundle import Shapes, read_checkpoint
from tfengine.checkpoints.bundle_index import stored_shapes
from tfengine.checkpoints.names import Start, existing_prefix, without_ending
from tfengine.checkpoints.training_state import TrainingState, read_state
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.config.stages import Stage
from tfengine.errors import CheckpointError, ConfigError, OptionError
from tfengine.network.plan.nodes import blame
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.initializers import initial_value
from tfengine.network.protocol.layer import Param
from tfengine.options import call_with, check_option, parse_options
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def shapes_of(plan: NetworkPlan) -> dict[str, tuple[int, ...]]:
    return {name: tuple(variable.param.shape) for name, variable in plan.variables.items()}


def start_values(plan: NetworkPlan, settings: Settings, start: Start) -> tuple[Arrays, int]:
    """The variables and the global step. `preload_from_files` comes first, then the checkpoint, then `load_on_init`."""
    shapes, arrays, step = shapes_of(plan), Arrays(), 0
    for key, source in active_preloads(settings, start).items():
        loaded = _load_pretrained(source, shapes, f'key "preload_from_files", entry "{key}"')
        refuse_replacing_trained(key, source, loaded, settings, start)
        arrays |= loaded
    if start.prefix:
        lacking = {name: shape for name, shape in shapes.items() if name not in arrays}
        stored, step = read_checkpoint(start.prefix, lacking, optional=load_on_init_sources(plan))
        arrays |= stored
        log.info(f"loaded {start.prefix}")
    return with_initial_values(plan, settings.run.random_seed, arrays), step


def active_preloads(settings: Settings, start: Start) -> dict[str, Pretrained]:
    """Entries with `init_for_train` apply when a training begins, and the others outside training."""
    task, chosen = settings.run.task, {}
    for key, entry in sorted((settings.checkpoints.preload_from_files or {}).items()):
        options = dict(entry)
        try:
            for_training = check_option("init_for_train", options.pop("init_for_train", False), bool)
            options["load_if_prefix"] = options.pop("prefix", "")
            source = parse_options(Pretrained, options, also_known=["prefix", "init_for_train"])
        except OptionError as error:
            raise ConfigError(f'key "preload_from_files", entry "{key}", {error}') from None
        if (task in ("train", "initialize_model") and start.begins_training) if for_training else task != "train":
            chosen[key] = source
    return chosen


def refuse_replacing_trained(
    key: str, source: Pretrained, names: Collection[str], settings: Settings, start: Start
) -> None:
    """Outside training, a preload may only add to a checkpoint whose state shows what was trained."""
    if not start.prefix or (start.begins_training and settings.run.task in ("train", "initialize_model")):
        return
    is_itself = os.path.realpath(without_ending(source.filename)) == os.path.realpath(start.prefix)
    if is_itself or not (state := read_state(start.prefix, with_arrays=False)):
        return
    if replaced := sorted(set(names) & trained_variables(start.prefix, state)):
        raise ConfigError(
            f'key "preload_from_files", entry "{key}": would replace "{replaced[0]}", which {start.prefix} has '
            'trained. Set "init_for_train": True if the training is to start from it, or narrow it by "prefix" or '
            '"ignore_params".'
        )


def trained_variables(prefix: str, state: TrainingState) -> set[str]:
    """Before format 3, the optimizer's slots tell. Plain SGD has none, and trained all that is not frozen."""
    if state.version >= 3 or state.updated or not (state.updates and state.setup):
        return set(state.updated)
    frozen = [path for path, text in state.setup.items() if path.endswith("/trainable") and text == "False"]
    layers = tuple(f"{path.split('/')[1]}/" for path in frozen)
    return {name for name in stored_shapes(prefix) if not name.startswith(layers)}


def load_on_init_sources(plan: NetworkPlan) -> dict[str, Pretrained]:
    """The variables of sub-networks with `load_on_init`."""
    sources = {name: plan.nodes[variable.layer].parsed.pretrained for name, variable in plan.variables.items()}
    return {name: source for name, source in sources.items() if source}


def with_initial_values(plan: NetworkPlan, seed: int, given: Arrays) -> Arrays:
    """A drawn variable depends on the seed and its name alone, so adding a layer changes no other."""
    arrays, shapes = dict(given), shapes_of(plan)
    sources = {name: source for name, source in load_on_init_sources(plan).items() if name not in given}
    for source, names in itertools.groupby(sorted(sources), sources.get):
        assert source
        arrays |= _load_pretrained(source, {name: shapes[name] for name in names}, 'option "load_on_init"')
    for name, variable in plan.variables.items():
        if name not in arrays:
            random = np.random.default_rng([seed, zlib.crc32(name.encode())])
            with blame(variable.layer, plan.nodes[variable.layer].parsed.label):
                arrays[name] = initial_value(variable.param.initializer, variable.param.shape, random)
    return arrays


def _load_pretrained(source: Pretrained, shapes: Shapes, owner: str) -> Arrays:
    prefix = existing_prefix(owner, source.filename)
    try:
        names = source.stored_names(shapes)
    except CheckpointError as error:
        raise CheckpointError(f"{owner}: {error}") from None
    wanted, fill = {stored: shapes[name] for name, stored in names.items()}, source.custom_missing_load_func
    found = read_checkpoint(prefix, wanted, optional=wanted if source.ignore_missing or fill else ())[0]
    for stored in sorted(wanted.keys() - found.keys()) if fill else ():
        assert fill
        reader = tf.train.load_checkpoint(prefix)
        value = call_with("custom_missing_load_func", fill, name=stored, shape=wanted[stored], reader=reader)
        if np.shape(value) == wanted[stored] and value is not None:
            found[stored] = np.asarray(value, np.float32)
        elif value is not None or not source.ignore_missing:
            raise CheckpointError(f'{owner}: {prefix} lacks "{stored}", and the function gives no {wanted[stored]}.')
    log.info(f"loaded {len(found)} of {len(wanted)} variables from {prefix}")
    return {name: found[stored] for name, stored in names.items() if stored in found}


def carry_over(values: Arrays, old: NetworkPlan, new: NetworkPlan, stage: Stage) -> Arrays:
    """The variables of the next epoch's network, from the `values` of the one before."""
    candidates = [] if stage.copy_mode == "reset" else [name for name in new.variables if name in values]
    if not stage.copies_outputs:
        candidates = [name for name in candidates if not _is_output(new, name)]
    shapes = shapes_of(new)
    kept = {name: values[name] for name in candidates if values[name].shape == shapes[name]}
    arrays = with_initial_values(new, stage.settings.run.random_seed, kept)
    grown = [name for name in candidates if name not in kept and values[name].ndim == len(shapes[name])]
    for name in grown if stage.copy_mode == "subset" else ():
        arrays[name] = _copy_overlap(values[name], old.variables[name].param, arrays[name], new.variables[name].param)
    partly = len(grown) * (stage.copy_mode == "subset")
    log.info(f"variables: {len(kept)} kept, {partly} kept in part, {len(arrays) - len(kept) - partly} new")
    return arrays


def _is_output(plan: NetworkPlan, variable: str) -> bool:
    layer = plan.variables[variable].layer
    node = plan.nodes.get(layer.partition("/")[0], plan.nodes[layer]).parsed
    return bool(node.path == "output" or node.common.is_output_layer or node.common.target or node.loss)


def _copy_overlap(old: np.ndarray, old_param: Param, fresh: np.ndarray, new_param: Param) -> np.ndarray:
    """Each block of the new array begins with what the same block of the old one held."""

    def places(axis: int) -> tuple[np.ndarray, np.ndarray]:
        blocks: list[Sequence[int]] = [param.parts[axis] if param.parts else [] for param in (old_param, new_param)]
        if not blocks[0] or len(blocks[0]) != len(blocks[1]):
            blocks = [old.shape[axis : axis + 1], fresh.shape[axis : axis + 1]]
        counts = list(map(min, *blocks))
        starts = [np.cumsum([0, *sizes[:-1]]) for sizes in blocks]
        source, target = (
            np.concatenate([start + np.arange(n) for start, n in zip(s, counts, strict=True)]) for s in starts
        )
        return source, target

    sources, targets = zip(*map(places, range(old.ndim)), strict=True)
    result = fresh.copy()
    result[np.ix_(*targets)] = old[np.ix_(*sources)]
    return result
