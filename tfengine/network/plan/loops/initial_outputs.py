"""The words that the option "initial_output" takes, and the variables that "var" adds to layers."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tfengine.errors import OptionError
from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.nodes import LayerNode, Node, ParsedLayer, ParsedPrev
from tfengine.network.protocol.capabilities import HasInitialState
from tfengine.network.protocol.layer import Param
from tfengine.network.protocol.search import LabelChooser

LEARNED, ON_ZEROS = "var", "apply(0)"
KEYWORDS = ("zeros", "ones", LEARNED, ON_ZEROS)
"""Any other string names a layer."""


def owner_of(node: ParsedPrev | ParsedLayer) -> str:
    """Return the path of the layer whose initial output `node` starts from."""
    return node.of if isinstance(node, ParsedPrev) else node.path


def variable_key(layer: ParsedLayer) -> str:
    """Return the name of a layer's learned initial output among its parameters."""
    return f"init_{layer.path.rpartition('/')[2]}_var"


def reads_zeros_at_first(layer: ParsedLayer, nodes: Mapping[str, Node]) -> bool:
    """Return whether each source of the layer is a "prev:" of its own loop that starts from a vector of zeros."""

    def starts_from_zeros(source: Node | None) -> bool:
        if not (source and isinstance(prev := source.parsed, ParsedPrev)) or prev.loops != layer.loops or prev.refs:
            return False
        is_default = prev.initial_output is None and not isinstance(nodes[prev.of].layer, HasInitialState)
        return not source.output.sparse and (is_default or prev.initial_output in (0, "zeros"))

    return bool(layer.sources) and all(starts_from_zeros(nodes.get(path)) for path in layer.sources)


def with_initial_outputs(nodes: Mapping[str, Node], errors: ErrorCollector) -> dict[str, Node]:
    """Check each initial output that is read, and return the nodes with a parameter for each learned one."""
    result = dict(nodes)
    for node in nodes.values():
        reader = node.parsed
        if not (isinstance(reader, ParsedPrev) or (isinstance(reader, ParsedLayer) and reader.holds_output)):
            continue
        owner = nodes.get(owner_of(reader))
        if not isinstance(owner, LayerNode) or "initial_output" in reader.refs:
            continue
        with errors.catch(), errors_in_layer(owner.parsed.path, owner.parsed.class_name):
            if reader.initial_output == LEARNED:
                result[owner.parsed.path] = replace(owner, builder_params={variable_key(owner.parsed): _param(owner)})
            if reader.initial_output == ON_ZEROS and (owner.plan.steps or isinstance(owner.layer, LabelChooser)):
                problem = "is not supported for a layer that keeps a state or chooses labels."
                raise OptionError("initial_output", f'"{ON_ZEROS}" {problem} Give a number or a layer.')
    return result


def _param(owner: LayerNode) -> Param:
    output = owner.output
    if output.dtype != "float32" or output.dynamic_dims:
        raise OptionError("initial_output", f'"{LEARNED}" needs floats of a fixed size, found {output.describe()}.')
    return Param([math.prod(dim.size or 1 for dim in output.dims)], 0.0, belongs_to_loop=True)
