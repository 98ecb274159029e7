"""Export as ONNX: from samples or token ids to scores. onnxruntime runs the result."""

import contextlib
import graphlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.data.ragged import Array
from tfengine.export.audio_input import AudioInput, find_audio_input
from tfengine.export.comparison import Comparison, sample_batches
from tfengine.export.description import describe
from tfengine.export.next_token import find_next_token
from tfengine.export.onnx_arithmetic import OnnxArithmetic
from tfengine.export.onnx_conversion import OP_OF_LAYER, REMEDY, convert, libraries, nested_nodes
from tfengine.export.onnx_recurrence import LstmPlaceholder, lstm_nodes, with_portable_recurrence
from tfengine.export.plain_graph import (
    GraphSignature,
    emit_head,
    extract_graph_def,
    input_specs,
    placeholders,
    unsupported_op_error,
)
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.tensor.tensor import Arrays, Raw

log = logging.getLogger(__name__)
_MOST_BYTES = 2**31 - 2**27
"""Of the weights within the file. Protobuf's limit is 2 GiB, and the graph and the metadata need room too."""


def write(trained: InferenceModel, path: Path, *, from_features: bool = False) -> None:
    """Convert the network and, unless it is to start `from_features`, its audio front end. Write it to `path`."""
    audio = None if from_features else find_audio_input(trained)
    if isinstance(audio, str):
        log.warning(f"the ONNX file starts from features and not from samples, as {audio}.")
        audio = None
    parameters, lstms = trained.model.parameters(), list[LstmPlaceholder]()
    # tf2onnx confuses ops that have the same bare name inside and outside a loop, so all get a scope.
    with tf.Graph().as_default() as graph, tf.name_scope("model"):
        # tf2onnx copies its graph many times, so the matrices are inputs until it has finished.
        matrices = placeholders({name: tf.TensorSpec(x.shape) for name, x in parameters.items() if x.ndim > 1})
        constants = {name: tf.constant(x, name="parameter") for name, x in parameters.items() if name not in matrices}
        signature = _emit(trained, audio, constants | matrices, lstms)
    inputs = [*signature.inputs.values(), *matrices.values(), *(raw for lstm in lstms for raw in lstm.results)]
    outputs = [*signature.outputs.values(), *(raw for lstm in lstms for raw in lstm.arguments)]
    definition = extract_graph_def(graph, [*inputs, *outputs], trained.model, "ONNX")
    model = convert(definition, [raw.name for raw in inputs], [raw.name for raw in outputs], trained.model)
    _finish(model.graph, signature, lstms)
    libraries().onnx.helper.set_model_props(model, {"tfengine": json.dumps(describe(trained))})
    _add_weights(model.graph, {raw.name: parameters[name] for name, raw in matrices.items()}, path)
    path.write_bytes(model.SerializeToString())


def _emit(
    trained: InferenceModel, audio: AudioInput | None, variables: Mapping[str, Raw], lstms: list[LstmPlaceholder]
) -> GraphSignature:
    """Emit the front end and the network or, in place of a search, one step of it. This fills `lstms`."""
    decoder = find_next_token(trained)
    head = decoder.head if decoder else trained.head
    head = replace(head, plan=with_portable_recurrence(head.plan, lstms))

    def run_head(feeds: Mapping[str, Raw]) -> dict[str, Raw]:
        return emit_head(head, feeds, variables, trained.model.seed, arithmetic=OnnxArithmetic(), decode_ctc=False)

    specs = input_specs(head.plan)
    inputs = placeholders(audio.specs(specs) if audio else specs)
    feeds = audio.emit(inputs) if audio else inputs
    outputs = {"output": tf.identity(decoder.emit(feeds, run_head))} if decoder else run_head(feeds)
    return GraphSignature(inputs, outputs)


def _add_weights(graph: Any, weights: Arrays, path: Path) -> None:
    """Add float32 initializers by name. If the file cannot hold them, their values go into "<path>.data"."""
    onnx, data_file = libraries().onnx, path.with_name(f"{path.name}.data")
    read = {name for node in nested_nodes(graph) for name in node.input}
    is_external = 4 * sum(values.size for values in weights.values()) > _MOST_BYTES
    for name in filter(read.__contains__, weights):
        content = np.asarray(weights[name], "<f4").tobytes()
        tensor = graph.initializer.add(name=name, dims=weights[name].shape, data_type=onnx.TensorProto.FLOAT)
        if not is_external:
            tensor.raw_data = content
            continue
        tensor.data_location = onnx.TensorProto.EXTERNAL
        with data_file.open("ab") as file:
            for key, value in {"location": data_file.name, "offset": file.tell(), "length": len(content)}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(content)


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
        inner = [other for attribute in node.attribute for other in nested_nodes(attribute.g)]
        from_outside = {name for other in inner for name in other.input} - {x for other in inner for x in other.output}
        needs[number] = [makers[name] for name in (*node.input, *sorted(from_outside)) if name in makers]
    return [nodes[number] for number in graphlib.TopologicalSorter(needs).static_order()]


def check(trained: InferenceModel, path: Path, comparison: Comparison, *, from_features: bool = False) -> None:
    """Run the written file with onnxruntime, and compare its results."""
    runtime = libraries().runtime
    options = runtime.SessionOptions()
    options.log_severity_level = 4

    @contextlib.contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors have no common base
            place = re.search(OP_OF_LAYER, str(error))
            cause = re.split(" : | , Error ", str(error))[-1].strip().partition("\n")[0]
            reason = f"onnxruntime refuses it ({cause[:200]})"
            raise unsupported_op_error(trained.model, place[0] if place else "", "ONNX", reason, REMEDY) from error

    def run(batch: Mapping[str, Array]) -> Outputs:
        with explained():
            values = session.run(None, dict(batch))
        return {output.name: found for output, found in zip(session.get_outputs(), values, strict=True)}

    with explained():
        session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    audio = None if from_features else find_audio_input(trained)
    batches = audio.sample_batches() if isinstance(audio, AudioInput) else sample_batches(trained)
    if not (decoder := find_next_token(trained)):
        return comparison.check(run, batches)
    expected = decoder.reference(trained)
    for batch, seqs in batches:
        tokens = decoder.sample_tokens(len(seqs))
        comparison.check_batch(run, {**batch, **tokens}, expected(seqs, tokens))
