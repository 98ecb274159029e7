"""Build a network as a graph of plain TensorFlow ops, which the exporters convert."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import PYTHON_OPS, tf
from tfengine.backend.private import remove_custom_gradient
from tfengine.errors import NetworkError
from tfengine.inference.heads import Head
from tfengine.network.emit.network import emit_network
from tfengine.network.plan.paths import layer_path
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.layout import arrange
from tfengine.runtime.model import Model
from tfengine.tensor import TensorDict, batch_dim
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class GraphSignature:
    """The placeholders and results of a graph, by their names in an export."""

    inputs: dict[str, Raw]
    outputs: dict[str, Raw]


def input_specs(plan: NetworkPlan) -> dict[str, Any]:
    """Return the `TensorSpec` of each input. They are batch-major, whatever `extern_data` says."""
    specs = {}
    for key in plan.data_keys:
        x = plan.extern_data[key]
        specs[key] = tf.TensorSpec([None, *x.shape], x.dtype)
        if x.dynamic_dims:
            specs[f"{key}_seq_lens"] = tf.TensorSpec([None], tf.int32)
    return specs


def placeholders(specs: Mapping[str, Any]) -> dict[str, Raw]:
    return {name: tf.compat.v1.placeholder(spec.dtype, spec.shape) for name, spec in specs.items()}


def emit_plain(head: Head, variables: Mapping[str, Raw], seed: int) -> GraphSignature:
    """Emit the network and its head into the default graph, on new placeholders."""
    inputs = placeholders(input_specs(head.plan))
    return GraphSignature(inputs, emit_head(head, inputs, variables, seed))


def emit_head(
    head: Head,
    inputs: Mapping[str, Raw],
    variables: Mapping[str, Raw],
    seed: int,
    *,
    arithmetic: Arithmetic | None = None,
    decode_ctc: bool = True,
) -> dict[str, Raw]:
    """Return the head's results for the inputs that `input_specs` describes. They fail where the engine would."""
    plan, data = head.plan, TensorDict()
    for key in plan.data_keys:
        x = plan.extern_data[key]
        order = [batch_dim, *(dim for dim in x.dims if dim != batch_dim)]
        lengths = dict.fromkeys(x.dynamic_dims, inputs.get(f"{key}_seq_lens"))
        data[key] = x.with_value(arrange(inputs[key], order, x.dims), lengths)
    with tf.name_scope("network"):
        step = tf.constant(0, tf.int64)
        emitted = emit_network(plan, data, variables, training=False, seed=seed, step=step, arithmetic=arithmetic)
    with tf.name_scope("result"):
        outputs = head.emit(emitted, decode_ctc=decode_ctc)
        for report in (report for report in emitted.reports if report.fatal):
            problem = f'layer "{report.layer}": {report.problem}'
            outputs = {name: checked(raw, report.marked, problem) for name, raw in outputs.items()}
    return {name: tf.identity(raw) for name, raw in outputs.items()}


def checked(x: Raw, is_wrong: Raw, problem: str) -> Raw:
    """Return `x` from ops that fail with `problem` if any of `is_wrong` is true.

    ONNX has no assertion, so a gather also goes out of range. Its name, which onnxruntime reports, states the problem.
    """
    fails = tf.reduce_any(is_wrong)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=~fails, data=[problem])]):
        return tf.gather(x[None], tf.cast(fails, tf.int32), name=re.sub(r"[^A-Za-z0-9.]+", "_", problem))


def extract_graph_def(graph: Any, ends: list[Raw], model: Model, file_format: str) -> Any:
    """Return the GraphDef that computes `ends`, without our custom gradients.

    Raise if it has an op that calls Python, or one from a library beside TensorFlow.
    """
    definition = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), [raw.op.name for raw in ends])
    functions = {function.signature.name for function in definition.library.function}
    for name, node in all_nodes(definition):
        if node.op in PYTHON_OPS:
            raise unsupported_op_error(model, name, file_format, "it calls Python", "Write it with TensorFlow's ops.")
        if node.op not in functions and not hasattr(tf.raw_ops, node.op):
            reason = f"{node.op} is no op of stock TensorFlow"
            raise unsupported_op_error(model, name, file_format, reason, "Write it with TensorFlow's ops.")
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
