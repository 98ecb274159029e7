"""Find the layers that stay in float32 under `quantize`, because another layer magnifies their rounding."""

from collections.abc import Mapping

from tfengine.network.plan.nodes import LayerNode, Node
from tfengine.network.protocol.capabilities import MagnifiesRounding


def precise_layers(nodes: Mapping[str, Node]) -> set[str]:
    """Return, for each input that has to be precise, the last layer with a matrix on the way to it."""
    found = set[str]()
    for node in nodes.values():
        if isinstance(layer := node.layer, MagnifiesRounding):
            found.update(filter(None, [_last_matmul(node.parsed.refs[layer.precise_reference], nodes)]))
    return found


def _last_matmul(path: str, nodes: Mapping[str, Node]) -> str | None:
    """Go back from `path` through nodes with one source, such as a rotary encoding, to a layer with a matrix."""
    while node := nodes.get(path):
        if isinstance(node, LayerNode) and any(param.input_axis is not None for param in node.all_params.values()):
            return path
        if len(node.parsed.sources) != 1:
            break
        (path,) = node.parsed.sources
    return None
