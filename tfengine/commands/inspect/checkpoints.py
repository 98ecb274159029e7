"""The variables of a checkpoint."""

import os
from dataclasses import dataclass

import numpy as np

from tfengine.checkpoints.bundle import checkpoint_exists, read_checkpoint
from tfengine.checkpoints.bundle_index import stored_shapes
from tfengine.checkpoints.names import list_checkpoints, models_in, without_ending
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
    """By its prefix, by one of its files, or as the newest of a model, which its folder may stand for."""
    if os.path.isdir(path) and not list_checkpoints(path) and (models := models_in(path)):
        if len(models) > 1:
            raise UserError(f"{path}: holds several models. Name one: {', '.join(models)}.")
        path = models[0]
    prefix = without_ending(path).removesuffix(".state.npz")
    return (
        prefix
        if checkpoint_exists(prefix)
        else next((start.prefix for start in reversed(list_checkpoints(path))), None)
    )


def inspect_checkpoint(prefix: str) -> CheckpointReport:
    shapes = {name: shape for name, shape in stored_shapes(prefix).items() if name != "global_step"}
    (arrays, step), variables = read_checkpoint(prefix, shapes), []
    with count_progress("variables", len(arrays)) as advance:
        for name in sorted(arrays):
            array, moments = np.asarray(arrays[name]), Moments()
            if array.dtype.kind not in "OSUc":
                moments.add(array)
            variables.append(
                Variable(name, array.shape, array.dtype.name, array.size, array.nbytes, moments.statistics())
            )
            advance(1)
    return CheckpointReport(prefix, step, sum(v.size for v in variables), sum(v.bytes for v in variables), variables)
