"""The kernels for one step of an attention decoder, and the gradients that a loop defers, against the plain ops."""

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import assert_like_plain, results
from tfengine.arithmetic import compiling
from tfengine.arithmetic.additive import AdditiveInputs
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.weights import Weight


@pytest.mark.parametrize(
    ("vectors", "matrices", "output", "keys"),
    [
        ("b1k", "kbf", "bf", 9),
        ("bh1k", "bkhf", "bhf1", 9),
        ("bhf1", "kbhf", "hb1k", 40),
        ("bk", "bkf", "bf", 1),
        ("bk", "bkf", "bf", 0),
    ],
)
def test_matrix_vector_products(vectors, matrices, output, keys):
    sizes = {"b": 5, "h": 2, "f": 301, "k": keys, "1": 1}

    def compute(back_end, left, right):
        result = back_end.contract((right, matrices), (left, vectors), output)
        assert not isinstance(back_end, NativeArithmetic) or keys == 1 or result.op.type == "TfengineMatvec"
        return result

    assert_like_plain(compute, *([sizes[axis] for axis in axes] for axes in (vectors, matrices)))


@pytest.mark.parametrize(
    ("shape", "of_lengths"), [((4, 0), (4,)), ((3, 40, 37), (1, 40)), ((70, 2, 3, 130), (70, 1, 1))]
)
def test_masked_softmax(shape, of_lengths):
    lengths = np.random.default_rng(0).integers(0, shape[-1] + 1, of_lengths, "int32")
    lengths.flat[:2] = 0, shape[-1]
    assert_like_plain(lambda back_end, x: back_end.masked_softmax(x * 20 - 500, tf.constant(lengths)) / 20, shape)


def test_masked_softmax_ignores_its_padding_and_keeps_nan():
    offsets = np.array([[0, -np.inf, np.nan], [np.nan, 0, 0]], "float32")
    y, d_x = results(NativeArithmetic(), lambda back_end, x: back_end.masked_softmax(x + offsets, [2, 2]), [(2, 3)])
    assert y[0].tolist() == [1, 0, 0] and not d_x[0].any() and np.isnan(y[1, :2]).all()


@pytest.mark.parametrize(
    ("extra", "rows", "keys", "width", "heads", "channels"),
    [((), (0,), 3, 4, 1, 0), ((), (3,), 0, 4, 1, 1), ((), (40,), 9, 133, 1, 0), ((3,), (2, 4), 21, 300, 3, 2)],
)
def test_additive_energies(extra, rows, keys, width, heads, channels):
    random = np.random.default_rng(0)
    lengths, needed = random.integers(0, keys + 1, rows, "int32"), random.random((*extra, *rows)) < 0.7
    valid = (np.arange(keys) < lengths[..., None]) & needed[..., None]

    def compute(back_end, *arrays):
        inputs = AdditiveInputs(*arrays)
        some = back_end.additive_energies(inputs, key_lengths=lengths, needed=needed)
        return back_end.additive_energies(inputs), some if back_end.skips_rows else some * valid[..., None]

    feedback = [(*extra, *rows, keys, channels), (channels, width)] if channels else []
    assert_like_plain(compute, (*extra, *rows, width), (*rows, keys, width), (heads, width), *feedback)


def decode(back_end, steps, state, encoder, weights, transposed, bias, unused):
    """A loop with a shared gradient, a ReLU, skipped rows, a weight that is used twice, and an unused result."""
    graph = tf.compat.v1.get_default_graph()

    def body(step, state):
        arithmetic, needed = back_end.in_training_loop(step, graph), tf.range(5) >= step
        arithmetic.project(state, Weight(unused))
        first = arithmetic.project(state, Weight(weights), bias, needed=needed, relu=True)
        first *= tf.cast(needed, tf.float32)[:, None]
        query = tf.tanh(
            arithmetic.project(first, Weight(transposed, True)) + arithmetic.project(state, Weight(weights))
        )
        scores = arithmetic.contract((encoder, "kbf"), (query, "bf"), "bk")
        return step + 1, arithmetic.contract((tf.nn.softmax(scores), "bk"), (encoder, "kbf"), "bf")

    return tf.while_loop(lambda step, _: step < steps, body, (0, state))[1]


SHAPES = [(5, 6), (4, 5, 6), (6, 6), (6, 6), (6,), (6, 2)]


@pytest.mark.parametrize("steps", [0, 3])
def test_deferred_gradients(steps):
    def compute(back_end, *arrays):
        result = decode(back_end, steps, *arrays)
        # An earlier backward pass through the same loop, which reaches only some of the weights
        earlier = tf.gradients(result**2, arrays[1:3]) if steps else []
        return result, *map(tf.stop_gradient, earlier)

    assert_like_plain(compute, *SHAPES)


def test_the_gradient_of_each_matmul_runs_once_for_all_steps():
    with tf.Graph().as_default(), tf.compat.v1.Session(config=without_optimizer()) as session:
        arrays, metadata = [tf.ones(shape) for shape in SHAPES], tf.compat.v1.RunMetadata()
        gradients = tf.gradients(decode(NativeArithmetic(), 7, *arrays), arrays)
        session.run(gradients, options=tf.compat.v1.RunOptions(trace_level="FULL_TRACE"), run_metadata=metadata)
    labels = [op.timeline_label for device in metadata.step_stats.dev_stats for op in device.node_stats]
    assert sum("= TfengineWeightGradient(" in label for label in labels) == 3
    assert sum("= TfengineContraction(" in label for label in labels) == 2


def without_optimizer():
    compiling.load_kernels(1)
    return tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
