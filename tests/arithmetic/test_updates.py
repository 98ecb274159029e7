"""Adam's kernel and the sums over a gradient, against TensorFlow's ops."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import assert_close
from tfengine.arithmetic import compiling
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.updates import AdamRule, Gradient, Update
from tfengine.runtime.weights.variables import Variables

RULES = {
    "adam": AdamRule(0.9, 0.99, 0.01),
    "nadam": AdamRule(0.8, 0.99, 0.01, nesterov=True),
    "adamw": AdamRule(0.9, 0.99, 0.01, epsilon_follows_correction=True),
}
STEPS = [{}, {"scale": 0.3}, {"clip": 0.7, "scale": 0.5}, {"penalty": 0.4, "clip": 0.9}, {"zeroes_nonfinite": True}]


def after_three_updates(arithmetic, rule, shape, *, sparse, threads):
    """Return the sums of each step and the final state, for each of `STEPS`, with and without weight decay."""
    compiling.load_kernels(threads)
    random = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables, number, sums, updates = Variables("test"), tf.compat.v1.placeholder(tf.float32, []), [], []
        values, rows = tf.compat.v1.placeholder(tf.float32), tf.compat.v1.placeholder(tf.int64, [None])
        start = {}
        for case, (steps, decay) in enumerate(zip(STEPS, itertools.cycle([None, 0.1]))):
            variable, m, v = (variables.add(f"{case}{name}", shape) for name in "xmv")
            start |= {
                f"{case}x": random.standard_normal(shape),
                f"{case}m": np.zeros(shape),
                f"{case}v": np.zeros(shape),
            }
            given = tf.where(values > 1, np.inf, values) if "zeroes_nonfinite" in steps else values
            raw = tf.IndexedSlices(given, rows, tf.constant(shape)) if sparse else given
            gradient = Gradient(raw, variables.values[f"{case}x"], **steps)
            sums.append(tf.stack(arithmetic.gradient_sums(gradient)))
            with tf.control_dependencies(sums[-1:]):
                updates.append(arithmetic.adam(Update(variable, {"m": m, "v": v}, gradient, 0.1, number, decay), rule))
        variables.write(session, start)
        found = []
        for step in (1, 2, 3):
            read = random.integers(shape[0] // 2, size=[0, 300, 7][step % 3]) if sparse else []
            feed = {values: random.standard_normal((len(read), *shape[1:]) if sparse else shape), rows: read}
            found += session.run([sums[:-1], updates], feed | {number: step})[0]
        return [*found, *variables.read(session).values()]


@pytest.mark.parametrize(
    ("rule", "shape", "sparse"),
    [("adam", (), False), *((rule, (501, 5, 7), sparse) for rule in RULES for sparse in (False, True))],
)
def test_adam_and_the_sums_of_its_gradient(rule, shape, sparse):
    found, alone, plain = (
        after_three_updates(arithmetic, RULES[rule], shape, sparse=sparse, threads=threads)
        for arithmetic, threads in [(NativeArithmetic(), 3), (NativeArithmetic(), 1), (Arithmetic(), 1)]
    )
    for ours, on_one_thread, expected in zip(found, alone, plain, strict=True):
        assert_close(ours, expected, 5e-6)
        np.testing.assert_array_equal(ours, on_one_thread)


def test_a_value_that_was_read_before_the_update_keeps_its_numbers():
    compiling.load_kernels(2)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables = Variables("test")
        variable, m, v = (variables.add(name, [64]) for name in "xmv")
        update = Update(variable, {"m": m, "v": v}, Gradient(tf.ones(64)), 0.5, 1.0)
        with tf.control_dependencies([variables.values["x"]]):
            step = NativeArithmetic().adam(update, AdamRule(0.9, 0.99, 0))
        variables.write(session, dict.fromkeys("xmv", np.zeros(64)))
        for before in (0, -0.5):
            assert_close(session.run([variables.values["x"], step])[0], np.full(64, before))
