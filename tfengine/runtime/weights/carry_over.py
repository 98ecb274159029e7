"""Initialise the network of a pretraining stage from the weights of the stage before."""

import logging

from tfengine.checkpoints.weights.fine_tuned import as_whole_model
from tfengine.checkpoints.weights.source import WeightSource
from tfengine.config.stages import Stage
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.weights.base_model import adapters_to_keep
from tfengine.runtime.weights.resizing import copy_overlap
from tfengine.runtime.weights.start_values import shapes_of, with_initial_values
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def carry_over(source: WeightSource, old: NetworkPlan, new: NetworkPlan, stage: Stage) -> tuple[Arrays, int]:
    """Return the values of the `new` network's variables and the global step. `source` has those of the `old` one.

    A variable with the same name and shape keeps its values. With the copy mode "subset", a resized variable keeps the
    values that still fit. All others are initialised. A layer's `custom_param_importer` replaces the copy mode.
    """
    shapes, source = shapes_of(new), as_whole_model(source, unmerged=adapters_to_keep(source, new))
    modes = {name: variable.importer or stage.copy_mode for name, variable in new.variables.items()}
    shared = [name for name in shapes if name in source.shapes and modes[name] != "reset"]
    if not stage.copies_outputs:
        shared = [name for name in shared if not _is_in_output_layer(new, name)]
    kept = {name: source.read(name) for name in shared if source.shapes[name] == shapes[name]}
    arrays = with_initial_values(new, stage.settings.run.random_seed, kept)
    changed = [name for name in shared if name not in kept and modes[name] == "subset"]
    resized = [name for name in changed if len(source.shapes[name]) == len(shapes[name])]
    for name in resized:
        old_param, new_param = old.variables[name].param, new.variables[name].param
        arrays[name] = copy_overlap(source.read(name), old_param, arrays[name], new_param)
    num_new = len(arrays) - len(kept) - len(resized)
    log.info(f"variables: {len(kept)} kept, {len(resized)} kept in part, {num_new} new")
    return arrays, source.global_step()


def _is_in_output_layer(plan: NetworkPlan, variable: str) -> bool:
    layer = plan.variables[variable].layer
    node = plan.layers.get(layer.partition("/")[0], plan.layers[layer]).parsed
    return bool(node.path == "output" or node.common.is_output_layer or node.common.target or node.loss)
