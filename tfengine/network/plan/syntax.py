"""The classes that are syntax of the layer dict: they hold other layers, or are rewritten in terms of others.

The parser knows them only through the table `FORMS`, so a new form is a new entry there.
"""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.network.plan.paths import HELPER
from tfengine.network.protocol.contexts import STEP_INDEX_LAYER
from tfengine.network.protocol.expressions import free_names
from tfengine.network.protocol.registry import Registry
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import check_option, option_types, parse_options

Options = Mapping[str, Any]
Layers = dict[str, Options]

STEP_INDEX_LAYERS: Layers = {
    ":i#one": {"class": "constant", "value": 1, "with_batch_dim": True},
    ":i#count": {"class": "cumsum", "from": ":i#one"},
    STEP_INDEX_LAYER: {"class": "eval", "eval": "source(0) - 1", "from": ":i#count"},
}
"""The helper layers that compute ":i" in a loop."""


@dataclass(frozen=True, kw_only=True)
class SubnetworkOptions:
    """A dict of layers, whose "output" is this layer's. Inside, "data" is its input and "base:<name>" a layer outside.

    Without `concat_sources`, its inputs are "data:0" and so on. `load_on_init` names a checkpoint of the sub-network
    alone, such as a language model, which supplies the variables that the model's own checkpoint lacks.
    """

    subnetwork: Mapping[str, Any]
    concat_sources: bool = True
    load_on_init: str | Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class LoopOptions:
    """The options of a "rec" layer whose unit is a dict of layers."""

    unit: Mapping[str, Any]
    max_seq_len: int | str | None = None
    include_eos: bool = False
    optimize_move_layers_out: bool | None = None
    direction: Literal[1] | None = None
    cheating: bool | Literal["exclusive"] | None = False
    size_target: str | None = None
    back_prop: bool | None = None

    def __post_init__(self) -> None:
        names = free_names(self.max_seq_len, "max_seq_len") if isinstance(self.max_seq_len, str) else set()
        if unknown := names - {"max_len_from", "tf", *vars(builtins)}:
            raise OptionError("max_seq_len", f'the name "{min(unknown)}" is unknown. Use max_len_from and tf.')


@dataclass(frozen=True, kw_only=True)
class CondOptions:
    """Gives the output of `true_layer` if `condition` holds, and else of `false_layer`. Each is a layer's name or dict.

    Both are computed. Two dicts share the variables that have the same name, as in RETURNN.
    """

    condition: str | Mapping[str, Any]
    true_layer: str | Mapping[str, Any]
    false_layer: str | Mapping[str, Any]


def _without(options: Options, *names: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in names}


def _rewrite_combine(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "combine" of the kind "eval" into an "eval" layer."""
    if options.get("kind") != "eval":
        return {name: options}
    return {name: {**_without(options, "kind"), "class": "eval"}}


def _rewrite_concat(name: str, options: Options, in_loop: bool) -> Layers:
    """Split the pairs in "from" into the sources and the option "axes"."""
    if "axes" in options:
        return {name: options}
    pairs = options.get("from")
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise OptionError("from", 'needs pairs of a source and its axis, such as [("a", "F"), ("b", "F")].')
    return {name: {**options, "from": [source for source, _ in pairs], "axes": [axis for _, axis in pairs]}}


def _rewrite_cond(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "cond" into a "switch", with a helper layer for each part that is given as a dict."""
    parts = parse_options(CondOptions, {key: options[key] for key in option_types(CondOptions) if key in options})
    layers: Layers = {}
    switch = _without(options, "true_layer", "false_layer")
    for option, source in (("condition", "condition"), ("true_layer", "true_from"), ("false_layer", "false_from")):
        part = getattr(parts, option)
        if isinstance(part, Mapping):
            switch[source] = f"{name}{HELPER}{option}"
            layers[switch[source]] = part
        else:
            switch[source] = part
    return layers | {name: {**switch, "class": "switch"}}


def _rewrite_masked(name: str, options: Options, in_loop: bool) -> Layers:
    """Put the unit in the layer's place. In a loop the mask gates it, and elsewhere it gets the selected frames."""
    if "unit" not in options:
        return {name: options}
    unit = check_option("unit", options["unit"], Mapping[str, Any])
    mask = check_option("mask", options.get("mask"), str)
    if unit.get("from", "data") not in ("data", ["data"]):
        raise OptionError("unit", 'has to read "data" alone.')
    layer = {**_without(options, "unit", "mask", "masked_from"), **unit}
    source, masked_from = options.get("from", "data"), options.get("masked_from")
    chosen = f"{name}{HELPER}chosen"
    if not in_loop:
        if masked_from:
            return {name: {**layer, "from": masked_from}}
        return {name: {**layer, "from": chosen}, chosen: {"class": "masked_computation", "mask": mask, "from": source}}
    if not masked_from:
        return {name: {**layer, "from": source}}
    # Count the steps in which the mask was true, and read that frame of `masked_from`.
    flag, count, place = (f"{name}{HELPER}{role}" for role in ("flag", "count", "place"))
    return {
        flag: {"class": "cast", "dtype": "int32", "from": mask},
        count: {"class": "cumsum", "from": flag},
        place: {"class": "eval", "eval": "source(0) - 1", "from": count},
        chosen: {"class": "gather", "axis": "T", "position": place, "clip_to_valid": True, "from": masked_from},
        name: {**layer, "from": chosen},
    }


@dataclass(frozen=True, kw_only=True)
class Container:
    """A form whose option `layers_option` is a dict of layers. Its value is that of the layer "output" in there."""

    layers_option: str
    options_class: type
    is_loop: bool = False
    applies: Callable[[Options], bool] = lambda options: True
    """Tells the form from an ordinary layer class of the same name."""


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """A form that is replaced by other layers."""

    rewrite: Callable[[str, Options, bool], Layers]
    """Maps the name, the options and whether it is in a loop to the layer of that name and its helper layers."""
    mask_option: str | None = None
    """In a loop, the option that names the layer which says in which steps this one is updated."""


FORMS: dict[str, Container | Rewrite] = {
    "subnetwork": Container(layers_option="subnetwork", options_class=SubnetworkOptions),
    "rec": Container(
        layers_option="unit",
        options_class=LoopOptions,
        is_loop=True,
        applies=lambda options: isinstance(options.get("unit"), Mapping),
    ),
    "combine": Rewrite(rewrite=_rewrite_combine),
    "concat": Rewrite(rewrite=_rewrite_concat),
    "cond": Rewrite(rewrite=_rewrite_cond),
    "masked_computation": Rewrite(rewrite=_rewrite_masked, mask_option="mask"),
}


def container_of(options: Options) -> Container | None:
    """Return the form of a layer that holds other layers, or None for any other layer."""
    form = FORMS.get(str(options.get("class")))
    return form if isinstance(form, Container) and form.applies(options) else None


def rewrite_of(options: Options) -> Rewrite | None:
    """Return the form of a layer that is rewritten, or None for any other layer."""
    form = FORMS.get(str(options.get("class")))
    return form if isinstance(form, Rewrite) else None


def inner_layers(options: Options) -> Options:
    """Return the unchecked dict of layers inside a sub-network or a loop. It is empty for any other layer."""
    container = container_of(options)
    layers = options.get(container.layers_option) if container else None
    return layers if isinstance(layers, Mapping) else {}


def has_label_chooser(options: object, registry: Registry) -> bool:
    """Return whether a dict of layers, or any dict inside it, has a layer that chooses labels."""
    if not isinstance(options, Mapping):
        return False
    if registry.layer_is(options.get("class"), LabelChooser):
        return True
    return any(has_label_chooser(value, registry) for value in options.values())
