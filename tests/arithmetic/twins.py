"""Run a kernel and its twin in plain ops, and compare their values and gradients."""

import numpy as np
import tensorflow as tf

from tests.networks import assert_close
from tfengine.arithmetic import compiling
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic


def results(arithmetic, compute, shapes, threads=3):
    compiling.load_kernels(threads)
    random = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes]
        feed = {x: random.standard_normal(shape) for x, shape in zip(inputs, shapes, strict=True)}
        outputs = tf.nest.flatten(compute(arithmetic, *inputs))
        d_outputs = [tf.random.stateless_normal(tf.shape(output), [1, index]) for index, output in enumerate(outputs)]
        return session.run([*outputs, *map(tf.convert_to_tensor, tf.gradients(outputs, inputs, d_outputs))], feed)


def assert_like_plain(compute, *shapes, threads=3):
    found = results(NativeArithmetic(), compute, shapes, threads)
    for ours, plain in zip(found, results(Arithmetic(), compute, shapes), strict=True):
        assert_close(ours, plain, 5e-5)
    for alone, together in zip(results(NativeArithmetic(), compute, shapes, threads=1), found, strict=True):
        np.testing.assert_array_equal(alone, together)
