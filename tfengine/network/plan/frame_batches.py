"""Decide whether a batch may hold the frames of several sequences, concatenated along time."""

from collections.abc import Mapping

from tfengine.network.plan.nodes import LayerNode, Node
from tfengine.network.plan.paths import HELPER
from tfengine.tensor import Tensor, batch_dim


def is_recurrent(node: LayerNode) -> bool:
    """Return whether RETURNN keeps sequences separate for this layer, as it does for any that has an inner network."""
    parsed = node.parsed
    has_inner_network = parsed.in_subnetwork or (parsed.variables.shares_by_name and HELPER in parsed.path)
    return has_inner_network or any(stage.plan.needs_whole_sequences for stage in node.stages)


def works_along_time(node: Node, outputs: Mapping[str, Tensor]) -> bool:
    """Return whether a frame's result may depend on where its sequence begins or ends. `outputs` has all nodes'."""
    input_dims = {dim for path in node.parsed.inputs for dim in outputs[path].dynamic_dims}
    if input_dims != set(node.output.dynamic_dims) and batch_dim in node.output.dims:
        return True
    return isinstance(node, LayerNode) and not all(layer.is_framewise(plan) for layer, plan in node.stages)
