"""Make a loop's layer "end" agree with the label that ends its target's sequences."""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.nodes import ParsedLayer, ParsedLoop, ParsedNode
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.protocol.capabilities import DetectsEndLabel
from tfengine.network.protocol.search import LabelChooser


def with_end_labels(
    parsed: Mapping[str, ParsedNode], end_labels: Mapping[str, int], errors: ErrorCollector
) -> tuple[dict[str, ParsedNode], dict[str, bool]]:
    """Tell each layer that reads a chosen label which label ends a sequence. `end_labels` has those by data key.

    Returns the updated nodes, and the keys whose end label matters but is not in `end_labels`, each with whether a
    layer has assumed a label for it.
    """
    result, unknown = dict(parsed), dict[str, bool]()
    for path, node in parsed.items():
        if not isinstance(node, ParsedLayer) or len(node.sources) != 1:
            continue
        source = parsed.get(node.sources[0])
        if not (isinstance(source, ParsedLayer) and isinstance(source.layer, LabelChooser)):
            continue
        key = "".join(source.common.target or ()).removeprefix(DATA_PREFIX)
        loop = parsed[node.loops[-1]] if node.loops else None
        ends_search = isinstance(loop, ParsedLoop) and loop.searches and loop.end == path
        with errors.catch(), errors_in_layer(path, node.class_name):
            layer = node.layer
            if isinstance(layer, DetectsEndLabel):
                layer = layer.with_end_label(end_labels.get(key), ends_search=ends_search)
            result[path] = replace(node, layer=layer)
            has_assumed = layer is not node.layer
            if key not in end_labels and (has_assumed or ends_search):
                unknown[key] = has_assumed or unknown.get(key, False)
    return result, unknown
