"""Masked computation inside a loop: where its mask is false, a layer keeps its previous state and output."""

from collections.abc import Mapping

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import loop_variable_spec, with_extra_axes
from tfengine.network.emit.values import State, Values
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.tensor import batch_dim
from tfengine.tensor.tensor import Raw


def apply_mask(node: LayerNode, values: Values, old_state: State, old_outputs: Mapping[str, Raw]) -> None:
    """Undo the step of a masked layer that was just emitted, for the sequences or hypotheses whose mask is false."""
    path, scope = node.parsed.path, values.build.scope
    if node.plan.steps:
        new_state = values.states[path]
        values.states[path] = {name: select(node, values, new_state[name], old) for name, old in old_state.items()}
    if node.parsed.holds_output:
        spec = loop_variable_spec(node.output, values.beam_dims)
        new_output = broadcast(values.outputs[path], spec, scope).raw_tensor
        held = spec.with_value(select(node, values, new_output, old_outputs[path]))
        values.outputs[path] = broadcast(held, with_extra_axes(node.output, values.beam_dims), scope)


def select(node: LayerNode, values: Values, new: Raw, old: Raw) -> Raw:
    """Return `new` where the layer's mask is true, and `old` elsewhere. Both are [beam, B, ...] or [B, ...]."""
    assert node.parsed.mask
    mask, leading_dims = values.outputs[node.parsed.mask], [*values.beam_dims, batch_dim]
    if mask.dtype != "bool" or mask.without(values.beam_dims).dims != (batch_dim,):
        raise UserError(f"the mask has to be True or False for each sequence, found {mask}.")
    if None in old.shape[len(leading_dims) :] and not node.output.dynamic_dims:
        raise UserError("a state that grows with each step cannot be masked.")
    raw = arrange(mask.raw_tensor, mask.dims, leading_dims)
    new_axes = [None] * (len(new.shape) - len(raw.shape))
    return tf.where(raw[(..., *new_axes)], new, old)
