"""Decide what a loop runs along, what ends it, and whether it searches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.errors import OptionError, UserError
from tfengine.network.plan.parse.names import Entry, LayerEntry, Scope
from tfengine.network.plan.parse.syntax import UNSTACK, LoopOptions, container_of, has_search, rewrite_of
from tfengine.network.plan.paths import DATA_PREFIX, name_of_target
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import Dim, single_step_dim
from tfengine.tensor.axes import Axes

Find = Callable[[Scope, str, str], Entry | str]
"""Looks up a name in a scope. The third argument is the option that holds the name."""


@dataclass(frozen=True, kw_only=True)
class Extent:
    """What bounds a loop, besides its option "max_seq_len"."""

    driver: Entry | str | None
    """The sequence that it runs along."""
    axis: Axes | None
    """The axis of the driver or, without one, the Dim of the loop's result."""
    end: LayerEntry | None
    searches: bool


def extent_of(inner: Scope, options: LoopOptions, target: str, find: Find, *, with_losses: bool) -> Extent:
    """Return the extent of the loop whose layers are `inner`. `target` is the loop's option of that name."""
    owner = inner.owner
    assert owner
    scope, axis = owner.scope, options.axis
    searches = has_search(options.unit, scope.registry, by_default=bool(scope.search))
    if axis == single_step_dim:
        raise OptionError("axis", 'cannot be single_step_dim if "unit" is a dict. Use a "subnetwork" layer.')
    has_limit = options.max_seq_len is not None or options.max_seq_len_via is not None
    target = options.size_target or target
    # A free search decides its own lengths. Any other loop with a target makes as many steps as the target has.
    in_training = scope.search == "along target" or (with_losses and not scope.search)
    can_stop = has_limit or "end" in inner.layers
    is_free_search = searches and can_stop and not (in_training or options.cheating or options.size_target)
    driver: Entry | str | None = None
    if sources := scope.source_names(owner.options):
        driver = inner.input_entry("source", sources)
    elif unstack := _leading_unstack(inner):
        driver = find(unstack.scope, unstack.scope.source_names(unstack.options)[0], "from")
        axis = unstack.wiring.unstack_axis or axis
    elif isinstance(axis, Dim) and axis.is_dynamic() and "end" not in inner.layers:
        driver = _sequence_with_axis(scope, axis, find)
    if not (driver or target or has_limit or is_free_search or isinstance(axis, Dim)):
        target = _inner_target(inner)
    follows_target = bool(target) and not is_free_search
    if follows_target and not driver:
        driver = find(scope, name_of_target(target), "target")
    end = inner.entry("end") if "end" in inner.layers and not follows_target else None
    has_static_axis = isinstance(axis, Dim) and axis.is_static()
    if not (driver or has_limit or has_static_axis or (end and not scope.loops)):
        raise OptionError(
            "max_seq_len",
            "missing, and the loop has no sequence to run along. Set a limit, such as 100 or "
            "\"max_len_from('base:encoder') * 2\".",
        )
    if not (driver or axis is None or isinstance(axis, Dim)):
        raise OptionError("axis", "has to be a Dim, since the loop has no sequence to run along.")
    if searches and scope.loops:
        raise UserError("a search inside another loop is not supported.")
    if options.direction == -1 and (searches or end or not driver):
        raise OptionError("direction", 'a loop runs backwards only along a sequence, with no search and no "end".')
    return Extent(driver=driver, axis=axis, end=end, searches=searches)


def _layers_in_step(scope: Scope) -> Iterator[tuple[Scope, str, Mapping[str, Any]]]:
    """Yield the scope, name and unchecked options of each layer of a loop and its sub-networks."""
    for name, options in list(scope.layers.items()):
        if not isinstance(options, Mapping):
            continue
        yield scope, name, options
        container = container_of(options)
        if container and not container.is_loop and (child := scope.child(scope.entry(name))):
            yield from _layers_in_step(child)


def _leading_unstack(inner: Scope) -> LayerEntry | None:
    """Return the layer whose sequence the loop runs along, of those that read one step of a sequence."""
    unstacks = []
    for scope, name, options in _layers_in_step(inner):
        if rewrite_of(options) is UNSTACK and scope.source_names(options):
            unstacks.append((not options.get("declare_rec_time"), scope.entry(name)))
    return min(unstacks, key=lambda pair: pair[0])[1] if unstacks else None


def _sequence_with_axis(scope: Scope, axis: Dim, find: Find) -> Entry | str | None:
    """Return a key of extern_data that has `axis`, or else a layer around the loop that names it as its new axis."""
    for key, x in scope.extern_data.items():
        if axis in x.dims:
            return DATA_PREFIX + key
    around: Scope | None = scope
    while around:
        for name, options in around.layers.items():
            if isinstance(options, Mapping) and axis in (options.get("out_spatial_dim"), options.get("k_dim")):
                return find(around, name, "axis")
        around = around.owner.scope if around.owner else None
    return None


def _inner_target(inner: Scope) -> str:
    """Return the first target of a layer in the loop that chooses labels or has a loss. It is empty if none has."""
    for scope, _, options in _layers_in_step(inner):
        reads_target = options.get("loss") or scope.registry.layer_is(options.get("class"), LabelChooser)
        target = options.get("target")
        if reads_target and isinstance(target, str) and ":" not in target and target not in scope.layers:
            return target
    return ""
