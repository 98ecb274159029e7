"""Masked computation inside a loop: where its mask is false, a layer keeps its previous state and output."""

from collections.abc import Mapping

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import loop_variable_spec, with_extra_axes
from tfengine.network.emit.values import State, Values
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.protocol.capabilities import GrowsUnderMask
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def without_masked_labels(x: Tensor, node: LayerNode, values: Values) -> Tensor:
    """Return an input of a masked layer with label 0 in masked steps, where it may be invalid, such as a blank."""
    if not x.sparse or x.dtype == "bool":
        return x
    for mask in (values.outputs[path] for path in node.parsed.masks if path in values.outputs):
        if mask.dtype == "bool" and set(mask.dims) <= set(x.dims):
            is_active = arrange(mask.raw_tensor, mask.dims, x.dims)
            x = x.with_value(tf.where(is_active, x.raw_tensor, tf.zeros([], x.dtype)))
    return x


def apply_mask(node: LayerNode, values: Values, old_state: State, old_outputs: Mapping[str, Raw]) -> None:
    """Undo the step of a masked layer that was just emitted, for the sequences or hypotheses whose mask is false."""
    path, scope = node.parsed.path, values.build.scope
    if node.plan.steps:
        new = values.states[path]
        values.states[path] = {
            name: select(node, values, new[name], _grown_like(new[name], old, node, values))
            for name, old in old_state.items()
        }
    if node.parsed.holds_output:
        if batch_dim not in node.output.dims:
            raise UserError(f"needs a batch axis to hold its output in masked steps, but is {node.output.describe()}.")
        spec = loop_variable_spec(node.output, values.beam_dims)
        new_output = broadcast(values.outputs[path], spec, scope).raw_tensor
        held = spec.with_value(select(node, values, new_output, old_outputs[path]))
        values.outputs[path] = broadcast(held, with_extra_axes(node.output, values.beam_dims), scope)


def select(node: LayerNode, values: Values, new: Raw, old: Raw) -> Raw:
    """Return `new` where the layer's masks are true, and `old` elsewhere. Both are [beam, B, ...] or [B, ...]."""
    leading_dims = [*values.beam_dims, batch_dim]
    new_axes = [None] * (len(new.shape) - len(leading_dims))
    for path in node.parsed.masks:
        mask = values.outputs[path]
        if mask.dtype != "bool" or not set(mask.dims) <= set(leading_dims):
            raise UserError(f"the mask has to be True or False for each sequence, found {mask}.")
        new = tf.where(arrange(mask.raw_tensor, mask.dims, leading_dims)[(..., *new_axes)], new, old)
    return new


def _grown_like(new: Raw, old: Raw, node: LayerNode, values: Values) -> Raw:
    """Return the old part of a state with the shape of the new one. If it has grown, zeros go in front."""
    may_have_grown = None in old.shape[len(values.beam_dims) + 1 :]
    if may_have_grown and isinstance(node.layer, GrowsUnderMask):
        missing = tf.shape(new) - tf.shape(old)
        return tf.ensure_shape(tf.pad(old, tf.stack([missing, tf.zeros_like(missing)], 1)), old.shape)
    if may_have_grown and (node.plan.has_own_lengths or not node.output.dynamic_dims):
        raise UserError("a state that grows with each step cannot be masked.")
    return old
