"""Emit the nodes at a loop's border on whole sequences: its extent, and slicing, "prev:" and stacking once hoisted."""

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.emit.extra_axes import fold_beam, loop_variable_spec, with_extra_axes
from tfengine.network.emit.loops.initial_outputs import emit_initial_output
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import (
    ParsedLast,
    ParsedLoop,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
    sequence_axis,
    step_dim,
)
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.expressions import is_elementwise
from tfengine.network.protocol.layout import arrange, broadcast, fit_axis, zero_padding
from tfengine.network.protocol.logits import move_with_logits
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw

DEFAULT_LIMIT = 10_000
"""After so many steps, a loop that nothing but its layer "end" bounds is taken to be endless."""


def emit_loop_extent(loop: ParsedLoop, values: Values) -> Tensor:
    """Define the lengths of the loop's step axis as the most steps that each sequence may get."""
    scope = values.build.scope
    limits, sizes = [], []
    if loop.driver:
        if loop.driver in values.beam_of:
            raise OptionError(
                "from", 'a search cannot run along the hypotheses of another. Put a "decide" layer in between.'
            )
        time = sequence_axis(values.outputs[loop.driver], loop.axis)
        limits.append(scope.lengths(time))
        sizes.append(scope.size(time))
    if not loop.driver or (loop.is_open and loop.has_limit):
        limit = tf.maximum(tf.cast(_max_seq_len(loop, values), tf.int32), 0)
        limits.append(tf.broadcast_to(limit, [scope.size(batch_dim)]))
        sizes.append(tf.reduce_max(limit))
    scope.define(step_dim(loop.path), tf.reduce_min(limits, 0), tf.reduce_min(sizes))
    return values.plan.outputs[loop.path]


def _max_seq_len(loop: ParsedLoop, values: Values) -> Raw:
    """Return the limit on the loop's steps: a scalar or, with `batch_invariant`, one for each sequence [B]."""
    if loop.static_steps is not None:
        return loop.static_steps
    if "max_seq_len_via" in loop.refs:
        return values.outputs[loop.refs["max_seq_len_via"]].raw_tensor
    formula = DEFAULT_LIMIT if loop.max_seq_len is None else loop.max_seq_len
    if not isinstance(formula, str):
        return formula
    lengths = {}
    for name, path in loop.refs.items():
        time = values.outputs[path].time_dim
        if time is None:
            raise OptionError("max_seq_len", f'"{name}" has no time axis.')
        lengths[name] = values.build.scope.lengths(time)

    def evaluate(lengths_by_name: dict[str, Raw]) -> Raw:
        names = {"max_len_from": lengths_by_name.__getitem__, "tf": values.plan.dialect.tensorflow(formula)}
        return tf.cast(eval(formula.strip(), names), tf.int32)

    if not values.plan.settings.batch_invariant:
        return evaluate({name: tf.reduce_max(raw) for name, raw in lengths.items()})
    if not lengths or is_elementwise(formula, "max_seq_len"):
        return evaluate(lengths)
    return tf.map_fn(evaluate, lengths, fn_output_signature=tf.int32)


def emit_all_steps(node: ParsedStep, values: Values) -> Tensor:
    """Return the sequence that a step node reads, as [steps, ...], cut or padded to the loop's number of steps.

    It is reversed for a loop that runs backwards. Steps past its own end are zero, under `batch_invariant`.
    """
    (source,) = node.sources
    x, scope, loop = values.outputs[source], values.build.scope, values.plan.loops[node.loop]
    time = node.axis_in(x, loop)
    one_step, steps = values.plan.outputs[node.path], step_dim(node.loop)
    spec, is_driver = with_extra_axes(one_step, [steps]), source == loop.driver
    if values.plan.settings.batch_invariant and not is_driver:
        x = x.with_value(zero_padding(x, [time]))
    raw = broadcast(x, x.with_dims([time, *one_step.dims]), scope).raw_tensor
    if loop.is_open or not is_driver:
        raw = move_with_logits(raw, lambda value: fit_axis(value, 0, scope.size(steps)), spec.dims, spec.dims)
    raw = move_with_logits(raw, lambda value: tf.ensure_shape(value, spec.batch_shape), spec.dims, spec.dims)
    return in_loop_order(scope.bind(spec, raw), loop, values)


def in_loop_order(x: Tensor, loop: ParsedLoop, values: Values) -> Tensor:
    """If the loop runs backwards, reverse each sequence of `x`, [steps, ...], within the loop's lengths."""
    if not loop.backwards:
        return x
    lengths, batch_axis = values.build.scope.lengths(step_dim(loop.path)), x.axis(batch_dim)
    return x.with_value(
        move_with_logits(x.raw_tensor, lambda value: tf.reverse_sequence(value, lengths, 0, batch_axis), x.dims, x.dims)
    )


def emit_shifted(node: ParsedPrev, values: Values) -> Tensor:
    """Return a hoisted "prev:" as [steps, ...]: the initial output, followed by all steps but the last."""
    spec = with_extra_axes(values.plan.outputs[node.path], [step_dim(node.loops[-1])])
    current = broadcast(values.outputs[node.of], spec, values.build.scope)
    initial = emit_initial_output(node, values).raw_tensor
    return current.with_value(tf.concat([initial[None], current.raw_tensor], 0)[:-1])


def emit_stack(node: ParsedStack, values: Values) -> Tensor:
    """Return all steps of the node's source, with the loop's step axis renamed to its time axis, or the last step."""
    (source,), loop = node.sources, values.plan.loops[node.loop]
    x, spec, scope = values.outputs[source], values.plan.outputs[node.path], values.build.scope
    if not loop.passes_gradients:
        x = x.with_value(move_with_logits(x.raw_tensor, tf.stop_gradient, x.dims, x.dims))
    if beam := values.beam_of.get(source):
        values.beam_of[node.path], scope = beam, beam.scope
    if node.is_whole:
        return x.with_name(node.path)
    if isinstance(node, ParsedLast):
        return _last_step(node, x, values, beam)
    if beam:
        return scope.bind(spec, x.raw_tensor)
    all_steps = spec.replacing({spec.dims[0]: step_dim(node.loop)})
    return scope.bind(spec, in_loop_order(broadcast(x, all_steps, scope), loop, values).raw_tensor)


def _last_step(node: ParsedLast, x: Tensor, values: Values, beam: Beam | None) -> Tensor:
    """Return each sequence's last step of `x`, [steps, ...]. A sequence with no steps gets the initial output."""
    spec, steps = values.plan.outputs[node.path], step_dim(node.loop)
    scope = beam.scope if beam else values.build.scope
    order = loop_variable_spec(spec, [])
    raw = broadcast(x, with_extra_axes(order, [steps]), scope).raw_tensor
    initial = tf.zeros(list(map(scope.size, order.dims)), spec.dtype)
    if "prev" in node.refs:  # the first step of "prev:" is the initial output, but there may be no step at all
        prev = values.plan.nodes[node.refs["prev"]].parsed
        assert isinstance(prev, ParsedPrev)
        first = broadcast(emit_initial_output(prev, values), order, values.build.scope)
        initial = (fold_beam(first, beam, values.build.scope) if beam else first).raw_tensor
    raw, lengths = tf.concat([initial[None], raw], 0), scope.lengths(values.plan.outputs[node.loop].dims[1])
    if batch_dim in spec.dims:
        raw = tf.gather_nd(raw, tf.stack([lengths, tf.range(tf.size(lengths))], 1))
    else:
        raw = raw[tf.reduce_max(lengths)]
    return scope.bind(spec, tf.ensure_shape(arrange(raw, order.dims, spec.dims), spec.batch_shape))
