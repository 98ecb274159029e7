"""Decide whether a batch may hold the frames of several sequences end to end."""

from collections.abc import Mapping

from tfengine.network.plan.nodes import Node
from tfengine.network.plan.rewrites import HELPER
from tfengine.tensor import Tensor, batch_dim


def is_recurrent(node: Node) -> bool:
    """Whether RETURNN keeps sequences apart for it. It does for each layer that has a network of its own."""
    parsed = node.parsed
    has_own_network = parsed.in_subnetwork or (parsed.is_copy and HELPER in parsed.path)
    return has_own_network or any(plan.needs_whole_sequences for _, plan in node.stages)


def works_along_time(node: Node, outputs: Mapping[str, Tensor]) -> bool:
    """Whether a frame's result may depend on where its sequence begins or ends. `outputs` describes all nodes."""
    inputs = [outputs[path] for path in (*node.parsed.sources, *node.parsed.refs.values())]
    changes_axes = {dim for x in inputs for dim in x.dynamic_dims} != set(node.output.dynamic_dims)
    if changes_axes and batch_dim in node.output.dims:
        return True
    return not all(layer.is_framewise(plan) for layer, plan in node.stages)
