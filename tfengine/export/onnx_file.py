"""Export as ONNX. tf2onnx translates the ops, and onnxruntime runs the result."""

import contextlib
import graphlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfengine.backend import load_tensorflow, tf
from tfengine.backend.private import disable_control_flow_lowering, graph_optimizer_on_cpu
from tfengine.data.ragged import Array
from tfengine.errors import NetworkError, UserError
from tfengine.export.comparison import Comparison
from tfengine.export.description import describe
from tfengine.export.onnx_recurrence import LstmPlaceholder, lstm_nodes, with_portable_recurrence
from tfengine.export.plain_graph import GraphSignature, all_nodes, emit_plain, extract_graph_def, unsupported_op_error
from tfengine.extras import import_extra
from tfengine.inference.heads import searching_layers
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.runtime.model import Model

OPSET = 17
_OP_OF_LAYER = r"[\w./]*layer\.[\w./]+"
_REMEDY = "Pass --format savedmodel."


class Libraries(NamedTuple):
    onnx: Any
    runtime: Any
    converter: Any


def libraries() -> Libraries:
    """Import onnx, onnxruntime and tf2onnx, or raise an error that says how to install them."""
    names = ("onnx", "onnxruntime", "tf2onnx")
    load_tensorflow()  # quietly, before tf2onnx does
    return Libraries(*(import_extra(name, "onnx", "the format onnx", install=" ".join(names)) for name in names))


def write(trained: InferenceModel, path: Path) -> None:
    """Convert the network, with its parameters as constants, and write it to `path`."""
    head, lstms = trained.head, list[LstmPlaceholder]()
    if choices := searching_layers(head.plan):
        problem = f'layer "{choices[0]}" (choice): ONNX cannot hold a search. {_REMEDY}'
        raise NetworkError(f"{problem} Or export a layer before it, with ++forward_output_layer.", layer=choices[0])
    parameters = trained.model.parameters()
    if sum(values.nbytes for values in parameters.values()) >= 2**31:
        raise UserError(f"an ONNX file cannot hold parameters of 2 GB or more. {_REMEDY}")
    with tf.Graph().as_default() as graph:
        variables = {
            name: tf.constant(values, name=f"parameter.{n}") for n, (name, values) in enumerate(parameters.items())
        }
        portable = replace(head, plan=with_portable_recurrence(head.plan, lstms))
        signature = emit_plain(portable, variables, trained.model.seed, decode_ctc=False)
    inputs = [*signature.inputs.values(), *(raw for lstm in lstms for raw in lstm.results)]
    outputs = [*signature.outputs.values(), *(raw for lstm in lstms for raw in lstm.arguments)]
    definition = extract_graph_def(graph, [*inputs, *outputs], trained.model, "ONNX")
    model = _convert(definition, [raw.name for raw in inputs], [raw.name for raw in outputs], trained.model)
    _finish(model.graph, signature, lstms)
    libraries().onnx.helper.set_model_props(model, {"tfengine": json.dumps(describe(trained))})
    path.write_bytes(model.SerializeToString())


def _convert(definition: Any, inputs: list[str], outputs: list[str], source: Model) -> Any:
    """Convert a GraphDef with tf2onnx. If an op cannot be converted, raise an error that names its layer."""
    onnx, _, converter = libraries()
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
            model = converter.convert.from_graph_def(definition, "tfengine", inputs, outputs, opset=OPSET)[0]
        except Exception as error:  # it raises many kinds, and tells only its log where
            place = re.search(_OP_OF_LAYER, "\n".join([str(error), *(m for m in messages if "convert node" in m)]))
            reason = f"tf2onnx fails on it ({str(error).partition(chr(10))[0][:200]})"
            raise unsupported_op_error(source, place[0] if place else "", "ONNX", reason, _REMEDY) from error
    for node in _nested_nodes(model.graph):
        if not onnx.defs.has(node.op_type, node.domain):
            raise unsupported_op_error(
                source, node.name, "ONNX", f"it has no op for TensorFlow's {node.op_type}", _REMEDY
            )
    return model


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


def _nested_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from _nested_nodes(body)


def _finish(graph: Any, signature: GraphSignature, lstms: list[LstmPlaceholder]) -> None:
    """Insert ONNX's LSTM nodes at their placeholders, and name the graph's inputs and outputs."""
    onnx = libraries().onnx
    nodes = [*graph.node, *lstm_nodes(onnx, lstms)]
    nodes += [onnx.helper.make_node("Identity", [name], [raw.name]) for name, raw in signature.inputs.items()]
    nodes += [onnx.helper.make_node("Identity", [raw.name], [name]) for name, raw in signature.outputs.items()]
    graph.CopyFrom(
        onnx.helper.make_graph(
            _sort_topologically(nodes),
            "tfengine",
            [_value_info(name, raw) for name, raw in signature.inputs.items()],
            [_value_info(name, raw) for name, raw in signature.outputs.items()],
            list(graph.initializer),
        )
    )


def _value_info(name: str, raw: Any) -> Any:
    """Return ONNX's declaration of an input or output, with a name for each dynamic axis."""
    helper = libraries().onnx.helper
    axis_names = ["batch", *(f"{name}_axis{axis}" for axis in range(1, len(raw.shape)))]
    shape = [size or axis_names[axis] for axis, size in enumerate(raw.shape)]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(raw.dtype.as_numpy_dtype)), shape
    )


def _sort_topologically(nodes: list[Any]) -> list[Any]:
    """Order the nodes so that each follows those that it or its loop body reads, as ONNX requires."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {}
    for number, node in enumerate(nodes):
        inner = [other for attribute in node.attribute for other in _nested_nodes(attribute.g)]
        from_outside = {name for other in inner for name in other.input} - {x for other in inner for x in other.output}
        needs[number] = [makers[name] for name in (*node.input, *sorted(from_outside)) if name in makers]
    return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]


def check(trained: InferenceModel, path: Path, comparison: Comparison) -> None:
    """Run the written file with onnxruntime, and compare its results."""
    runtime = libraries().runtime
    options = runtime.SessionOptions()
    options.log_severity_level = 4

    @contextlib.contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors have no common base
            place = re.search(_OP_OF_LAYER, str(error))
            reason = f"onnxruntime refuses it ({str(error).rpartition(' : ')[2].strip().partition(chr(10))[0][:200]})"
            raise unsupported_op_error(trained.model, place[0] if place else "", "ONNX", reason, _REMEDY) from error

    def run(batch: Mapping[str, Array]) -> Outputs:
        with explained():
            values = session.run(None, dict(batch))
        return {output.name: found for output, found in zip(session.get_outputs(), values, strict=True)}

    with explained():
        session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    comparison.check(run)
