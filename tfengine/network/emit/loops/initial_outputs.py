"""Emit the option "initial_output": the value that a layer in a loop has before the first step."""

from dataclasses import replace

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.emit.layers import emit_layer
from tfengine.network.emit.values import Values
from tfengine.network.plan.loops.initial_outputs import ON_ZEROS, owner_of, variable_key
from tfengine.network.plan.nodes import LayerNode, ParsedLayer, ParsedPrev
from tfengine.network.plan.paths import DATA_PREFIX, HELPER
from tfengine.network.protocol.capabilities import HasInitialState, ReadsState
from tfengine.network.protocol.layout import align
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


def emit_initial_output(node: ParsedPrev | ParsedLayer, values: Values) -> Tensor:
    """Return the value that the node has before the first step. By default it is zeros."""
    spec = values.plan.outputs[node.path]
    return _filled(spec, _initial_value(node, spec, values), values)


def _initial_value(node: ParsedPrev | ParsedLayer, spec: Tensor, values: Values) -> Raw:
    """Return a number, or an array that broadcasts to `spec`."""
    given, owner = node.initial_output, values.plan.nodes[owner_of(node)]
    if "initial_output" in node.refs:
        return align(values.outputs[node.refs["initial_output"]], spec)
    if isinstance(owner, LayerNode):
        if given == ON_ZEROS:
            return align(_apply_to_zeros(owner, values), spec)
        if (key := variable_key(owner.parsed)) in owner.params:
            return tf.reshape(values.context(owner).params[key], [dim.size or 1 for dim in spec.dims])
        if given is None and isinstance(owner.layer, HasInitialState):
            from_state = owner.layer.first_output(owner.plan, values.context(owner))
            return 0 if from_state is None else from_state
    if given == "ones":
        return 1
    return 0 if given in (None, "zeros") else given


def _filled(spec: Tensor, value: Raw, values: Values) -> Tensor:
    scope = values.build.scope
    if spec.dtype == "string" and isinstance(value, int) and value == 0:
        value = ""
    raw = tf.broadcast_to(tf.cast(value, spec.dtype), [scope.size(dim) for dim in spec.dims])
    return spec.with_value(tf.ensure_shape(raw, spec.batch_shape))


def _apply_to_zeros(layer: LayerNode, outer: Values) -> Tensor:
    """Emit a layer or a sub-network on zeros, which replace its sources and all else that it reads from its loop."""
    plan, path = outer.plan, layer.parsed.path
    values = replace(outer, outputs=dict(outer.outputs), states={}, input_cache={}, loss_inputs={}, beam=None)
    needed = {path}
    members: list[LayerNode] = []
    for other in reversed(list(plan.nodes)):
        if other in needed and (other == path or other.startswith((f"{path}/", path + HELPER))):
            node = plan.nodes[other]
            if not isinstance(node, LayerNode) or node.plan.steps or isinstance(node.layer, LabelChooser | ReadsState):
                raise OptionError("initial_output", f'"{ON_ZEROS}" cannot compute "{other}" outside the loop.')
            members.insert(0, node)
            needed.update(node.parsed.inputs)
    own = {node.parsed.path for node in members}
    for node in members:
        parsed = node.parsed
        reads_sources_of_layer = parsed.path == path or parsed.path.startswith(f"{path}/{DATA_PREFIX}")
        for source in parsed.inputs:
            in_loop = source in plan.nodes and layer.parsed.loops[-1] in plan.nodes[source].parsed.loops
            if source not in own and (in_loop or (reads_sources_of_layer and source in parsed.sources)):
                spec = plan.outputs[source]
                values.outputs[source] = values.build.scope.bind(spec, _filled(spec, 0, values).raw_tensor)
        values.outputs[parsed.path] = emit_layer(node, values)
    return values.outputs[path]
