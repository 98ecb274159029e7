"""Initialise the network of a pretraining stage from the weights of the stage before."""

import logging
from collections.abc import Sequence

import numpy as np

from tfengine.checkpoints.weights.source import WeightSource
from tfengine.config.stages import Stage
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.layer import Param
from tfengine.runtime.weights.start_values import shapes_of, with_initial_values
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def carry_over(source: WeightSource, old: NetworkPlan, new: NetworkPlan, stage: Stage) -> tuple[Arrays, int]:
    """Return the values of the `new` network's variables and the global step. `source` has those of the `old` one.

    A variable with the same name and shape keeps its values. With the copy mode "subset", a resized variable keeps the
    values that still fit. All others are initialised.
    """
    shapes = shapes_of(new)
    shared = [] if stage.copy_mode == "reset" else [name for name in shapes if name in source.shapes]
    if not stage.copies_outputs:
        shared = [name for name in shared if not _is_in_output_layer(new, name)]
    kept = {name: source.read(name) for name in shared if source.shapes[name] == shapes[name]}
    arrays = with_initial_values(new, stage.settings.run.random_seed, kept)
    resized = []
    if stage.copy_mode == "subset":
        resized = [name for name in shared if name not in kept and len(source.shapes[name]) == len(shapes[name])]
    for name in resized:
        old_param, new_param = old.variables[name].param, new.variables[name].param
        arrays[name] = _copy_overlap(source.read(name), old_param, arrays[name], new_param)
    num_new = len(arrays) - len(kept) - len(resized)
    log.info(f"variables: {len(kept)} kept, {len(resized)} kept in part, {num_new} new")
    return arrays, source.global_step()


def _is_in_output_layer(plan: NetworkPlan, variable: str) -> bool:
    layer = plan.variables[variable].layer
    node = plan.layers.get(layer.partition("/")[0], plan.layers[layer]).parsed
    return bool(node.path == "output" or node.common.is_output_layer or node.common.target or node.loss)


def _copy_overlap(old: np.ndarray, old_param: Param, initial: np.ndarray, new_param: Param) -> np.ndarray:
    """Return `initial`, with the start of each block (such as an LSTM gate) copied from the same block of `old`."""
    old_indices, new_indices = [], []
    for axis in range(old.ndim):
        old_blocks: Sequence[int] = old_param.parts[axis] if old_param.parts else []
        new_blocks: Sequence[int] = new_param.parts[axis] if new_param.parts else []
        if not old_blocks or len(old_blocks) != len(new_blocks):
            old_blocks, new_blocks = [old.shape[axis]], [initial.shape[axis]]
        counts = list(map(min, old_blocks, new_blocks))
        old_indices.append(_first_indices_of_blocks(old_blocks, counts))
        new_indices.append(_first_indices_of_blocks(new_blocks, counts))
    result = initial.copy()
    result[np.ix_(*new_indices)] = old[np.ix_(*old_indices)]
    return result


def _first_indices_of_blocks(block_sizes: Sequence[int], counts: Sequence[int]) -> np.ndarray:
    """Return the first `counts[i]` indices of each block i, for blocks that lie end to end along an axis."""
    starts = np.cumsum([0, *block_sizes[:-1]])
    return np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
