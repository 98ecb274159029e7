"""What can be known about the GPU's path without a GPU."""

import runpy
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from tests.networks import plan
from tfengine.arithmetic.cudnn import CudnnArithmetic, lstm_fault
from tfengine.arithmetic.plain import Arithmetic
from tfengine.config.settings import RunSettings, UpdateSettings
from tfengine.distributed import DistributedContext
from tfengine.training import hardware
from tfengine.training.model import Model
from tfengine.training.optimizers import Adam
from tfengine.training.stepping import make_stepper

WORKLOADS = Path(__file__).parents[2] / "tools" / "workloads"
HOST_OPS = {"EditDistance", "RaggedTensorToSparse"}  # for the error of the layer "decision"


def has_gpu_kernel(node):
    """Kernels for the device DEFAULT serve any device."""

    def fits(constraint):
        given = node.attr[constraint.name]
        return all(kind in constraint.allowed_values.list.type for kind in given.list.type or [given.type] if kind)

    found = kernels.get_registered_kernels_for_op(node.op).kernel
    return any(kernel.device_type in ("GPU", "DEFAULT") and all(map(fits, kernel.constraint)) for kernel in found)


@pytest.mark.parametrize(
    ("workload", "arithmetic"),
    [
        *((name, CudnnArithmetic()) for name in ("blstm", "g2p_attention", "g2p_transformer", "short_sequences")),
        ("blstm", Arithmetic()),
        ("g2p_attention", CudnnArithmetic("float16")),
        ("blstm", CudnnArithmetic("bfloat16")),
    ],
)
def test_each_op_of_a_step_has_a_gpu_kernel(workload, arithmetic):
    config = runpy.run_path(str(WORKLOADS / f"{workload}.py"))
    with Model(plan(config["network"], config["extern_data"]), RunSettings(), DistributedContext()) as model:
        model.arithmetic = arithmetic
        make_stepper(model, Adam(epsilon=1e-8), UpdateSettings())
        graph = model.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    kinds = {(node.op, *(str(value) for value in node.attr.values() if value.type)): node for node in nodes}
    assert {node.op for node in kinds.values() if not has_gpu_kernel(node)} - HOST_OPS == set()
    has_lstm = workload in ("blstm", "g2p_attention") and isinstance(arithmetic, CudnnArithmetic)
    assert any(node.op == "CudnnRNNBackpropV3" for node in nodes) == has_lstm


def test_the_registry_tells_ops_without_a_gpu_kernel():
    with tf.Graph().as_default():
        assert not has_gpu_kernel(tf.strings.length("text").op.node_def)
        assert not has_gpu_kernel(tf.matmul(*[tf.ones([1, 1], tf.int64)] * 2).op.node_def)


def cudnn_by_its_equations(*, input, input_h, params, sequence_lengths, gates="ifco", **_):
    depth, width = input.shape[-1], input_h.shape[-1]
    for_input, for_state, biases = tf.split(params, [4 * width * depth, 4 * width * width, 8 * width])
    output = cell = input_h[0]
    outputs = []
    for frame in tf.unstack(input, 5):
        sums = frame @ tf.transpose(tf.reshape(for_input, [-1, depth])) + biases[: 4 * width] + biases[4 * width :]
        sums = dict(
            zip(gates, tf.split(sums + output @ tf.transpose(tf.reshape(for_state, [-1, width])), 4, 1), strict=True)
        )
        cell = tf.sigmoid(sums["f"]) * cell + tf.sigmoid(sums["i"]) * tf.tanh(sums["c"])
        outputs.append(output := tf.sigmoid(sums["o"]) * tf.tanh(cell))
    return [tf.stack(outputs)]


@pytest.mark.parametrize(("gates", "fault"), [("ifco", None), ("icfo", "it is off by")])
def test_the_check_at_start_up_tells_a_right_lstm_from_a_wrong_one(gates, fault, monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", lambda **given: cudnn_by_its_equations(gates=gates, **given))
    found = lstm_fault(CudnnArithmetic(), None)
    assert found is None if fault is None else found.startswith(fault)


def test_where_cudnn_does_not_run_the_plain_lstm_does():
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    assert hardware._for_gpu("float32", config.SerializeToString()) == Arithmetic()
