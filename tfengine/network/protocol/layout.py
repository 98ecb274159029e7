"""Transpose, broadcast and mask the values of tensors by their Dims."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import logits_of, move_with_logits, with_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def arrange(raw: Raw, dims: Sequence[Dim], order: Sequence[Dim]) -> Raw:
    """Transpose `raw`, whose axes are `dims`, to the axes `order`. Dims that it lacks become axes of size 1."""
    return move_with_logits(raw, lambda value: _transpose_and_expand(value, dims, order), dims, order)


def _transpose_and_expand(raw: Raw, dims: Sequence[Dim], order: Sequence[Dim]) -> Raw:
    permutation = [dims.index(dim) for dim in order if dim in dims]
    if permutation != sorted(permutation):
        raw = tf.transpose(raw, permutation)
    for axis, dim in enumerate(order):
        if dim not in dims:
            raw = tf.expand_dims(raw, axis)
    return raw


def fit_axis(raw: Raw, axis: int, size: Any) -> Raw:
    """Return `raw` with one axis cut, or padded with zeros, to `size`."""
    raw = raw[(*[slice(None)] * axis, slice(size))]
    missing = size - tf.shape(raw)[axis]
    return tf.pad(raw, [[0, missing if index == axis else 0] for index in range(len(raw.shape))])


def align(x: Tensor, layout: Tensor) -> Raw:
    """Return the value of `x` with the axes of `layout`, of size 1 where `x` lacks them."""
    pairs = match_axes(x, layout, named_by_size=True)
    if len(pairs) < len(x.dims):
        raise UserError(f"{x} does not broadcast to {layout.describe()}.")
    return arrange(x.raw_tensor, [pairs[dim] for dim in x.dims], layout.dims)


def broadcast(x: Tensor, spec: Tensor, ctx: EmitContext | LengthScope) -> Tensor:
    """Return `x` with the axes of `spec`, repeated along those that it lacks."""
    raw = arrange(x.raw_tensor, x.dims, spec.dims)
    if len(spec.dims) > len(x.dims):
        multiples = [1 if dim in x.dims else ctx.size(dim) for dim in spec.dims]
        raw = move_with_logits(raw, lambda value: tf.tile(value, multiples), spec.dims, spec.dims)
    return ctx.bind(spec, raw)


def slice_reader(x: Tensor) -> Callable[[Raw], Raw]:
    """Return a function from an index to that slice of the first axis of `x`, for use in a while loop."""

    def reader(raw: Raw) -> Callable[[Raw], Raw]:
        slices = tf.TensorArray(raw.dtype, tf.shape(raw)[0]).unstack(raw)
        return lambda index: tf.ensure_shape(slices.read(index), x.batch_shape[1:])

    read_value, logits = reader(x.raw_tensor), logits_of(x.raw_tensor)
    if not logits:
        return read_value
    read_logits = reader(logits.raw)
    return lambda index: with_logits(read_value(index), logits.with_axes(read_logits(index), x.dims, x.dims[1:]))


def padding_mask(x: Tensor, dims: Sequence[Dim] | None = None) -> Raw | None:
    """Return a mask that is true within the lengths of `dims`, by default of all axes. None if there is no padding.

    The mask has the rank of `x`, and size 1 on the axes that it does not depend on.
    """
    masks = []
    for dim in x.dynamic_dims:
        if dims is not None and dim not in dims:
            continue
        if batch_dim not in x.dims and not dim.has_padding():
            continue
        if batch_dim not in x.dims:
            raise UserError(f"{x} has no batch axis, so the lengths of {dim} do not apply to it.")
        positions = tf.range(tf.shape(x.raw_tensor)[x.axis(dim)])
        masks.append(arrange(positions, [dim], x.dims) < arrange(x.lengths[dim], [batch_dim], x.dims))
    return functools.reduce(tf.logical_and, masks) if masks else None


def fill_padding(x: Tensor, value: Any, dims: Sequence[Dim] | None = None) -> Raw:
    """Return the value of `x` with `value` in the padding of `dims`, by default of all axes."""
    mask = padding_mask(x, dims)
    return x.raw_tensor if mask is None else tf.where(mask, x.raw_tensor, tf.cast(value, x.dtype))


def zero_padding(x: Tensor, dims: Sequence[Dim] | None = None) -> Raw:
    """Return the value of `x` with zeros in its padding, keeping its logits. Without a batch axis, it is unchanged."""
    mask = padding_mask(x, dims) if batch_dim in x.dims else None
    if mask is None:
        return x.raw_tensor
    return with_logits(tf.where(mask, x.raw_tensor, tf.zeros([], x.dtype)), logits_of(x.raw_tensor))


def count_valid(x: Tensor, dims: Sequence[Dim]) -> Raw:
    """Return how many valid elements a reduction over `dims` covers, as float32 with the rank of `x`."""
    shape, axes = shape_of(x.raw_tensor), [x.axis(dim) for dim in dims]
    count = tf.ones([shape[axis] if dim == batch_dim else 1 for axis, dim in enumerate(x.dims)])
    for dim, axis in zip(dims, axes, strict=True):
        if dim.is_dynamic() and batch_dim not in x.dims and not dim.has_padding():
            count *= tf.cast(shape[axis], tf.float32)
        elif dim.is_dynamic():
            count *= tf.cast(arrange(x.lengths[dim], [batch_dim], x.dims), tf.float32)
        elif dim != batch_dim:
            count *= shape[axis]
    return tf.reduce_sum(count, axes, keepdims=True)
