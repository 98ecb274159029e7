"""Attention in tiles, which never holds the weights of all queries and keys."""

from typing import Any

from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs, Scoring
from tfengine.arithmetic.native_ops.graph import Shape, add_op, dense_gradient, gradient_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_TYPES = ["float32"] * 5 + ["int32", "bool", "int32", "int64"]
"""Of the optional inputs: queries, keys, values, bias, offset bias, lengths, mask, rows of the noise, and seed."""
_BIASES = (3, 4)


def attention(inputs: AttentionInputs, scoring: Scoring, dropout: AttentionDropout | None) -> Raw:
    """Return the output of `Arithmetic.attention`. Fused inputs go in as the queries, without keys and values."""
    *leading, heads, key_size = inputs.queries.shape
    value_size = inputs.values.shape[-1]
    given = [inputs.queries, inputs.keys, inputs.values] if inputs.fused is None else [inputs.fused, None, None]
    given += [scoring.bias, scoring.offset_bias, scoring.key_lengths, scoring.key_mask]
    given += [dropout.rows, dropout.seed] if dropout else [None, None]
    dummies = {dtype: tf.constant([], dtype) for raw, dtype in zip(given, _TYPES, strict=True) if raw is None}
    operands = [
        dummies[dtype] if raw is None else tf.cast(raw, dtype) for raw, dtype in zip(given, _TYPES, strict=True)
    ]
    is_given = sum(1 << index for index, raw in enumerate(given) if raw is not None)
    scale_and_rate = tf.constant([scoring.scale, dropout.rate if dropout else 0], tf.float32)
    shapes: list[Shape] = [[*leading, heads * value_size], [*leading[:-1], heads, leading[-1], 2]]
    options = [heads, key_size, value_size, scoring.causal, is_given]
    return add_op("Attention", [*operands, scale_and_rate], shapes, options)[0]


@gradient_of("Attention")
def _attention_gradient(op: Any, d_output: Raw, _: Raw) -> list[Raw | None]:
    options, softmaxes = op.get_attr("options"), op.outputs[1]
    is_given = [options[-1] >> index & 1 for index in range(len(op.inputs))]
    shapes = [raw.shape for raw in op.inputs[:3]]
    shapes += [[*softmaxes.shape[:-1], None] if is_given[index] else [0] for index in _BIASES]
    inputs = [*op.inputs, *op.outputs, dense_gradient(d_output, op.outputs[0])]
    gradients: list[Raw | None] = [None] * len(op.inputs)
    for index, gradient in enumerate(add_op("AttentionGradient", inputs, shapes, options)):
        if is_given[index]:
            gradients[index] = _sum_to_shape(gradient, op.inputs[index]) if index in _BIASES else gradient
    return gradients


def _sum_to_shape(gradient: Raw, operand: Raw) -> Raw:
    """Sum a gradient over the axes along which `operand` was broadcast."""
    shape = tf.shape(operand)
    axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=shape, s1=tf.shape(gradient))
    return dense_gradient(tf.reshape(tf.reduce_sum(gradient, axes), shape), operand)
