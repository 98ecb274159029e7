"""Emit the nodes at a loop's border on whole sequences: its extent, and slicing, "prev:" and stacking once hoisted."""

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.emit.extra_axes import with_extra_axes
from tfengine.network.emit.initial_outputs import emit_initial_output
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import ParsedLoop, ParsedPrev, ParsedStack, ParsedStep, step_dim
from tfengine.network.protocol.expressions import is_elementwise
from tfengine.network.protocol.layout import arrange, broadcast, fit_axis, zero_padding
from tfengine.network.protocol.logits import move_with_logits
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def emit_loop_extent(loop: ParsedLoop, values: Values) -> Tensor:
    """Define the lengths of the loop's step axis as the most steps that each sequence may get."""
    scope = values.build.scope
    limits, sizes = [], []
    if loop.driver:
        if loop.driver in values.beam_of:
            raise OptionError(
                "from", 'a loop cannot run along the hypotheses of a search. Put a "decide" layer in between.'
            )
        time = values.outputs[loop.driver].time_dim
        assert time
        limits.append(scope.lengths(time))
        sizes.append(scope.size(time))
    if loop.is_open and loop.max_seq_len is not None:
        limit = tf.maximum(tf.cast(_max_seq_len(loop, values), tf.int32), 0)
        limits.append(tf.broadcast_to(limit, [scope.size(batch_dim)]))
        sizes.append(tf.reduce_max(limit))
    scope.define(step_dim(loop.path), tf.reduce_min(limits, 0), tf.reduce_min(sizes))
    return values.plan.outputs[loop.path]


def _max_seq_len(loop: ParsedLoop, values: Values) -> Raw:
    """Evaluate the option "max_seq_len": a scalar or, with `batch_invariant`, a limit for each sequence [B]."""
    formula = loop.max_seq_len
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
    """Return the sequence that a step node reads, as [steps, ...], cut or padded to the loop's number of steps."""
    (source,) = node.sources
    x, scope, loop = values.outputs[source], values.build.scope, values.plan.loops[node.loop]
    assert x.time_dim
    one_step, steps = values.plan.outputs[node.path], step_dim(node.loop)
    spec, is_driver = with_extra_axes(one_step, [steps]), source == loop.driver
    raw = zero_padding(x, [x.time_dim]) if values.plan.settings.batch_invariant and not is_driver else x.raw_tensor
    raw = arrange(raw, x.dims, [x.time_dim, *one_step.dims])
    if loop.is_open or not is_driver:
        raw = move_with_logits(raw, lambda value: fit_axis(value, 0, scope.size(steps)), spec.dims, spec.dims)
    raw = move_with_logits(raw, lambda value: tf.ensure_shape(value, spec.batch_shape), spec.dims, spec.dims)
    return scope.bind(spec, raw)


def emit_shifted(node: ParsedPrev, values: Values) -> Tensor:
    """Return a hoisted "prev:" as [steps, ...]: the initial output, followed by all steps but the last."""
    spec = with_extra_axes(values.plan.outputs[node.path], [step_dim(node.loops[-1])])
    current = broadcast(values.outputs[node.of], spec, values.build.scope)
    initial = emit_initial_output(node, values).raw_tensor
    return current.with_value(tf.concat([initial[None], current.raw_tensor], 0)[:-1])


def emit_stack(node: ParsedStack, values: Values) -> Tensor:
    """Return all steps of the node's source, with the loop's step axis renamed to its time axis."""
    (source,) = node.sources
    x, spec, scope = values.outputs[source], values.plan.outputs[node.path], values.build.scope
    if not values.plan.loops[node.loop].passes_gradients:
        x = x.with_value(move_with_logits(x.raw_tensor, tf.stop_gradient, x.dims, x.dims))
    if beam := values.beam_of.get(source):
        values.beam_of[node.path] = beam
        return beam.scope.bind(spec, x.raw_tensor)
    all_steps = with_extra_axes(values.plan.outputs[source], [step_dim(node.loop)])
    return scope.bind(spec, broadcast(x, all_steps, scope).raw_tensor)
