"""Make a loop's layer "end" agree with the label that ends its target's sequences."""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.network.plan.error_collector import ErrorCollector
from tfengine.network.plan.names import DATA_PREFIX
from tfengine.network.plan.nodes import ParsedNode, errors_in_layer
from tfengine.network.protocol.capabilities import DetectsEndLabel
from tfengine.network.protocol.search import LabelChooser


def with_end_labels(
    parsed: Mapping[str, ParsedNode], end_labels: Mapping[str, int], faults: ErrorCollector
) -> tuple[dict[str, ParsedNode], dict[str, bool]]:
    """`end_labels` has, by key of the data, the label that ends its sequences.

    Also returns the keys that it lacks although they matter, each with whether a layer has assumed a label for it.
    """
    result, unknown = dict(parsed), dict[str, bool]()
    for path, node in parsed.items():
        source = parsed.get(node.sources[0]) if len(node.sources) == 1 else None
        if node.layer and source and isinstance(source.layer, LabelChooser):
            key = "".join(source.common.target or ()).removeprefix(DATA_PREFIX)
            loop = parsed[node.loops[-1]].loop if node.loops else None
            ends_search = bool(loop and loop.searches and loop.end == path)
            with faults.noted(), errors_in_layer(path, node.class_name):
                layer = node.layer
                if isinstance(layer, DetectsEndLabel):
                    layer = layer.with_end_label(end_labels.get(key), ends_search=ends_search)
                result[path], has_assumed = replace(node, layer=layer), layer is not node.layer
                if key not in end_labels and (has_assumed or ends_search):
                    unknown[key] = has_assumed or unknown.get(key, False)
    return result, unknown
