"""Choose between the functions that XLA compiles and TensorFlow's own kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import final

from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs, Scoring
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.xla.attention import attention
from tfengine.arithmetic.xla.noise import dropout_factors_at
from tfengine.arithmetic.xla.rows import by_rows, has_rows
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_PLAIN = Arithmetic()
_LEAST_EPSILON = 1e-20
"""With a smaller one, the gradient of a norm overflows on a bucket's rows of zeros."""


@final
@dataclass(frozen=True)
class XlaArithmetic(GpuArithmetic):
    """Compiles the operations for which TensorFlow has no single kernel."""

    fuses_attention = True
    for_lstms: Arithmetic = field(kw_only=True)
    """The back end that runs LSTMs, such as cuDNN's."""

    def attend(self, inputs: AttentionInputs, scoring: Scoring, dropout: AttentionDropout | None) -> Raw:
        # A step of decoding has few scores, and its KV cache would be copied to be padded.
        if inputs.queries.shape[-3] == 1:
            return super().attend(inputs, scoring, dropout)
        return attention(inputs, scoring, dropout, self.precision)

    def activate(self, name: str, x: Raw) -> Raw:
        if name == "relu" or not has_rows(x):
            return super().activate(name, x)
        return by_rows(_PLAIN.activate, x, {}, name=name)

    def glu(self, x: Raw) -> Raw:
        return by_rows(_PLAIN.glu, x, {}) if has_rows(x) else super().glu(x)

    def dropout(self, x: Raw, rate: float, seed: Raw, varies: Sequence[bool]) -> Raw:
        if not (all(varies) and has_rows(x)):  # a mask that is broadcast is small
            return super().dropout(x, rate, seed, varies)
        return by_rows(_dropout, x, {"seed": seed}, rate=rate)

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        if epsilon < _LEAST_EPSILON or not has_rows(x):
            return super().layer_norm(x, scale, bias, epsilon)
        return by_rows(_PLAIN.layer_norm, x, {"scale": scale, "bias": bias}, epsilon=epsilon)

    def rms_norm(self, x: Raw, scale: Raw, epsilon: float) -> Raw:
        if epsilon < _LEAST_EPSILON or not has_rows(x):
            return super().rms_norm(x, scale, epsilon)
        return by_rows(_PLAIN.rms_norm, x, {"scale": scale}, epsilon=epsilon)

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        return self.for_lstms.lstm(x, weights, training=training)


def _dropout(x: Raw, seed: Raw, rate: float) -> Raw:
    return x * dropout_factors_at(tf.range(tf.shape(x)[0]), x.shape[1], x.shape[1], rate, seed)
