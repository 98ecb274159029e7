"""Build a network as a graph of plain TensorFlow ops, which the exporters convert."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.backend import PYTHON_OPS, tf
from tfengine.backend.private import remove_custom_gradient
from tfengine.errors import NetworkError
from tfengine.inference.heads import Head
from tfengine.network.emit.network import emit_network
from tfengine.network.plan.paths import layer_path
from tfengine.network.protocol.layout import arrange
from tfengine.runtime.model import Model
from tfengine.tensor import TensorDict, batch_dim
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class GraphSignature:
    """The placeholders and results of a graph, by their names in an export."""

    inputs: dict[str, Raw]
    outputs: dict[str, Raw]


def emit_plain(head: Head, variables: Mapping[str, Raw], seed: int, *, decode_ctc: bool = True) -> GraphSignature:
    """Emit the network and its head into the default graph. Inputs are batch-major, whatever `extern_data` says."""
    plan, placeholder = head.plan, tf.compat.v1.placeholder
    inputs, data = {}, TensorDict()
    for key in plan.data_keys:
        x = plan.extern_data[key]
        order = [batch_dim, *(dim for dim in x.dims if dim != batch_dim)]
        raw = inputs[key] = placeholder(x.dtype, [None, *x.shape])
        if x.dynamic_dims:
            inputs[f"{key}_seq_lens"] = placeholder(tf.int32, [None])
        lengths = dict.fromkeys(x.dynamic_dims, inputs[f"{key}_seq_lens"])
        data[key] = x.with_value(arrange(raw, order, x.dims), lengths)
    with tf.name_scope("network"):  # tf2onnx confuses ops that have the same bare name inside and outside a loop
        emitted = emit_network(plan, data, variables, training=False, seed=seed, step=tf.constant(0, tf.int64))
    with tf.name_scope("result"):
        outputs = head.emit(emitted, decode_ctc=decode_ctc)
    return GraphSignature(inputs, {name: tf.identity(raw) for name, raw in outputs.items()})


def extract_graph_def(graph: Any, ends: list[Raw], model: Model, file_format: str) -> Any:
    """Return the GraphDef that computes `ends`, without our custom gradients.

    Raise if it has an op that calls Python.
    """
    definition = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), [raw.op.name for raw in ends])
    for name, node in all_nodes(definition):
        if node.op in PYTHON_OPS:
            raise unsupported_op_error(model, name, file_format, "it calls Python", "Write it with TensorFlow's ops.")
        remove_custom_gradient(node)
    return definition


def all_nodes(definition: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the definition of each node, also in loop bodies, where the loop's name is a prefix."""
    functions = {function.signature.name: function for function in definition.library.function}
    pending = [(node.name, node) for node in definition.node]
    while pending:
        name, node = pending.pop()
        yield name, node
        for called in (function for value in node.attr.values() for function in (value.func, *value.list.func)):
            body = functions.pop(called.name).node_def if called.name in functions else ()
            pending += [(f"{name}/{inner.name}", inner) for inner in body]


def unsupported_op_error(model: Model, op_name: str, file_format: str, reason: str, remedy: str) -> NetworkError:
    """Return the error for an op that the format does not support. It names the op's layer."""
    path = model.layer_of(op_name)
    layer = layer_path(path)
    place = f'layer "{layer}" ({model.plan.nodes[path].parsed.class_name})' if path else "the network"
    return NetworkError(f"{place}: {file_format} cannot hold it, as {reason}. {remedy}", layer=layer)
