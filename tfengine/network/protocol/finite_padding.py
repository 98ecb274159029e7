"""Keep padding finite where a function, such as a logarithm or a division, would make it inf or NaN.

No valid frame reads the padding, but a gradient multiplies it by 0, and 0 times inf is NaN.
"""

from collections.abc import Callable, Sequence

from tfengine.backend import tf
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, padding_mask, zero_padding
from tfengine.network.protocol.logits import logits_of, with_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def with_finite_padding(
    compute: Callable[[list[Tensor]], Raw], inputs: Sequence[Tensor], output: Tensor, ctx: EmitContext
) -> Raw:
    """`compute(inputs)`, which treats each frame by itself, and which `output` describes."""
    if not ctx.batch_invariant:
        return compute(list(inputs))
    raw = compute([with_running_rows(_with_first_frame(x, ctx), ctx) for x in inputs])
    return zero_padding(ctx.bind(output, raw), _padded_dims(output, ctx)) if raw.dtype.is_floating else raw


def with_running_rows(x: Tensor, ctx: EmitContext) -> Tensor:
    """In a step of a loop, `x` with a harmless number for the sequences that have ended."""
    if not (ctx.running and ctx.training and x.dtype.startswith("float") and set(ctx.running.dims) <= set(x.dims)):
        return x
    if ctx.beam:
        return x
    raw = tf.where(arrange(ctx.running.raw_tensor, ctx.running.dims, x.dims), x.raw_tensor, _harmless(x))
    return x.with_value(with_logits(raw, logits_of(x.raw_tensor)))


def _with_first_frame(x: Tensor, ctx: EmitContext) -> Tensor:
    """The padding repeats a valid frame, on which the function is as finite as it would be without padding."""
    dtype, raw = tf.as_dtype(x.dtype), x.raw_tensor
    # Only a gradient can carry a float's NaN to valid frames, but an integer division by 0 raises an error.
    if batch_dim not in x.dims or not (dtype.is_integer or (dtype.is_floating and ctx.training)):
        return x
    for dim in _padded_dims(x, ctx):
        first = x.with_value(tf.stop_gradient(raw[(*[slice(None)] * x.axis(dim), slice(1))]))
        filler = tf.where(padding_mask(first, [dim]), first.raw_tensor, _harmless(x))  # a sequence may be empty
        raw = tf.ensure_shape(tf.where(padding_mask(x, [dim]), raw, filler), x.batch_shape)
    return x.with_value(with_logits(raw, logits_of(x.raw_tensor)))


def _padded_dims(x: Tensor, ctx: EmitContext) -> list[Dim]:
    return [dim for dim in x.dynamic_dims if not ctx.beam or dim != ctx.beam.dim]


def _harmless(x: Tensor) -> Raw:
    return tf.constant(0.5 if x.dtype.startswith("float") else 1, x.dtype)
