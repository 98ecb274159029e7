"""The classes that are syntax of the layer dict: they hold other layers, or are rewritten in terms of others.

The parser knows them only through the table `FORMS`, so a new form is a new entry there.
"""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.network.plan.parse import loop_forms
from tfengine.network.plan.parse.loop_forms import WIRING, Layers, Options, Wiring, without
from tfengine.network.plan.paths import HELPER
from tfengine.network.protocol.contexts import STEP_INDEX_LAYER
from tfengine.network.protocol.expressions import free_names
from tfengine.network.protocol.registry import Registry
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import option_types, parse_options
from tfengine.tensor.axes import Axes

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
    axis: Axes | None = None
    max_seq_len: int | str | None = None
    max_seq_len_via: str | None = None
    include_eos: bool = False
    optimize_move_layers_out: bool | None = None
    direction: Literal[1, -1] | None = None
    cheating: bool | Literal["exclusive"] | None = False
    size_target: str | None = None
    back_prop: bool | None = None

    def __post_init__(self) -> None:
        if self.max_seq_len is not None and self.max_seq_len_via is not None:
            raise OptionError("max_seq_len_via", 'contradicts "max_seq_len". Keep one of them.')
        names = free_names(self.max_seq_len, "max_seq_len") if isinstance(self.max_seq_len, str) else set()
        if unknown := names - {"max_len_from", "tf", *vars(builtins)}:
            raise OptionError("max_seq_len", f'the name "{min(unknown)}" is unknown. Use max_len_from and tf.')


@dataclass(frozen=True, kw_only=True)
class CondOptions:
    """Gives the output of `true_layer` if `condition` holds, and else of `false_layer`. Each is a layer's name or dict.

    Both are computed, unless the condition is a constant such as `train_flag`. Only the branch that is taken updates
    running statistics or other variables. "<name>/<layer>" reads a layer that both have inside them. Two dicts
    share the variables that have the same name, as in RETURNN.
    """

    condition: str | Mapping[str, Any]
    true_layer: str | Mapping[str, Any]
    false_layer: str | Mapping[str, Any]


def _rewrite_combine(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "combine" of the kind "eval" into an "eval" layer."""
    if options.get("kind") != "eval":
        return {name: options}
    return {name: {**without(options, "kind"), "class": "eval"}}


def _rewrite_concat(name: str, options: Options, in_loop: bool) -> Layers:
    """Split the pairs in "from" into the sources and the option "axes"."""
    if "axes" in options:
        return {name: options}
    pairs = options.get("from")
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise OptionError("from", 'needs pairs of a source and its axis, such as [("a", "F"), ("b", "F")].')
    return {name: {**options, "from": [source for source, _ in pairs], "axes": [axis for _, axis in pairs]}}


def _rewrite_cond(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "cond" into a "switch", with a helper layer for each part that is given as a dict.

    Each layer that both branches have inside them gets a switch too, named "<name>/<layer>".
    """
    parts = parse_options(CondOptions, {key: options[key] for key in option_types(CondOptions) if key in options})
    layers: Layers = {}
    switch = without(options, "true_layer", "false_layer")
    for option, source in (("condition", "condition"), ("true_layer", "true_from"), ("false_layer", "false_from")):
        part = getattr(parts, option)
        if isinstance(part, Mapping):
            switch[source] = f"{name}{HELPER}{option}"
            layers[switch[source]] = part
        else:
            switch[source] = part
    for branch, is_true in ((switch["true_from"], True), (switch["false_from"], False)):
        if branch in layers:
            layers[branch] = {**layers[branch], WIRING: Wiring(branch=(switch["condition"], is_true))}
    if isinstance(parts.true_layer, Mapping) and isinstance(parts.false_layer, Mapping):
        for inner in inner_layers(parts.true_layer).keys() & inner_layers(parts.false_layer).keys():
            sources = {source: f"{switch[source]}/{inner}" for source in ("true_from", "false_from")}
            layers[f"{name}/{inner}"] = {"class": "switch", "condition": switch["condition"], **sources}
    return layers | {name: {**switch, "class": "switch"}}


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
    complete: Callable[[Options, Options], Options] = lambda options, layers: options
    """Runs first, and adds the options that follow from the other layers of the dict."""


UNSTACK = Rewrite(rewrite=loop_forms.rewrite_unstack)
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
    "masked_computation": Rewrite(rewrite=loop_forms.rewrite_masked),
    "unmask": Rewrite(rewrite=loop_forms.rewrite_unmask, complete=loop_forms.complete_unmask),
    "rec_unstack": UNSTACK,
    "rec_last_output": Rewrite(rewrite=loop_forms.rewrite_last_output),
    "get_rec_accumulated": Rewrite(rewrite=loop_forms.rewrite_accumulated),
    "choice": Rewrite(rewrite=loop_forms.rewrite_choice),
    "choice_get_beam_scores": Rewrite(rewrite=loop_forms.rewrite_beam_value),
    "choice_get_src_beams": Rewrite(rewrite=loop_forms.rewrite_beam_value),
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


def has_search(options: object, registry: Registry, *, by_default: bool) -> bool:
    """Return whether a dict of layers, or any dict inside it, has a layer that searches for labels.

    A layer that chooses labels searches if its option "search" says so or, without that, `by_default`.
    """
    if not isinstance(options, Mapping):
        return False
    if registry.layer_is(options.get("class"), LabelChooser):
        return by_default if options.get("search") is None else bool(options["search"])
    return any(has_search(value, registry, by_default=by_default) for value in options.values())
