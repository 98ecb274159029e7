"""Emit a layer and, if it is the last of a fusion, replace its value by that of the fused op."""

from itertools import pairwise

from tfengine.network.emit.fusion.additive import emit_additive_energies
from tfengine.network.emit.fusion.dot_product import emit_dot_product_attention
from tfengine.network.emit.layers import emit_layer
from tfengine.network.emit.values import LayerCall, Values
from tfengine.network.plan.fusion import DotProductAttention
from tfengine.network.plan.nodes import LayerNode
from tfengine.tensor import Tensor


def emit_and_fuse(node: LayerNode, values: Values) -> Tensor:
    """Return the layer's output. The layer itself is always emitted, so that it raises the same errors."""
    path, output = node.parsed.path, emit_layer(node, values)
    if not values.build.arithmetic.fuses_attention or path not in values.plan.fused_layers:
        return output
    inputs = {source: values.outputs[source] for source in node.parsed.inputs}
    # After a search, a layer repeats some of its inputs for the hypotheses, and so computes on other values than these.
    if not values.beam_of.keys().isdisjoint(inputs):
        return output
    values.calls[path] = LayerCall(inputs, output)
    fusion = values.plan.fusions.get(path)
    if fusion is None or not all(values.feeds_directly(*link) for link in pairwise(fusion.chain)):
        return output
    if isinstance(fusion, DotProductAttention):
        raw = emit_dot_product_attention(fusion, values)
    else:
        raw = emit_additive_energies(fusion, values)
    if raw is None:
        return output
    raw.set_shape(output.batch_shape)
    values.calls[path] = LayerCall(inputs, output.with_value(raw))
    return values.calls[path].output
