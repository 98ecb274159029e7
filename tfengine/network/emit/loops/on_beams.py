"""Run a loop on all hypotheses of a search, as one batch: after that search, or within one of its steps."""

from collections.abc import Callable
from dataclasses import replace

from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import fold_beam, unfold_beam, with_extra_axes
from tfengine.network.emit.values import Values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.nodes import ParsedLoop, ParsedStack
from tfengine.network.protocol.contexts import Beam
from tfengine.tensor import batch_dim

Item = str | LoopBody


def beam_for_loop(item: Item, values: Values) -> Beam | None:
    """If the item is part of a loop that has to run on the hypotheses of a search, return those."""
    loop = _loop_of(item, values)
    if loop is None:
        return None
    if values.beam and item != loop.path:  # an inner loop's extent is the same for all hypotheses
        if loop.is_open:
            with errors_in_layer(loop.path, "rec"):
                raise UserError('a loop inside a search has to run along a sequence, with no layer "end".')
        return values.beam
    return values.beam_of.get(loop.follows or "")


def _loop_of(item: Item, values: Values) -> ParsedLoop | None:
    """Return the loop, one level below that of `values`, whose body, extent or border the item is."""
    loops, depth = values.plan.loops, values.build.depth
    if isinstance(item, LoopBody):
        return loops[item.loop]
    node = values.plan.nodes[item].parsed
    if len(node.loops) > depth:
        return loops[node.loops[depth]]
    return loops.get(node.loop if isinstance(node, ParsedStack) else item)


def emit_on_hypotheses(item: Item, values: Values, beam: Beam, emit_item: Callable[[Item, Values], None]) -> None:
    """Emit the item with the hypotheses folded into the batch axis of all that it reads."""
    scope, paths = values.build.scope, item.paths() if isinstance(item, LoopBody) else [item]
    outputs = dict(values.outputs)
    reads = dict.fromkeys(source for path in paths for source in values.plan.nodes[path].parsed.reads)
    for path in filter(outputs.__contains__, reads):
        if values.beam_of.get(path, beam) is not beam:
            with errors_in_layer(paths[0], values.plan.nodes[paths[0]].parsed.class_name):
                raise UserError('gets the hypotheses of two searches. Put a "decide" layer behind one of them.')
        if path not in values.beam_of and outputs[path].raw_tensor is not None:
            outputs[path] = fold_beam(outputs[path], beam, scope)
    build = replace(values.build, scope=beam.scope)
    folded = replace(values, build=build, outputs=outputs, beam=None, running=None, beam_of={}, input_cache={})
    emit_item(item, folded)
    for path in filter(outputs.__contains__, paths):
        x = outputs[path]
        if beam is not values.beam:
            values.beam_of[path] = beam
        elif batch_dim in x.dims:  # the search has to be able to reorder it
            x = scope.bind(with_extra_axes(x, [beam.dim]), unfold_beam(x, beam, scope))
        values.outputs[path] = x
