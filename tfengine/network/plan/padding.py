"""Find the layers that need not compute their padding, because no result depends on it.

Without `batch_invariant`, a layer such as a convolution reads the padding. All its inputs are then computed in full.
"""

from collections.abc import Mapping

from tfengine.network.plan.nodes import LayerNode, Node, ParsedLoop, ParsedStep, loop_at
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.tensor import Tensor


def may_skip_padding(nodes: Mapping[str, Node], outputs: Mapping[str, Tensor], *, batch_invariant: bool) -> set[str]:
    """Return the nodes whose padding nothing depends on. `outputs` describes all nodes and keys of extern_data."""
    if batch_invariant:
        pending = [path for path, node in nodes.items() if _reads_unmasked_padding(node)]
    else:
        pending = [path for path, node in nodes.items() if _reads_padding(node, nodes) or mixes_lengths(node, outputs)]
    computed_in_full = set[str]()
    while pending:
        path = pending.pop()
        if path in nodes and path not in computed_in_full:
            computed_in_full.add(path)
            pending += nodes[path].parsed.reads
            if target := nodes[path].target:
                pending.append(target)
    return nodes.keys() - computed_in_full


def _reads_unmasked_padding(node: Node) -> bool:
    """Return whether the node reads padding although `batch_invariant` is on.

    Layers then mask the padding that they can see, but not the rows of a loop that have ended.
    """
    if node.loss and node.loss.runs_users_code and not node.loss.ignores_padding:
        return True
    return isinstance(node, LayerNode) and bool(node.parsed.loops) and not node.ignores_padding


def _reads_padding(node: Node, nodes: Mapping[str, Node]) -> bool:
    parsed = node.parsed
    if node.loss and not node.loss.ignores_padding:
        return True
    if isinstance(parsed, ParsedLoop):  # a search along a sequence may score a frame of its padding
        return parsed.searches and not parsed.is_open
    if isinstance(parsed, ParsedStep):  # the sequence may be shorter than the loop
        (source,) = parsed.sources
        return not source.startswith(DATA_PREFIX) and source != loop_at(nodes, parsed.loop).driver
    return isinstance(node, LayerNode) and not node.ignores_padding


def mixes_lengths(node: Node, outputs: Mapping[str, Tensor]) -> bool:
    """Return whether the node pairs axes of different lengths, so that padding of one meets valid frames of another."""
    source_dims = [set(outputs[path].dynamic_dims) for path in node.parsed.sources if path in outputs]
    if not source_dims:
        return False
    unshared = set.union(*source_dims) - set.intersection(*source_dims)
    result = node.input if isinstance(node, LayerNode) and node.input else node.output
    return not unshared <= set(result.dims)
