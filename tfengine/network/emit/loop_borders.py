"""Loop borders on whole sequences: what "step", "prev" and "stack" nodes are once they have left their loop."""

from typing import Any

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.emit.extra_axes import lifted
from tfengine.network.emit.layers import Values
from tfengine.network.plan.nodes import Node, step_dim
from tfengine.network.protocol.expressions import is_elementwise
from tfengine.network.protocol.layout import align, arrange, broadcast, fit_axis, zero_padding
from tfengine.network.protocol.logits import move_with_logits
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def begin_loop(node: Node, values: Values) -> Tensor:
    """Gives the loop's step axis the most steps that each sequence may get."""
    loop, scope = node.parsed.loop, values.build.scope
    assert loop
    limits, sizes = [], []
    if loop.driver:
        if loop.driver in values.beam_of:
            raise OptionError(
                "from", 'a loop cannot run along the hypotheses of a search. Put a "decide" layer in between.'
            )
        time = values.outputs[loop.driver].time_dim
        assert time
        limits, sizes = [scope.lengths(time)], [scope.size(time)]
    if loop.is_open and loop.max_seq_len is not None:
        limit = tf.maximum(tf.cast(_max_seq_len(node, values), tf.int32), 0)
        limits, sizes = [*limits, tf.broadcast_to(limit, [scope.size(batch_dim)])], [*sizes, tf.reduce_max(limit)]
    scope.define(step_dim(node.parsed.path), tf.reduce_min(limits, 0), tf.reduce_min(sizes))
    return node.output


def _max_seq_len(node: Node, values: Values) -> Any:
    given, scope = node.parsed.loop and node.parsed.loop.max_seq_len, values.build.scope
    if not isinstance(given, str):
        return given
    lengths = {}
    for name, path in node.parsed.refs.items():
        if (time := values.outputs[path].time_dim) is None:
            raise OptionError("max_seq_len", f'"{name}" has no time axis.')
        lengths[name] = scope.lengths(time)

    def limit(measured: dict[str, Raw]) -> Raw:
        names = {"max_len_from": measured.__getitem__, "tf": values.plan.dialect.tensorflow(given)}
        return tf.cast(eval(given.strip(), names), tf.int32)

    if not values.plan.settings.batch_invariant:
        return limit({name: tf.reduce_max(raw) for name, raw in lengths.items()})
    if not lengths or is_elementwise(given, "max_seq_len"):
        return limit(lengths)
    return tf.map_fn(limit, lengths, fn_output_signature=tf.int32)


def along_steps(node: Node, values: Values) -> Tensor:
    """The sequence that a "step" node reads, steps first, cut or padded to the loop's."""
    x, scope, steps = values.outputs[node.parsed.sources[0]], values.build.scope, step_dim(node.parsed.extent or "")
    assert x.time_dim
    loop, spec = values.plan.nodes[node.parsed.extent or ""].parsed.loop, lifted(node.output, [steps])
    assert loop
    is_driver = node.parsed.sources[0] == loop.driver
    raw = zero_padding(x, [x.time_dim]) if values.plan.settings.batch_invariant and not is_driver else x.raw_tensor
    raw = arrange(raw, x.dims, [x.time_dim, *node.output.dims])
    if loop.is_open or not is_driver:
        raw = move_with_logits(raw, lambda value: fit_axis(value, 0, scope.size(steps)), spec.dims, spec.dims)
    return scope.bind(
        spec, move_with_logits(raw, lambda value: tf.ensure_shape(value, spec.batch_shape), spec.dims, spec.dims)
    )


def initial_output(node: Node, values: Values) -> Raw:
    """What stands for the step before the first."""
    spec, given = node.output, node.parsed.common.initial_output
    shape = [values.build.scope.size(dim) for dim in spec.dims]
    if "initial_output" in node.parsed.refs:
        given = align(values.outputs[node.parsed.refs["initial_output"]], spec)
    elif given is None or isinstance(given, str):
        given = given == "ones"
    return tf.ensure_shape(tf.broadcast_to(tf.cast(given, spec.dtype), shape), spec.batch_shape)


def shifted(node: Node, values: Values) -> Tensor:
    spec = lifted(node.output, [step_dim(node.parsed.loops[-1])])
    current = broadcast(values.outputs[node.parsed.delayed or ""], spec, values.build.scope)
    return current.with_value(tf.concat([initial_output(node, values)[None], current.raw_tensor], 0)[:-1])


def stacked(node: Node, values: Values) -> Tensor:
    (source,), scope = node.parsed.sources, values.build.scope
    x, loop = values.outputs[source], values.plan.nodes[node.parsed.extent or ""].parsed.loop
    if loop and not loop.passes_gradients:
        x = x.with_value(move_with_logits(x.raw_tensor, tf.stop_gradient, x.dims, x.dims))
    if beam := values.beam_of.get(source):
        values.beam_of[node.parsed.path] = beam
        return beam.scope.bind(node.output, x.raw_tensor)
    spec = lifted(values.plan.nodes[source].output, [step_dim(node.parsed.extent or "")])
    return scope.bind(node.output, broadcast(x, spec, scope).raw_tensor)
