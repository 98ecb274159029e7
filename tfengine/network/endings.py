"""Make a loop's layer "end" agree with the label that ends its target's sequences."""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.network.faults import Faults
from tfengine.network.names import DATA_PREFIX
from tfengine.network.nodes import ParsedNode, blame


def with_end_labels(
    parsed: Mapping[str, ParsedNode], end_labels: Mapping[str, int], faults: Faults
) -> dict[str, ParsedNode]:
    """`end_labels` has, by key of the data, the label that its vocabulary appends to each sequence."""
    result = dict(parsed)
    for path, node in parsed.items():
        source = parsed.get(node.sources[0]) if len(node.sources) == 1 else None
        if node.layer and source and source.layer and source.layer.chooses:
            label = end_labels.get("".join(source.common.target or ()).removeprefix(DATA_PREFIX))
            loop = parsed[node.loops[-1]].loop if node.loops else None
            ends_search = bool(loop and loop.searches and loop.end == path)
            with faults.noted(), blame(path, node.label):
                result[path] = replace(node, layer=node.layer.with_end_label(label, ends_search=ends_search))
    return result
