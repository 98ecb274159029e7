"""Add a layer's loss to the graph, also for a layer in a loop or on the hypotheses of a search."""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.emit.extra_axes import fold_beam
from tfengine.network.emit.loops.borders import in_loop_order
from tfengine.network.emit.merged_batches import fit_target
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import LayerNode, Node, ParsedStack
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.layout import fit_axis, zero_padding
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.protocol.search import CHOSEN_SCORES, EMPTY_SCORE, PicksHypothesis
from tfengine.tensor import Tensor, batch_dim


def emit_loss(loss: Loss, node: Node, values: Values) -> LossSums:
    """Add the loss of a layer. For a layer in a loop, `node` is the one that stacks its steps."""
    path, target_path, layer = node.parsed.path, node.target or node.parsed.path, _layer_of(node, values)
    output = values.outputs[path]
    target = fit_target(output, values.outputs[target_path], values.context(layer))
    build = replace(values.build, scope=values.build.scope.on_batch(output.batch))
    beam = values.beam_of.get(path) or values.beam_of.get(target_path)
    if beam and loss.scores_search and not loss.takes_beam:
        raise UserError('has several hypotheses. Put the loss on a "decide" layer.')
    if beam and path not in values.beam_of:
        output = fold_beam(output, beam, build.scope)
    if beam and target_path not in values.beam_of:
        target = fold_beam(target, beam, build.scope)
    if beam and not loss.takes_beam:
        output, target, scope = _frames_of_hypotheses(output, target, beam, by_frame=not loss.needs_whole_sequences)
        build = replace(build, scope=scope)
    if loss.needs_scores and not beam:
        beam = _picked_hypothesis(path, values)
    if loss.takes_beam and not beam:
        raise OptionError("loss", 'needs the hypotheses of a search, such as "from": "extra.search:output".')
    refs = {role: values.outputs[other] for role, other in node.loss_refs.items()}
    if loss.needs_input:
        refs["input"] = _layer_input(layer, node, values, build.scope)
    sums = loss.emit(output, target, values.context(layer, build=build, beam=beam, refs=refs))
    return _with_custom_count(sums, loss, refs)


def _with_custom_count(sums: LossSums, loss: Loss, refs: Mapping[str, Tensor]) -> LossSums:
    """Replace the count by which the score and the error are divided, if the loss's options give another."""
    if loss.custom_inv_norm_factor:
        count = tf.reduce_sum(tf.cast(zero_padding(refs["custom_inv_norm_factor"]), tf.float32))
    elif loss.custom_norm_factor:
        count = tf.constant(1 / loss.custom_norm_factor)
    else:
        return sums
    return replace(sums, count=tf.stop_gradient(count), unscored=None)


def _layer_of(node: Node, values: Values) -> LayerNode:
    while isinstance(node.parsed, ParsedStack):
        node = values.plan.nodes[node.parsed.sources[0]]
    return values.plan.layers[node.parsed.path]


def _layer_input(layer: LayerNode, node: Node, values: Values, scope: LengthScope) -> Tensor:
    """Return the input of `layer`, with the time axis that its output has in `node`."""
    x = values.loss_inputs.get(layer.parsed.path)
    if x is None or len(layer.parsed.loops) > 1:
        raise OptionError("loss", "needs the layer's input on whole sequences. Move the layer out of the loop.")
    if not layer.parsed.loops:
        return x
    x = in_loop_order(x, values.plan.loops[layer.parsed.loops[0]], values)
    return scope.bind(x.replacing({x.dims[0]: node.output.dims[0]}), x.raw_tensor)


def _frames_of_hypotheses(
    output: Tensor, target: Tensor, beam: Beam, *, by_frame: bool
) -> tuple[Tensor, Tensor, LengthScope]:
    """Return the output, the target and their lengths for a loss on all hypotheses. An empty slot has no frames.

    For a loss `by_frame`, only the frames count that both the hypothesis and the target have.
    """
    scope, is_filled = LengthScope(parent=beam.scope), tf.reshape(beam.scores > EMPTY_SCORE / 2, [-1])
    time, target_time = output.time_dim, target.time_dim
    if time is None or not time.is_dynamic() or batch_dim not in output.dims:
        return output, target, scope
    lengths, size = tf.where(is_filled, beam.lengths(time), 0), tf.shape(output.raw_tensor)[output.axis(time)]
    if target_time and target_time != time and by_frame:
        lengths = tf.minimum(lengths, beam.lengths(target_time))
        raw = tf.ensure_shape(fit_axis(target.raw_tensor, target.axis(target_time), size), target.batch_shape)
        target = target.replacing({target_time: time}).with_value(raw)
    elif target_time and target_time != time:
        scope.define(target_time, tf.where(is_filled, beam.lengths(target_time), 0), beam.scope.size(target_time))
    scope.define(time, lengths, size)
    return scope.bind(output, output.raw_tensor), scope.bind(target, target.raw_tensor), scope


def _picked_hypothesis(path: str, values: Values) -> Beam | None:
    """Return a beam of the one hypothesis that the nearest "decide" before this node has picked."""
    node = values.plan.nodes.get(path)
    while node and not isinstance(node.layer, PicksHypothesis):
        node = values.plan.nodes.get(next(iter(node.parsed.sources), ""))
    scores = values.states[node.parsed.path].get(CHOSEN_SCORES) if node else None
    return None if scores is None else Beam(batch_dim, 1, scores[None], values.build.scope)
