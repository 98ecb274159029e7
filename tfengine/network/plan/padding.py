"""Find the layers that need not compute their padding, as no result depends on it.

Without `batch_invariant`, a convolution, say, reads what it finds there. All that feeds it is then computed in full.
"""

from collections.abc import Mapping

from tfengine.network.plan.names import DATA_PREFIX
from tfengine.network.plan.nodes import Node
from tfengine.tensor import Tensor


def free_of_padding(nodes: Mapping[str, Node], outputs: Mapping[str, Tensor], *, batch_invariant: bool) -> set[str]:
    """`outputs` describes all nodes and keys of extern_data."""
    if batch_invariant:
        pending = [path for path, node in nodes.items() if _is_unmasked(node)]
    else:
        pending = [path for path, node in nodes.items() if _reads_padding(node, nodes) or mixes_lengths(node, outputs)]
    in_full = set[str]()
    while pending:
        if (path := pending.pop()) in nodes and path not in in_full:
            in_full.add(path)
            node = nodes[path].parsed
            pending += [*node.needs, node.delayed or "", node.target or ""]
    return nodes.keys() - in_full


def _is_unmasked(node: Node) -> bool:
    """With `batch_invariant`, layers mask the padding that they can see, but not a loop's rows that have ended."""
    parsed = node.parsed
    if parsed.loss and parsed.loss.runs_users_code and not parsed.loss.ignores_padding:
        return True
    return bool(parsed.loops) and not all(layer.ignores_padding(plan, node.input) for layer, plan in node.stages)


def _reads_padding(node: Node, nodes: Mapping[str, Node]) -> bool:
    parsed = node.parsed
    if parsed.loss and not parsed.loss.ignores_padding:
        return True
    if parsed.loop:  # a search along a sequence may score a frame of its padding
        return parsed.loop.searches and not parsed.loop.is_open
    if parsed.kind == "step":  # it may be shorter than the loop
        loop = nodes[parsed.extent or ""].parsed.loop
        return not (parsed.sources[0].startswith(DATA_PREFIX) or (loop and loop.driver == parsed.sources[0]))
    return not all(layer.ignores_padding(plan, node.input) for layer, plan in node.stages)


def mixes_lengths(node: Node, outputs: Mapping[str, Tensor]) -> bool:
    """Two axes of different lengths may pair up. Then the padding of the one lies among valid frames of the other."""
    sources = [set(outputs[path].dynamic_dims) for path in node.parsed.sources if path in outputs]
    unshared = set().union(*sources) - set.intersection(*sources) if sources else set()
    return not unshared <= set((node.input or node.output).dims)
