"""The check of cuDNN at start-up, against a stand-in that computes the LSTM's equations."""

import pytest
import tensorflow as tf

from tfengine.arithmetic.cudnn import CudnnArithmetic, lstm_mismatch
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.runtime import hardware


def cudnn_by_its_equations(steps, gates, *, input, input_h, params, **_):
    depth, width = input.shape[-1], input_h.shape[-1]
    for_input, for_state, biases = tf.split(params, [4 * width * depth, 4 * width * width, 8 * width])
    output = cell = input_h[0]
    outputs = []
    for frame in tf.unstack(input, steps):
        sums = frame @ tf.transpose(tf.reshape(for_input, [-1, depth])) + biases[: 4 * width] + biases[4 * width :]
        sums = dict(
            zip(gates, tf.split(sums + output @ tf.transpose(tf.reshape(for_state, [-1, width])), 4, 1), strict=True)
        )
        cell = tf.sigmoid(sums["f"]) * cell + tf.sigmoid(sums["i"]) * tf.tanh(sums["c"])
        outputs.append(output := tf.sigmoid(sums["o"]) * tf.tanh(cell))
    return [tf.stack(outputs)]


@pytest.mark.parametrize(("gates", "mismatch"), [("ifco", None), ("icfo", "it is off by")])
def test_the_check_at_start_up_tells_a_right_lstm_from_a_wrong_one(gates, mismatch, monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", lambda **given: cudnn_by_its_equations(5, gates, **given))
    found = lstm_mismatch(CudnnArithmetic(), None)
    assert found is None if mismatch is None else found.startswith(mismatch)


def test_where_cudnn_does_not_run_the_plain_lstm_does():
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    assert hardware._for_gpu("float32", config.SerializeToString()) == GpuArithmetic()
