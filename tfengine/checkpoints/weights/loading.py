"""Match the arrays of a weight source with the variables of a network, and read them."""

from collections.abc import Collection

import numpy as np

from tfengine.checkpoints.weights.alignment import aligned
from tfengine.checkpoints.weights.conversions import Conversion, find_conversion
from tfengine.checkpoints.weights.source import Shapes, WeightSource
from tfengine.errors import CheckpointError, nearest
from tfengine.tensor.tensor import Arrays


def read_variables(source: WeightSource, shapes: Shapes, optional: Collection[str] = ()) -> Arrays:
    """Read the variables in `shapes`, one at a time, and convert those that are stored in another layout.

    A variable that the source lacks is left out if it is `optional`. Any other mismatch raises `CheckpointError`.
    """
    conversions = match_variables(source.location, shapes, source.shapes, optional)
    arrays = {name: aligned(_read_converted(source, name, shapes[name], how)) for name, how in conversions.items()}
    read_shapes = {name: np.shape(array) for name, array in arrays.items()}
    _check_shapes(source.location, {name: shapes[name] for name in arrays}, read_shapes)
    return arrays


def match_variables(
    location: str, shapes: Shapes, stored: Shapes, optional: Collection[str] = ()
) -> dict[str, Conversion]:
    """Return how to get each variable in `shapes` from the `stored` arrays, or raise if one is missing or misshapen.

    This reads no values, so it cannot check the shape of a variable that has to be converted.
    """
    conversions: dict[str, Conversion] = {}
    available = dict(stored)
    for name, shape in shapes.items():
        if conversion := find_conversion(name, stored):
            conversions[name] = conversion
            available[name] = shape if conversion.convert else stored[conversion.names[0]]
    required = {name: shape for name, shape in shapes.items() if name in conversions or name not in optional}
    _check_shapes(location, required, available)
    return conversions


def verify_readable(source: WeightSource) -> None:
    """Read every array once, so that a damaged one raises `CheckpointError`. None is kept in memory."""
    for name in source.shapes:
        source.read(name)
    source.global_step()


def _read_converted(source: WeightSource, name: str, shape: tuple[int, ...], conversion: Conversion) -> np.ndarray:
    parts = [source.read(part) for part in conversion.names]
    if not conversion.convert:
        return parts[0]
    try:
        return conversion.convert(shape, *parts)
    except (ValueError, IndexError) as error:
        problem = f'"{conversion.names[0]}" cannot be converted to "{name}" of shape {list(shape)}'
        raise _mismatch_error(source.location, problem) from error


def _check_shapes(location: str, wanted: Shapes, stored: Shapes) -> None:
    """Raise an error that names the first `wanted` variable which is missing or has another shape."""
    wrong = [name for name in wanted if stored.get(name) != wanted[name]]
    if not wrong:
        return
    name = wrong[0]
    if name in stored:
        problem = f'"{name}" has shape {list(stored[name])} there, but {list(wanted[name])} in the network'
    else:
        problem = f'it lacks "{name}"'
        if similar := nearest(name, set(stored) - set(wanted)):
            problem += f', but has "{similar}"'
    if len(wrong) > 1:
        problem += f" ({len(wrong) - 1} more differ)"
    raise _mismatch_error(location, problem)


def _mismatch_error(location: str, problem: str) -> CheckpointError:
    return CheckpointError(
        f"{location}: the checkpoint is of another network: {problem}. "
        'Use the network that it was trained with, and any ++width or the like, or point "model" and "load" elsewhere.'
    )
