"""Layers that are spelled in terms of others. A helper layer's name is that of its owner, "#", and its role."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.errors import OptionError
from tfengine.network.protocol.contexts import STEP_INDEX_LAYER
from tfengine.options import check_option, option_types, parse_options

HELPER = "#"
Layers = dict[str, Mapping[str, Any]]
STEP_INDEX: Layers = {
    ":i#one": {"class": "constant", "value": 1, "with_batch_dim": True},
    ":i#count": {"class": "cumsum", "from": ":i#one"},
    STEP_INDEX_LAYER: {"class": "eval", "eval": "source(0) - 1", "from": ":i#count"},
}
"""What ":i" stands for in a loop."""


@dataclass(frozen=True, kw_only=True)
class CondOptions:
    """The output of `true_layer` if `condition` holds, and else of `false_layer`. Each is a layer's name or dict.

    Both are computed. Two dicts share the variables that have the same name, as in RETURNN.
    """

    condition: str | Mapping[str, Any]
    true_layer: str | Mapping[str, Any]
    false_layer: str | Mapping[str, Any]


def rewritten(name: str, options: Mapping[str, Any], *, in_loop: bool) -> Layers:
    """The options that stand for the layer `name`, and any helper layers."""
    kind = options.get("class")
    if kind == "combine" and options.get("kind") == "eval":
        return {name: {**_without(options, "kind"), "class": "eval"}}
    if kind == "concat" and "axes" not in options:
        pairs = options.get("from")
        if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
            raise OptionError("from", 'needs pairs of a source and its axis, such as [("a", "F"), ("b", "F")].')
        return {name: {**options, "from": [source for source, _ in pairs], "axes": [axis for _, axis in pairs]}}
    if kind == "cond":
        return _cond(name, options)
    if kind == "masked_computation" and "unit" in options:
        return _masked(name, options, in_loop=in_loop)
    return {name: options}


def _without(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in names}


def _cond(name: str, options: Mapping[str, Any]) -> Layers:
    branches = parse_options(CondOptions, {key: options[key] for key in option_types(CondOptions) if key in options})
    layers: Layers = {}
    own = _without(options, "true_layer", "false_layer")
    for option, source in (("condition", "condition"), ("true_layer", "true_from"), ("false_layer", "false_from")):
        given = own[source] = getattr(branches, option)
        if isinstance(given, Mapping):
            own[source] = f"{name}{HELPER}{option}"
            layers[own[source]] = given
    return layers | {name: {**own, "class": "switch"}}


def _masked(name: str, options: Mapping[str, Any], *, in_loop: bool) -> Layers:
    """The unit takes the layer's place. In a loop the mask gates it, and elsewhere it gets the chosen frames."""
    unit, mask = (
        check_option("unit", options["unit"], Mapping[str, Any]),
        check_option("mask", options.get("mask"), str),
    )
    if unit.get("from", "data") not in ("data", ["data"]):
        raise OptionError("unit", 'has to read "data" alone.')
    chosen, source = f"{name}{HELPER}chosen", options.get("from", "data")
    own = {**_without(options, "unit", "mask", "masked_from"), **unit, "from": chosen}
    if not (whole := options.get("masked_from")):
        picker = {"class": "masked_computation", "mask": mask, "from": source}
        return {name: {**own, "from": source}} if in_loop else {name: own, chosen: picker}
    if not in_loop:
        return {name: {**own, "from": whole}}
    flag, count, place = (f"{name}{HELPER}{role}" for role in ("flag", "count", "place"))
    return {
        flag: {"class": "cast", "dtype": "int32", "from": mask},
        count: {"class": "cumsum", "from": flag},
        place: {"class": "eval", "eval": "source(0) - 1", "from": count},
        chosen: {"class": "gather", "axis": "T", "position": place, "clip_to_valid": True, "from": whole},
        name: own,
    }
