"""The option `reuse_params`: parameters that another layer owns, or that are derived from other values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfengine.errors import OptionError
from tfengine.options import check_option, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim

ALL_PARAMS = "*"
"""Stands for each parameter that has no entry of its own."""


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """Where a parameter comes from. Parsing replaces the names of layers by their paths."""

    reuse_layer: str | None = None
    auto_create_missing: bool = False
    layer_output: str | None = None
    shape: Sequence[Dim] | None = None
    """The order in which the parameter has the axes of `layer_output`."""
    custom: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.layer_output and (self.reuse_layer or self.custom):
            raise OptionError("layer_output", 'contradicts "reuse_layer" and "custom". Keep one form.')
        if self.shape is not None and not self.layer_output:
            raise OptionError("shape", 'needs a "layer_output". Add one, or remove this entry.')

    @property
    def is_derived(self) -> bool:
        """Whether the parameter is computed in each step, rather than read from a variable."""
        return bool(self.layer_output or self.custom)

    @property
    def has_variable(self) -> bool:
        """Whether a variable has the parameter's name. A `custom` function gets one if it declares `getter`."""
        if self.custom:
            return "getter" in inspect.signature(self.custom).parameters
        return not self.layer_output


def parse_reuse_params(given: object) -> dict[str, Reuse]:
    """Return the source of each parameter that the option names, and under `ALL_PARAMS` that of the others."""
    given = check_option("reuse_params", given, str | Mapping[str, Any] | None)
    if not isinstance(given, Mapping):
        return {ALL_PARAMS: Reuse(reuse_layer=given)} if isinstance(given, str) and given else {}
    sources = {}
    for param, entry in check_option("reuse_params", given.get("map") or {}, Mapping[str, Any]).items():
        if not isinstance(entry, str | Mapping | None):
            raise OptionError("reuse_params", f'entry "{param}" has to be a layer, a dict or None, found {entry!r}.')
        options = entry if isinstance(entry, Mapping) else {"reuse_layer": entry}
        sources[param] = parse_nested("reuse_params", Reuse, options)
    others = parse_nested("reuse_params", Reuse, {key: value for key, value in given.items() if key != "map"})
    if others.custom and sources:
        raise OptionError("reuse_params", '"custom" applies to all parameters. Move it into "map".')
    return sources | {ALL_PARAMS: others}


def for_inner_layer(sources: Mapping[str, Reuse], inner_path: str, variable_scope: str) -> dict[str, Reuse]:
    """Return what the option of a sub-network or loop means for its layer `inner_path`: that shares with its twin."""
    inner, prefix = {}, f"{inner_path}/{variable_scope}"
    for key, reuse in sources.items():
        if key == ALL_PARAMS or key.startswith(prefix):
            twin = f"{reuse.reuse_layer}/{inner_path}" if reuse.reuse_layer else None
            inner[key.removeprefix(prefix)] = replace(reuse, reuse_layer=twin)
    return inner


def check_layer_output(param: str, reuse: Reuse, x: Tensor, shape: Sequence[int]) -> None:
    """Raise unless `x`, the output that `reuse` names, can serve as a float parameter of this shape."""
    dims = x.dims if reuse.shape is None else reuse.shape
    sizes = [dim.size for dim in dims]
    if batch_dim in x.dims or set(dims) != set(x.dims) or sizes != list(shape) or x.dtype != "float32":
        arranged = "" if reuse.shape is None else f" as {list(dims)}"
        raise OptionError("reuse_params", f'"{param}" needs float32 of shape {list(shape)}, found {x}{arranged}.')
