"""The kernels of convolution against TensorFlow's ops, in values and gradients."""

import math

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import assert_like_plain, results
from tfengine.arithmetic.convolution import WindowAxis
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.weights import Weight


def random_axis(random, inputs, batch, size=None):
    size, stride, dilation = size or int(random.integers(1, 6)), *map(int, random.choice([1, 1, 2, 3, 4], 2))
    outputs = math.ceil(inputs / stride) + int(random.integers(2))

    def by_sequence(most):
        return tf.constant(random.integers(most + 1, size=batch), tf.int32)

    kind = random.choice(["reads padding", "masks", "shifts"])
    return WindowAxis(
        size=size,
        stride=stride,
        dilation=dilation,
        outputs=outputs,
        left=by_sequence(size) if kind == "shifts" else int(random.integers(size)),
        lengths=None if kind == "reads padding" else inputs - by_sequence(inputs // 2),
        needed=outputs - by_sequence(outputs // 2) if random.random() < 0.5 else None,
    )


def assert_convolves_like_plain(shape, outputs, groups, make_axes, *, relu=False):
    def compute(back_end, x, kernel, bias):
        axes = make_axes()
        y = back_end.convolve(x, Weight(kernel), bias, axes, groups=groups, relu=relu)
        for after, axis in enumerate(reversed(axes), 1):
            if axis.needed is not None and not back_end.skips_rows:
                is_needed = tf.sequence_mask(axis.needed, axis.outputs, tf.float32)
                y *= tf.reshape(is_needed, [shape[0], *[1] * (len(shape) - after - 2), axis.outputs, *[1] * after])
        return y

    assert_like_plain(compute, shape, (*(axis.size for axis in make_axes()), shape[-1] // groups, outputs), (outputs,))


@pytest.mark.parametrize("seed", range(24))
def test_random_windows(seed):
    inputs, outputs, groups = [(5, 7, 1), (1, 19, 1), (6, 9, 3), (3, 3, 3), (2, 6, 2), (18, 2, 1)][seed % 6]
    sizes = [[23], [9, 7], [11], [5, 4, 6]][seed // 6]
    others = [2] if seed // 6 == 2 else []

    def make_axes():
        random = np.random.default_rng(seed)
        return [random_axis(random, size, 3) for size in sizes]

    assert_convolves_like_plain((3, *others, *sizes, inputs), outputs, groups, make_axes, relu=seed % 5 < 2)


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "size", "stride"),
    [
        pytest.param((2, 300, 150), 150, 150, 31, 1, id="depthwise"),
        pytest.param((2, 9000, 1), 70, 1, 10, 5, id="samples"),
        pytest.param((3, 1400, 300), 30, 1, 3, 2, id="several blocks"),
        pytest.param((3, 700, 20), 20, 1, 3, 1, id="small filter"),
        pytest.param((1, 150, 48), 48, 2, 128, 1, id="wide groups"),
        pytest.param((0, 5, 4), 3, 1, 3, 1, id="no sequences"),
        pytest.param((2, 0, 4), 3, 1, 3, 1, id="no frames"),
    ],
)
def test_sizes_that_are_cut_into_tasks_and_blocks(shape, outputs, groups, size, stride):
    def make_axes():
        lengths = tf.constant(shape[1] // (1 + np.arange(shape[0]) % 2), tf.int32)
        return [WindowAxis(size=size, stride=stride, outputs=shape[1] // stride, left=size // 2, lengths=lengths)]

    assert_convolves_like_plain(shape, outputs, groups, make_axes)


@pytest.mark.parametrize(("inputs", "groups"), [(1, 1), (20, 1), (20, 2), (20, 20)])
def test_a_sequence_has_the_same_bits_alone_and_beside_padding_that_is_not_finite(inputs, groups):
    def compute(back_end, x, kernel):
        def convolve(frames, lengths):
            axis = WindowAxis(size=5, outputs=frames.shape[1], left=2, lengths=tf.constant(lengths))
            return back_end.convolve(frames, Weight(kernel), None, [axis], groups=groups)[-1, :21]

        padded = tf.where(tf.sequence_mask([50, 21])[..., None], x, np.nan)
        return convolve(padded, [50, 21]), convolve(x[1:, :21], [21])

    in_batch, alone, *_ = results(NativeArithmetic(), compute, [(2, 50, inputs), (5, inputs // groups, 20)])
    np.testing.assert_array_equal(in_batch, alone)


@pytest.mark.parametrize("groups", [1, 2])
def test_bfloat16_is_used_in_all_three_products(groups):
    def compute(back_end, x, kernel):
        axis = WindowAxis(size=3, stride=2, outputs=20, left=1)
        return back_end.convolve(x, Weight(kernel), None, [axis], groups=groups)

    shapes = [(2, 40, 22), (3, 22 // groups, 34)]
    for ours, exact in zip(
        *(results(NativeArithmetic(x), compute, shapes) for x in ("bfloat16", "float32")), strict=True
    ):
        assert 1e-5 < np.abs(ours - exact).max() / np.abs(exact).max() < 0.02
