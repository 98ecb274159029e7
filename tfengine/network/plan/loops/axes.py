"""The axes of the nodes at a loop's border: its extent, one step, the previous step, and all steps or the last."""

from collections.abc import Mapping

from tfengine.errors import OptionError, UserError
from tfengine.network.plan.nodes import (
    ParsedLast,
    ParsedLayer,
    ParsedLoop,
    ParsedNode,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
    sequence_axis,
)
from tfengine.network.plan.paths import layer_path
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind


def infer_loop_border(
    node: ParsedNode, parsed: Mapping[str, ParsedNode], specs: Mapping[str, Tensor], *, batch_invariant: bool
) -> Tensor:
    """Return the output of a loop, step, prev, stack or last node. `specs` describes the nodes that it reads."""
    if isinstance(node, ParsedLoop):
        return Tensor(node.path, [batch_dim, _time_dim(node, specs)])
    if isinstance(node, ParsedPrev):
        return specs[node.of] if _may_lack_batch(node, parsed, specs) else _with_batch(specs[node.of])
    assert isinstance(node, ParsedStep | ParsedStack)
    x, loop = specs[node.sources[0]], parsed[node.loop]
    assert isinstance(loop, ParsedLoop)
    if loop.backwards:  # each sequence starts at its own last frame
        x = _with_batch(x)
    if isinstance(node, ParsedStep):
        return x.without([node.axis_in(x, loop)])
    if node.is_whole:
        return x
    if isinstance(node, ParsedLast):
        x = specs[node.refs["prev"]] if "prev" in node.refs else x
        bounds = [specs[path] for path in (loop.end, *loop.inputs) if path and path in specs]
        has_own_last_step = batch_invariant and any(batch_dim in bound.dims for bound in bounds)
        return _with_batch(x) if has_own_last_step or loop.searches else x
    time = specs[node.loop].dims[1]
    if time in x.dims:
        raise UserError(f"has the axis {time} that the loop runs along, so its steps cannot be stacked along it.")
    if loop.searches:
        x = _with_batch(x)
    return x.with_dims([time, *x.dims], time_dim=time)


def _may_lack_batch(node: ParsedPrev, parsed: Mapping[str, ParsedNode], specs: Mapping[str, Tensor]) -> bool:
    """Return whether all sequences may share a "prev:". Its "out_shape" or its loop has no batch axis."""
    source, loop = parsed[node.of], parsed[node.loops[-1]]
    initial = specs.get(node.refs.get("initial_output", ""))
    if node.beam_size or (initial and batch_dim in initial.dims):
        return False
    if not isinstance(source, ParsedLayer) or source.masks:
        return False
    drivers = [specs[path] for path in loop.sources if path in specs]
    states_no_batch = source.common.out_shape is not None and batch_dim not in source.common.out_shape
    return states_no_batch or any(batch_dim not in driver.dims for driver in drivers)


def _time_dim(loop: ParsedLoop, specs: Mapping[str, Tensor]) -> Dim:
    """Return the time axis that the loop's steps have outside."""
    limit = specs.get(loop.refs.get("max_seq_len_via", ""))
    if limit and ("int" not in limit.dtype or limit.without([batch_dim]).dims):
        raise OptionError("max_seq_len_via", f"needs a whole number, or one for each sequence. Found {limit}.")
    own = Dim.generate(layer_path(loop.path), "time", None, DimKind.Spatial)
    named = loop.axis if isinstance(loop.axis, Dim) else None
    if loop.driver:
        along = sequence_axis(specs[loop.driver], loop.axis)
        return own if loop.is_open else along
    if named and named.is_static() and loop.is_open:
        raise OptionError("axis", f'{named} is static, but the layer "end" decides the lengths. Use a dynamic Dim.')
    return named or own


def _with_batch(x: Tensor) -> Tensor:
    return x if batch_dim in x.dims else x.with_dims([batch_dim, *x.dims])
