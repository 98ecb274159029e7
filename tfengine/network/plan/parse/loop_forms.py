"""The forms of a layer dict that mask a computation, or that carry a value across the border of a loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.errors import OptionError
from tfengine.network.plan.paths import HELPER, LAST_PREFIX
from tfengine.options import check_option, option_types, parse_options
from tfengine.tensor import Dim
from tfengine.tensor.axes import Axes

Options = Mapping[str, Any]
Layers = dict[str, Options]

WIRING = "#wiring"
"""The key under which a rewrite puts a `Wiring` into a layer's options."""


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """How a rewritten layer, and any layer inside it, gets its inputs."""

    mask: str | None = None
    """In a loop, the layer that says in which steps it is updated."""
    selection: Options | None = None
    """Outside loops, the layer that selects the frames of all that it reads besides its sources."""
    runs_once: bool = False
    """In a loop, it runs once on whole sequences, rather than in each step."""
    unstacks: bool = False
    """It reads one step of its source, a sequence outside the loop."""
    unstack_axis: Axes | None = None
    branch: tuple[str, bool] | None = None
    """For a branch of a "cond": the layer that is the condition, and its value when the branch is taken."""


def without(options: Options, *names: str) -> dict[str, Any]:
    """Return a copy of `options` that lacks the keys `names`."""
    return {key: value for key, value in options.items() if key not in names}


def split_options(cls: Any, options: Options) -> tuple[Any, dict[str, Any]]:
    """Return the options that the dataclass `cls` declares, parsed, and the other options."""
    names = option_types(cls)
    return parse_options(cls, {key: options[key] for key in names if key in options}), without(options, *names)


def _as_list(names: Any) -> list[Any]:
    return list(names) if isinstance(names, list | tuple) else [names]


@dataclass(frozen=True, kw_only=True)
class _MaskedOptions:
    unit: Mapping[str, Any]
    mask: str | None = None
    masked_from: str | None = None
    in_spatial_dim: Dim | None = None
    out_spatial_dim: Dim | None = None


def rewrite_masked(name: str, options: Options, in_loop: bool) -> Layers:
    """Put the unit in the layer's place. In a loop the mask gates it, and elsewhere it gets the selected frames."""
    if "unit" not in options:
        return {name: options}
    masked, outer = split_options(_MaskedOptions, options)
    if not masked.mask and (not masked.masked_from or _reads_other_layers(masked.unit)):
        raise OptionError("mask", "missing. Name the layer that is true for the frames to compute.")
    chosen, helpers = f"{name}{HELPER}chosen", Layers()
    data = _as_list(outer.get("from") or "data")
    selection = {"class": "masked_computation", "mask": masked.mask, "out_spatial_dim": masked.out_spatial_dim}
    if masked.masked_from:
        data = [masked.masked_from]
        if masked.out_spatial_dim:
            renamed, new_dims = f"{name}{HELPER}renamed", {"T": masked.out_spatial_dim}
            helpers[renamed] = {"class": "reinterpret_data", "set_dim_tags": new_dims, "from": data}
            data = [renamed]
    if not in_loop:
        wiring = Wiring(selection={**selection, "in_spatial_dim": masked.in_spatial_dim} if masked.mask else None)
        if not masked.masked_from:
            helpers[chosen] = {**selection, "in_spatial_dim": masked.in_spatial_dim or "T", "from": data}
            data = [chosen]
    elif not masked.masked_from:
        wiring = Wiring(mask=masked.mask)
    elif _reads_other_layers(masked.unit):  # these change with each step, so the unit steps through `masked_from`
        wiring, place = Wiring(mask=masked.mask), f"{name}{HELPER}place"
        helpers |= _count_layers(name, masked.mask)
        helpers[place] = {"class": "eval", "eval": "source(0) - 1", "from": f"{name}{HELPER}count"}
        helpers[chosen] = {"class": "gather", "axis": "T", "position": place, "clip_to_valid": True, "from": data}
        data = [chosen]
    else:
        wiring = Wiring(runs_once=True)
    sources = []
    for index, source in enumerate(_as_list(masked.unit.get("from", "data"))):
        if source == "data":
            sources += data
        elif wiring.selection and isinstance(source, str):
            sources.append(f"{chosen}{index}")
            helpers[sources[-1]] = {**wiring.selection, "from": source}
        else:
            sources.append(source)
    return helpers | {name: {**outer, **masked.unit, "from": sources, WIRING: wiring}}


def _reads_other_layers(unit: Options) -> bool:
    """Return whether a masked unit reads a layer of the dict around it, besides its own input "data"."""
    return any(source != "data" for source in _as_list(unit.get("from", "data"))) or _names_base(unit)


def _names_base(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_names_base, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_names_base, value))
    return isinstance(value, str) and value.startswith("base:") and not value.startswith("base:base:")


def _count_layers(name: str, mask: str) -> Layers:
    """Return helper layers, of which "<name>#count" counts the steps so far in which `mask` was true."""
    flag = f"{name}{HELPER}flag"
    return {
        flag: {"class": "cast", "dtype": "int32", "from": mask},
        f"{name}{HELPER}count": {"class": "cumsum", "from": flag},
    }


def complete_unmask(options: Options, layers: Options) -> Options:
    """Give an "unmask" the initial output of its source, and no count if that source already holds its output."""
    names = _as_list(options.get("from"))
    source = layers.get(names[0]) if len(names) == 1 and isinstance(names[0], str) else None
    if not isinstance(source, Mapping):
        return options
    unit = source.get("unit") if "mask" in source else None
    initial = source.get("initial_output", unit.get("initial_output") if isinstance(unit, Mapping) else None)
    completed = {"before_first": initial, **options}
    if unit is not None and not source.get("masked_from"):
        completed["count"] = None
    return completed


def rewrite_unmask(name: str, options: Options, in_loop: bool) -> Layers:
    """In a loop, count the true steps of the mask, so that the layer can pick a frame of a whole sequence."""
    if not in_loop or "count" in options:
        return {name: options}
    mask = check_option("mask", options.get("mask"), str)
    return _count_layers(name, mask) | {name: {**options, "count": f"{name}{HELPER}count"}}


@dataclass(frozen=True, kw_only=True)
class UnstackOptions:
    """In a loop, gives this step's frame of a sequence outside. A loop with no `from` runs along that sequence.

    `axis` is by default the loop's own `axis`, or else the time axis. With `declare_rec_time`, the loop runs along this
    layer's sequence rather than that of another `rec_unstack`.
    """

    axis: Axes | None = None
    declare_rec_time: bool = False


def rewrite_unstack(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "rec_unstack" into a copy of one step of its source."""
    unstack, others = split_options(UnstackOptions, options)
    if not in_loop:
        raise OptionError("class", "has a meaning only inside the loop of a rec layer.")
    return {name: {**others, "class": "copy", WIRING: Wiring(unstacks=True, unstack_axis=unstack.axis)}}


@dataclass(frozen=True, kw_only=True)
class LastOutputOptions:
    """Gives the value that the layer `sub_layer_name` in the loop `rec_layer` has in each sequence's last step.

    For a sequence with no steps, that is the layer's `initial_output`.
    """

    rec_layer: str
    sub_layer_name: str


def rewrite_last_output(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "rec_last_output" into a copy of "<loop>/last:<layer>"."""
    last, others = split_options(LastOutputOptions, options)
    return {name: {**others, "class": "copy", "from": f"{last.rec_layer}/{LAST_PREFIX}{last.sub_layer_name}"}}


@dataclass(frozen=True, kw_only=True)
class AccumulatedOptions:
    """Gives all steps of the layer `sub_layer` in the loop that is its source, as `"<loop>/<layer>"` does."""

    sub_layer: str


def rewrite_accumulated(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a "get_rec_accumulated" into a copy of "<loop>/<layer>"."""
    accumulated, others = split_options(AccumulatedOptions, options)
    loops = _as_list(options.get("from") or [])
    if len(loops) != 1:
        raise OptionError("from", "needs one source: the rec layer.")
    return {name: {**others, "class": "copy", "from": f"{loops[0]}/{accumulated.sub_layer}"}}


def rewrite_choice(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn a choice among the combinations of several sources into one choice for each, "<name>/out_<index>"."""
    sources = _as_list(options.get("from"))
    if len(sources) < 2 or "part" in options:
        return {name: options}
    targets = _as_list(options.get("target") or [None] * len(sources))
    if len(targets) != len(sources):
        raise OptionError("target", f"needs one target for each of the {len(sources)} sources.")
    own = without(options, "loss", "loss_opts", "loss_scale", "is_output_layer", "n_out", "out_dim", "out_shape")
    layers: Layers = {}
    for index, target in enumerate(targets):
        earlier = next(reversed(layers), None)
        layers[f"{name}/out_{index}"] = {**own, "target": target, "part": index, "after": earlier}
    first, *_, last = layers
    common = {key: options[key] for key in (*(options.keys() - own.keys()), "initial_output") if key in options}
    return layers | {name: {**common, "class": "copy", "from": first, "extra_deps": [last], "target": targets[0]}}


def rewrite_beam_value(name: str, options: Options, in_loop: bool) -> Layers:
    """Turn the scores or parents of "prev:<choice>" into the previous value of those of the choice."""
    (source, *others), current = _as_list(options.get("from") or [None]), f"{name}{HELPER}current"
    if others or not (in_loop and isinstance(source, str) and source.startswith("prev:")):
        return {name: options}
    return {
        current: {"class": options["class"], "from": source.removeprefix("prev:")},
        name: {**options, "class": "copy", "from": f"prev:{current}"},
    }
