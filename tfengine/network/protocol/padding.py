"""Keep padding from affecting valid frames, and skip computing it where that is possible.

Padding has to stay finite: no valid frame reads it, but a gradient multiplies it by 0, and 0 times inf is NaN.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tfengine.backend import tf
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, padding_mask, zero_padding
from tfengine.network.protocol.logits import logits_of, with_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw

PADDING_SAFE_SCOPE = "ignores_padding"
_ZERO_PADDING = "tfengine_zero_padding"


def padding_safe_ops() -> AbstractContextManager[Any]:
    """Mark the ops made in this block as safe on padding, for helpers of ours that users' code calls."""
    return tf.name_scope(PADDING_SAFE_SCOPE)


def zero_padding_if_invariant(x: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw:
    """Return the value of `x` for a layer that reads past the ends of `dims`: with `batch_invariant`, zero there."""
    return zero_padding(x, dims) if ctx.batch_invariant else x.raw_tensor


def note_zero_padding(raw: Raw, dim: Dim) -> Raw:
    """Note on `raw` that it is 0 in the padding of `dim`, and passes no gradient back from there. Returns `raw`."""
    setattr(raw, _ZERO_PADDING, dim)
    return raw


def has_zero_padding(x: Tensor, dims: Sequence[Dim]) -> bool:
    """Return whether `dims` is the one axis that `note_zero_padding` was given, so that it needs no mask."""
    return list(dims) == [getattr(x.raw_tensor, _ZERO_PADDING, None)]


def needed_rows(x: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw | None:
    """Return a mask with the axes `dims` of `x`, true where the layer's output is needed. None means everywhere."""
    if not (ctx.skips_padding and ctx.arithmetic.skips_rows) or x.sparse or batch_dim not in dims:
        return None
    lengths = {dim: x.lengths[dim] for dim in dims if dim in x.lengths}
    running = ctx.running if ctx.running and set(ctx.running.dims) <= set(dims) else None
    depends_on = list(lengths.values())
    if running:
        depends_on.append(running.raw_tensor)
    if not depends_on:
        return None
    key = (tf.compat.v1.get_default_graph(), *dims, *(raw.ref() for raw in depends_on))
    if key not in ctx.build.masks:
        sizes = {dim: tf.shape(x.raw_tensor)[x.axis(dim)] for dim in dims}
        masks = [arrange(running.raw_tensor, running.dims, dims)] if running else []
        for dim, length in lengths.items():
            masks.append(arrange(tf.range(sizes[dim]), [dim], dims) < arrange(length, [batch_dim], dims))
        ctx.build.masks[key] = tf.broadcast_to(functools.reduce(tf.logical_and, masks), list(sizes.values()))
    return ctx.build.masks[key]


def with_finite_padding(
    compute: Callable[[list[Tensor]], Raw], inputs: Sequence[Tensor], output: Tensor, ctx: EmitContext
) -> Raw:
    """Return `compute(inputs)` with finite padding, for a framewise function such as a logarithm or a division.

    `output` describes the result. Without `batch_invariant`, this only calls `compute`.
    """
    if not ctx.batch_invariant:
        return compute(list(inputs))
    raw = compute([fill_ended_rows(_pad_with_first_frame(x, ctx), ctx) for x in inputs])
    return zero_padding(ctx.bind(output, raw), _padded_dims(output, ctx)) if raw.dtype.is_floating else raw


def fill_ended_rows(x: Tensor, ctx: EmitContext) -> Tensor:
    """In a training step of a loop, return `x` with a harmless number in the sequences that have ended."""
    if not ctx.running or not ctx.training or ctx.beam:
        return x
    if not x.dtype.startswith("float") or not set(ctx.running.dims) <= set(x.dims):
        return x
    raw = tf.where(arrange(ctx.running.raw_tensor, ctx.running.dims, x.dims), x.raw_tensor, _harmless_number(x))
    return x.with_value(with_logits(raw, logits_of(x.raw_tensor)))


def _pad_with_first_frame(x: Tensor, ctx: EmitContext) -> Tensor:
    """Fill the padding with each sequence's first frame, on which a function is as finite as without padding."""
    dtype, raw = tf.as_dtype(x.dtype), x.raw_tensor
    # Only a gradient can carry a float's NaN to valid frames, but an integer division by 0 raises an error.
    if batch_dim not in x.dims or not (dtype.is_integer or (dtype.is_floating and ctx.training)):
        return x
    for dim in _padded_dims(x, ctx):
        first = x.with_value(tf.stop_gradient(raw[(*[slice(None)] * x.axis(dim), slice(1))]))
        filler = tf.where(padding_mask(first, [dim]), first.raw_tensor, _harmless_number(x))  # for an empty sequence
        raw = tf.ensure_shape(tf.where(padding_mask(x, [dim]), raw, filler), x.batch_shape)
    return x.with_value(with_logits(raw, logits_of(x.raw_tensor)))


def _padded_dims(x: Tensor, ctx: EmitContext) -> list[Dim]:
    return [dim for dim in x.dynamic_dims if not ctx.beam or dim != ctx.beam.dim]


def _harmless_number(x: Tensor) -> Raw:
    """Return a scalar of the type of `x` on which logarithms, roots and divisions are finite."""
    return tf.constant(0.5 if x.dtype.startswith("float") else 1, x.dtype)
