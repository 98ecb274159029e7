"""The GPU back end with cuDNN's LSTM. The variables keep our layout, and each step rearranges them for cuDNN."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.weights import Weight
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True)
class CudnnArithmetic(GpuArithmetic):
    """Runs LSTMs on dense input through cuDNN, and all else as `GpuArithmetic` does."""

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        if x.raw.dtype.is_integer:
            return super().lstm(x, weights, training=training)

        def in_direction(raw: Raw) -> Raw:
            return tf.reverse_sequence(raw, x.lengths, seq_axis=0, batch_axis=1) if x.reverse else raw

        # cuDNN refuses empty sequences, so they get one frame, whose result is dropped.
        frames, width = x.padded_steps(), weights.bias.shape[0] // 4
        raw = tf.pad(in_direction(x.time_first()), [[0, tf.maximum(1 - frames, 0)], [0, 0], [0, 0]])
        zeros = tf.zeros([1, tf.size(x.lengths), width], self.precision)

        def run(inputs: Raw, params: Raw) -> Raw:
            lengths = tf.maximum(x.lengths, 1)
            return tf.raw_ops.CudnnRNNV3(
                input=inputs,
                input_h=zeros,
                input_c=zeros,
                params=params,
                sequence_lengths=lengths,
                is_training=training,
            )[0]

        outputs = self.apply_weight(run, raw, Weight(flat_parameters(weights)))[:frames]
        return tf.ensure_shape(in_direction(tf.where(x.valid()[..., None], outputs, 0.0)), [None, None, width])


def flat_parameters(weights: LstmWeights) -> Raw:
    """Return the weights as the one vector that cuDNN takes: input weights, recurrent weights and two biases.

    Each of the four has its gates in the order input, forget, candidate, output.
    """
    bias, parts = weights.bias[None], []
    for stored in (weights.input.matrix(), weights.recurrent.matrix(), bias, tf.zeros_like(bias)):
        candidate, input_gate, forget_gate, output_gate = tf.split(tf.transpose(stored), 4)
        parts += [tf.reshape(gate, [-1]) for gate in (input_gate, forget_gate, candidate, output_gate)]
    return tf.concat(parts, 0)


def lstm_mismatch(arithmetic: Arithmetic, session_config: Any) -> str | None:
    """Compare a back end's LSTM with the plain one. Return a description of the difference, or None if they agree.

    The comparison covers values and gradients, on a ragged batch, in both directions.
    """
    random = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=session_config) as session:
        shapes = [(5, 3, 8), (8, 64), (64,), (16, 64), (5, 3, 16)]
        x, *weights, d_outputs = (tf.constant(random.uniform(-0.5, 0.5, shape), tf.float32) for shape in shapes)
        lstm_weights = LstmWeights(Weight(weights[0]), weights[1], Weight(weights[2]))
        fetches = []
        for back_end in (arithmetic, Arithmetic()):
            frames = [Frames(x, tf.constant([3, 5, 0]), time_major=True, reverse=reverse) for reverse in (False, True)]
            outputs = [back_end.lstm(each, lstm_weights, training=True) for each in frames]
            fetches.append([*outputs, *tf.gradients(outputs, [x, *weights], [d_outputs] * 2)])
        try:
            found, expected = session.run(fetches)
        except tf.errors.OpError as error:
            return f"it fails with {type(error).__name__}"
    # GPUs round the operands of a float32 matmul to 10 bits, and bfloat16 has 7.
    tolerance = 0.05 if arithmetic.precision == "bfloat16" else 0.01
    worst = np.max(
        [np.abs(ours - plain).max() / np.abs(plain).max() for ours, plain in zip(found, expected, strict=True)]
    )
    return None if worst < tolerance else f"it is off by {worst:.1%}"
