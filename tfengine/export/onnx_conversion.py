"""Translate a TensorFlow graph to ONNX, with tf2onnx."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfengine.backend import load_tensorflow, tf
from tfengine.backend.private import disable_control_flow_lowering, graph_optimizer_on_cpu
from tfengine.export.plain_graph import all_nodes, unsupported_op_error
from tfengine.extras import import_extra
from tfengine.runtime.model import Model

OPSET = 17
OP_OF_LAYER = r"[\w./]*layer\.[\w./]+"
REMEDY = "Pass --format savedmodel."


class Libraries(NamedTuple):
    onnx: Any
    runtime: Any
    converter: Any


def libraries() -> Libraries:
    """Import onnx, onnxruntime and tf2onnx, or raise an error that says how to install them."""
    names = ("onnx", "onnxruntime", "tf2onnx")
    load_tensorflow()  # quietly, before tf2onnx does
    return Libraries(*(import_extra(name, "onnx", "the format onnx", install=" ".join(names)) for name in names))


def convert(definition: Any, inputs: list[str], outputs: list[str], source: Model) -> Any:
    """Convert a GraphDef with tf2onnx. If an op cannot be converted, raise an error that names its layer."""
    onnx = libraries().onnx
    for _, node in all_nodes(definition):
        if node.op in ("EnsureShape", "PlaceholderWithDefault"):  # only hints of shapes, for TensorFlow
            node.op = "Identity"
            del node.attr["shape"]
            if "dtype" in node.attr:
                node.attr["T"].type = node.attr["dtype"].type
                del node.attr["dtype"]
        disable_control_flow_lowering(node)  # tf2onnx recognizes a loop only while it is one op
    with _messages_of("tf2onnx") as messages, graph_optimizer_on_cpu():
        try:
            model = _translate(definition, inputs, outputs)
        except Exception as error:  # it raises many kinds, and tells only its log where
            place = re.search(OP_OF_LAYER, "\n".join([str(error), *(m for m in messages if "convert node" in m)]))
            reason = f"tf2onnx fails on it ({str(error).partition(chr(10))[0][:200]})"
            raise unsupported_op_error(source, place[0] if place else "", "ONNX", reason, REMEDY) from error
    for node in nested_nodes(model.graph):
        if not onnx.defs.has(node.op_type, node.domain):
            raise unsupported_op_error(
                source, node.name, "ONNX", f"it has no op for TensorFlow's {node.op_type}", REMEDY
            )
    return model


def _translate(definition: Any, inputs: list[str], outputs: list[str]) -> Any:
    """Run tf2onnx with only its simplest optimizers. The others are slow or wrong, and runtimes have their own."""
    converter = libraries().converter
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(converter.tf_loader.tf_optimize(inputs, outputs, definition), name="")
        translated = converter.tfonnx.process_tf_graph(
            graph, continue_on_error=True, opset=OPSET, input_names=inputs, output_names=outputs
        )
    names = ("ConstFoldOptimizer", "MergeDuplicatedNodesOptimizer", "IdentityOptimizer")
    optimizers = {name: getattr(converter.optimizer, name) for name in names}
    return converter.optimizer.optimize_graph(translated, False, optimizers).make_model("tfengine")


@contextlib.contextmanager
def _messages_of(library: str) -> Iterator[list[str]]:
    """Collect a library's warnings in the yielded list, instead of printing them."""
    messages: list[str] = []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger, handler = logging.getLogger(library), Keeper(logging.WARNING)
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagate


def nested_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from nested_nodes(body)
