"""Resolve the ways in which a config names an axis, such as "T", "dim:40" or -1, to Dims."""

import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfengine.errors import UserError, suggest
from tfengine.tensor.dim import Dim, batch_dim
from tfengine.tensor.tensor import Tensor

Axis: TypeAlias = Dim | int | str
Axes: TypeAlias = Axis | Sequence[Any]

_GROUPS: dict[str, Callable[[Tensor], Sequence[Dim | None]]] = {
    "batch": lambda x: [dim for dim in x.dims if dim == batch_dim],
    "time": lambda x: [x.time_dim],
    "t?": lambda x: [x.time_dim],
    "feature": lambda x: [x.feature_dim],
    "spatial": lambda x: x.spatial_dims,
    "spatial_except_time": lambda x: [dim for dim in x.spatial_dims if dim != x.time_dim],
    "dynamic": lambda x: x.dynamic_dims,
    "static": lambda x: [dim for dim in x.dims if dim.is_static()],
    "except_batch": lambda x: [dim for dim in x.dims if dim != batch_dim],
    "except_time": lambda x: [dim for dim in x.dims if dim not in (batch_dim, x.time_dim)],
    "*": lambda x: x.dims,
}
_ALIASES = {
    "b": "batch",
    "t": "time",
    "f": "feature",
    "non_spatial": "feature",
    "s": "spatial",
    "d": "dynamic",
    "dyn": "dynamic",
}


def resolve_axes(x: Tensor, axes: Axes | None, *, missing_ok: bool = False) -> tuple[Dim, ...]:
    """Return the axes of `x` that `axes` selects: a Dim, a position, a description, or a list of these.

    A description of a group, such as "spatial", may select nothing. A Dim that `x` lacks is an error,
    unless `missing_ok`.
    """
    if axes is None:
        return ()
    if isinstance(axes, Dim):
        if alike := [dim for dim in x.dims if dim.plain == axes.plain]:
            return (max(alike, key=lambda dim: dim.match_priority),)
        if len(alike := [dim for dim in x.dims if dim.is_like(axes)]) == 1:
            return (alike[0],)
        if missing_ok:
            return ()
        return (x.dims[x.axis(axes)],)
    if isinstance(axes, numbers.Integral) and not isinstance(axes, bool):
        return (_dim_at(x.dims, int(axes), x, axes),)
    if isinstance(axes, str):
        return _resolve_description(x, axes)
    if not isinstance(axes, list | tuple):
        raise UserError(f'{axes!r} is not an axis. Give a Dim, a position or a description such as "F".')
    return tuple(dict.fromkeys(dim for item in axes for dim in resolve_axes(x, item, missing_ok=missing_ok)))


def resolve_axis(x: Tensor, axis: Axes) -> Dim:
    """Return the one axis of `x` that `axis` selects. Selecting none or several is an error."""
    return _single_dim(resolve_axes(x, axis), x, axis)


def has_position(axes: Axes | None) -> bool:
    """Whether an axis is given by its position, which makes the layout matter."""
    return any(map(has_position, axes)) if isinstance(axes, list | tuple) else isinstance(axes, numbers.Integral)


def with_batch_axis(x: Tensor, position: int) -> Tensor:
    """Return the description of `x` with its batch axis at `position`."""
    dims = [dim for dim in x.dims if dim != batch_dim]
    if len(dims) < len(x.dims):
        _dim_at(x.dims, position, x, position)  # raises if the position is out of range
        dims.insert(position % len(x.dims), batch_dim)
    return x.with_dims(dims)


def unit_axes(x: Tensor, axes: Axes, *, missing_ok: bool = False) -> tuple[Dim, ...]:
    """Return the selected axes, after checking that they have size 1. "auto" selects all axes of size 1.

    A dynamic axis passes, since its size is known only at run time.
    """
    if isinstance(axes, str) and axes == "auto":
        return tuple(dim for dim in x.dims if dim.size == 1)
    dims = resolve_axes(x, axes, missing_ok=missing_ok)
    for dim in dims:
        _check_unit_size(dim, dim.size)
    return dims


def squeeze(source: Tensor, axis: Axes) -> Tensor:
    """Drop axes of size 1 from a tensor that holds a NumPy value, a TensorFlow value or none."""
    dims = unit_axes(source, axis)
    raw, positions = source.raw_tensor, tuple(map(source.axis, dims))
    if raw is not None and dims:
        for dim, position in zip(dims, positions, strict=True):
            _check_unit_size(dim, raw.shape[position])
        # This module must not import TensorFlow. If `raw` is a TensorFlow value, the caller already has.
        library = np if isinstance(raw, np.ndarray) else sys.modules["tensorflow"]
        raw = library.squeeze(raw, positions)
    return source.without(dims).with_value(raw)


def _check_unit_size(dim: Dim, size: int | None) -> None:
    if size not in (1, None):
        raise UserError(f'axis "{dim.name}" has size {size}, not 1. Only an axis of size 1 can be squeezed.')


def _resolve_description(x: Tensor, description: str) -> tuple[Dim, ...]:
    """Return the axes of `x` that a string such as "F", "spatial:1", "dim:40" or "stag:pool" selects."""
    word, colon, argument = description.strip().lower().partition(":")
    word = _ALIASES.get(word, word)
    if word in _GROUPS:
        dims = tuple(dim for dim in _GROUPS[word](x) if dim)
        if not dims and word in ("batch", "time"):
            raise UserError(f"{x} has no {word} axis.")
        if colon:
            return (_dim_at(dims, _parse_number(argument, description), x, description),)
        return dims
    if colon and word == "dim":
        return (
            _single_dim([dim for dim in x.dims if dim.size == _parse_number(argument, description)], x, description),
        )
    if colon and word == "stag-single":  # the index picks one of the spatial axes that have this name
        index, _, name = argument.partition(":")
        named = [dim for dim in x.spatial_dims if name in f"{dim.name} {dim.alias}".lower()]
        return (_dim_at(named, _parse_number(index, description), x, description),)
    if colon and word in ("tag", "stag"):
        candidates = x.spatial_dims if word == "stag" else x.dims
        named = [dim for dim in candidates if argument in f"{dim.name} {dim.alias}".lower()]
        if key := argument.partition("extern_data:")[2]:
            named = [dim for dim in candidates if dim.name == f"{key}:time"]
        return (_single_dim(named, x, description),)
    if not colon and set(word) <= set("btf"):
        return resolve_axes(x, list(word))
    known = [*_GROUPS, "B", "T", "F", "dim:N", "tag:NAME", "stag:NAME"]
    raise UserError(f'"{description}" describes no axis. {suggest(word, known)}')


def _parse_number(text: str, description: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UserError(f'"{description}" needs a whole number after the colon.') from None


def _dim_at(dims: Sequence[Dim], index: int, x: Tensor, spelling: object) -> Dim:
    if not -len(dims) <= index < len(dims):
        raise UserError(f"axis {spelling!r} is out of range for {x}.")
    return dims[index]


def _single_dim(dims: Sequence[Dim], x: Tensor, spelling: object) -> Dim:
    if len(dims) != 1:
        found = " and ".join(map(str, dims)) or "nothing"
        raise UserError(f"{spelling!r} must select one axis of {x}, but selects {found}.")
    return dims[0]
