"""`quantize = "int8"`: the kernel against NumPy and its twin, and the commands that take the key."""

import h5py
import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close
from tfengine.arithmetic.compiling import load_kernels
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.native_ops.graph import Precision
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.weights import Weight
from tfengine.runtime.weights.variables import Variables


def rounded(rows):
    """Round each block of 128 numbers in a row to 255 levels."""
    blocks = []
    for block in np.split(rows, range(128, rows.shape[1], 128), 1):
        largest = np.abs(block).max(1, keepdims=True)
        blocks.append(np.round(block * (127 / np.maximum(largest, np.float32(1e-30)))) * largest.astype(float) / 127)
    return np.concatenate(blocks, 1)


def project(back_end, x, weights, *, transposed=False, threads=3, **options):
    load_kernels(threads)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        weight = Weight(tf.constant(weights.T if transposed else weights), transposed)
        return session.run(back_end(quantizes=True).project(tf.constant(x), weight, **options))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "width"), [(0, 64, 64), (1, 64, 64), (11, 300, 131), (500, 257, 65)])
def test_the_products_are_those_of_the_rounded_operands(rows, depth, width, transposed):
    random = np.random.default_rng(0)
    x, weights, bias = (random.standard_normal(shape, "float32") for shape in ((rows, depth), (depth, width), width))
    x[1::7], x[2::7], weights[:, 3], weights[:, 4] = 0, 1, 0, -1  # the largest products, which must not saturate
    options = {"transposed": transposed, "bias": bias, "relu": True}
    found = project(NativeArithmetic, x, weights, **options)
    assert_close(found, np.maximum(rounded(x) @ rounded(weights.T).T + bias, 0), 1e-5)
    assert_close(found, project(Arithmetic, x, weights, **options), 1e-5)
    np.testing.assert_array_equal(found[:3], project(NativeArithmetic, x[:3], weights, threads=1, **options))


@pytest.mark.parametrize("transposed", [False, True])
def test_outliers_stay_in_float32(transposed):
    random = np.random.default_rng(0)
    others, weights = (random.uniform(-1, 1, shape).astype("float32") for shape in ((9, 300), (300, 70)))
    outliers = np.zeros_like(others)
    outliers[::2, 5], outliers[::4, 299] = 90, -60
    others[outliers != 0] = 0
    found = project(NativeArithmetic, others + outliers, weights, transposed=transposed)
    assert_close(found, rounded(others) @ rounded(weights.T).T + outliers @ weights, 1e-6)
    assert_close(found, project(Arithmetic, others + outliers, weights, transposed=transposed), 1e-6)
    np.testing.assert_array_equal(found[1:2], project(NativeArithmetic, others[1:2], weights, transposed=transposed))


def test_the_keys_of_attention_stay_in_float32():
    network = {name: {"class": "linear", "n_out": 64, "from": "data"} for name in ("query", "key", "value")}
    network["rotated"] = {"class": "rotary_encoding", "head_size": 32, "from": "key"}
    network["output"] = {"class": "attention", "num_heads": 2, "from": "query", "keys": "rotated", "values": "value"}
    net = Net(network, {"data": {"dim": 64}}, training=False, run={"task": "forward", "quantize": "int8"})
    matmuls = [op for op in net.model.graph.get_operations() if op.type == "TfengineMatmul"]
    found = {op.name.split("/")[0]: Precision(op.get_attr("options")[2]).name for op in matmuls}
    assert found == {"layer.query": "INT8", "layer.key": "FLOAT32", "layer.value": "INT8"}


def test_what_is_not_finite_stays_so_within_its_row():
    x = np.ones((3, 200), "float32")
    x[0, 150], x[1, 0] = np.nan, np.inf
    found = project(NativeArithmetic, x, np.ones((200, 64), "float32"))
    assert not np.isfinite(found[:2]).any()
    assert_close(found[2], np.full(64, 200))


def test_a_weight_that_changes_is_quantised_again():
    load_kernels(1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables = Variables("test")
        handle = variables.add("W", (64, 64))
        result = NativeArithmetic(quantizes=True).project(tf.ones([1, 64]), Weight(variables.values["W"]))
        in_place = tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.ones([64, 64]))
        for value in (1, 5):
            variables.write(session, {"W": np.full((64, 64), value, "float32")})
            assert_close(session.run(result), np.full((1, 64), 64 * value))
            session.run(in_place)
            assert_close(session.run(result), np.full((1, 64), 64 * (value + 1)))


WIDE = """
network["wide"] = {"class": "linear", "activation": "tanh", "n_out": 70, "from": "hidden"}
network["wider"] = {"class": "linear", "activation": "tanh", "n_out": 80, "from": "wide"}
network["output"]["from"] = "wider"
"""


def test_the_key_applies_outside_training_to_an_ordinary_checkpoint(project):
    def forward(name, *overrides):
        project.run("forward", "++forward_data", "dev", "++output_file", name, *overrides)
        with h5py.File(name) as file:
            return file["inputs"][...]

    project.configure(WIDE)
    project.run("train")
    assert "quantize" in project.error("train", "++quantize", "int8")
    assert "int8" in project.error("forward", "++quantize", "int4")
    quantized = forward("int8.hdf", "++quantize", "int8")
    assert 1e-5 < np.abs(quantized - forward("float32.hdf")).max() < 0.02

    project.configure(WIDE + "quantize, model, learning_rate_file = 'int8', 'again/model', None")
    project.run("train")
    np.testing.assert_array_equal(*(project.checkpoint(f"{x}/model.002")["wider/W"] for x in ("out", "again")))
    np.testing.assert_array_equal(forward("again.hdf"), quantized)
