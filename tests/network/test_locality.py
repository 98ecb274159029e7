"""Users' code runs on the whole batch only if its ops cannot reach across frames or sequences."""

import pytest
import tensorflow as tf

from tfengine.layers.activations import safe_log
from tfengine.network.user_code.locality import Locality, locality

FORMULAS = {
    Locality.FINITE: [
        "tf.tanh(x) * 2 + x / 3",
        "tf.nn.softmax(x) - tf.reduce_mean(x, -1, keepdims=True)",
        "x + tf.random.normal(tf.shape(x))",
        "tf.concat([x[..., :2], x[:, :, None, 3]], 2)",
        "tf.concat(tf.split(x, 2, -1)[::-1], -1)",
        "tf.einsum('btf,fg->btg', x, tf.ones([4, 4])) @ tf.ones([4, 4])",
        "tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], 2, 2])",
        "tf.pad(x, [[0, 0], [0, 0], [1, 1]])",
        "safe_log(x)",
    ],
    Locality.SINGULAR: ["tf.math.log(x)", "1 / x", "tf.math.l2_normalize(x, -1)"],
    Locality.NONLOCAL: [
        "tf.reduce_mean(x)",
        "tf.reduce_max(x, 0)",
        "tf.cumsum(x, 1)",
        "x[:, ::-1]",
        "x[:, -1]",
        "x[..., 1:, :]",
        "x[None, :, :1000]",
        "tf.roll(x, 1, 1)",
        "tf.nn.softmax(x, 1)",
        "tf.concat([x, x], 1)",
        "tf.pad(x, [[0, 0], [0, 1], [0, 0]])",
        "tf.tile(x, [1, 2, 1])",
        "x / tf.cast(tf.shape(x)[1], 'float32')",
        "x * tf.cast(tf.fill([1], tf.shape(x)[1]), 'float32')",
        "tf.reshape(x, [tf.shape(x)[0], -1, 8])",
        "tf.einsum('btf,btg->bfg', x, x)",
        "tf.matmul(x, x, transpose_a=True)",
        "tf.gather(x, [0], axis=1)",
        "tf.nn.conv1d(x, tf.ones([3, 4, 4]), 1, 'SAME')",
        "tf.map_fn(lambda row: row, x)",
    ],
}


@pytest.mark.parametrize(("formula", "expected"), [(text, kind) for kind, texts in FORMULAS.items() for text in texts])
def test_locality(formula, expected):
    with tf.Graph().as_default() as graph:
        eval(formula, {"tf": tf, "safe_log": safe_log, "x": tf.compat.v1.placeholder("float32", [None, None, 4])})
    assert locality(graph.get_operations()) is expected
