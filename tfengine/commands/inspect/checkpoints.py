"""Find a checkpoint, and describe its variables."""

import os
from dataclasses import dataclass

from tfengine.checkpoints.names import list_checkpoints, models_in
from tfengine.checkpoints.weights.formats import find_weights, open_weights
from tfengine.commands.inspect.statistics import Moments, Statistics
from tfengine.errors import UserError
from tfengine.progress import count_progress


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple[int, ...]
    dtype: str
    size: int
    bytes: int
    values: Statistics


@dataclass(frozen=True)
class CheckpointReport:
    checkpoint: str
    step: int
    parameters: int
    bytes: int
    variables: list[Variable]


def find_checkpoint(path: str) -> str | None:
    """Return the checkpoint that `path` names: its prefix, one of its files, a model, or the folder of one model.

    A model stands for its newest checkpoint.
    """
    if weights := find_weights(path.removesuffix(".state.npz")):
        return weights.location
    if os.path.isdir(path) and not list_checkpoints(path) and (models := models_in(path)):
        if len(models) > 1:
            raise UserError(f"{path}: holds several models. Name one: {', '.join(models)}.")
        return find_checkpoint(models[0])
    return next((start.prefix for start in reversed(list_checkpoints(path))), None)


def inspect_checkpoint(prefix: str) -> CheckpointReport:
    """Compute the statistics of each variable. One is in memory at a time."""
    weights, variables = open_weights(prefix), []
    with count_progress("variables", len(weights.shapes)) as advance:
        for name in sorted(weights.shapes):
            array, moments = weights.read(name), Moments()
            if array.dtype.kind not in "OSUc":
                moments.add(array)
            variables.append(
                Variable(name, array.shape, array.dtype.name, array.size, array.nbytes, moments.statistics())
            )
            advance(1)
    parameters = sum(variable.size for variable in variables)
    size_in_bytes = sum(variable.bytes for variable in variables)
    return CheckpointReport(prefix, weights.global_step(), parameters, size_in_bytes, variables)
