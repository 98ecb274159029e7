"""Layers that select elements by their values, or by a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import (
    broadcast_lengths,
    dynamic_out_dim,
    gather,
    give_lengths,
    integer_option,
    only_source,
    pad_right,
)
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, broadcast, fill_padding, zero_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axes, resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


def selected_positions(mask: Raw, new: Dim, ctx: EmitContext) -> Raw:
    """Return the positions [B, new] at which `mask` [B, T] is true, and define `new` by their number.

    The padding of the result holds T.
    """
    counts = tf.cast(mask, tf.int32)
    give_lengths(new, tf.reduce_sum(counts, 1), ctx)
    ranks = tf.broadcast_to(tf.range(ctx.size(new)), [ctx.size(batch_dim), ctx.size(new)])
    return tf.searchsorted(tf.pad(tf.cumsum(counts, 1), [[0, 0], [0, 1]], constant_values=tf.int32.max), ranks, "right")


@final
@dataclass(frozen=True, kw_only=True)
class RemoveLayer(Layer):
    """Removes each `symbol` from a sequence of labels. A negative one counts from the number of labels."""

    layer_class = "remove"

    symbol: int
    axis: Axes = "T"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        old = resolve_axis(x, self.axis)
        if not x.sparse or len(x.dims) != 2 or x.without([old]).dims != (batch_dim,):
            raise UserError("needs a sequence of labels, [B, T].")
        if self.symbol < 0 and x.dim is None:
            raise OptionError("symbol", "can be negative only if the number of labels is known.")
        new = dynamic_out_dim(ctx) or ctx.new_dim("kept", None)
        output = x.with_dims([batch_dim, new], time_dim=new)
        return Plan(output=output, axes=(old, new), has_own_lengths=True, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), symbol = plan.axes, self.symbol + (x.dim or 0) if self.symbol < 0 else self.symbol
        is_kept = fill_padding(x.with_type("bool").with_value(tf.not_equal(x.raw_tensor, symbol)), False)
        indices = selected_positions(arrange(is_kept, x.dims, [batch_dim, old]), new, ctx)
        positions = Tensor("positions", [batch_dim, new], raw_tensor=indices)
        return gather(x.with_value(pad_right(x, old, 1)), old, positions, plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class BooleanMaskLayer(MultiSourceLayer):
    """Keeps the elements along `dims` for which the layer `mask` is true, on one new axis in front.

    If `dims` has the batch axis, the result has none. Padding is never kept, unless `batch_invariant` is False.
    """

    layer_class = "boolean_mask"
    reference_options = ("mask",)

    mask: str
    dims: Sequence[Dim | str]

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        x, mask = only_source(sources), ctx.refs["mask"]
        dims = resolve_axes(mask, self.dims)
        if mask.dtype != "bool" or not dims or len(dims) < len(mask.dims):
            raise OptionError("mask", f'needs flags with just the axes "dims", found {mask}.')
        rest = x.without(dims)
        if batch_dim not in rest.dims and any(dim.has_padding() for dim in rest.dims):
            raise OptionError("dims", "has the batch axis, so it needs all dynamic axes too.")
        new = (dynamic_out_dim(ctx) or ctx.new_dim("kept", None)).without_padding()
        output = x.with_dims([new, *rest.dims])
        return Plan(output=output, axes=dims, has_own_lengths=True, needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        mask, (new, *rest) = ctx.refs["mask"], plan.output.dims
        flags = arrange(zero_padding(mask) if ctx.batch_invariant else mask.raw_tensor, mask.dims, plan.axes)
        raw = broadcast(sources[0], sources[0].with_dims([*plan.axes, *rest]), ctx).raw_tensor
        indices = tf.where(flags)
        ctx.define_lengths(new, tf.shape(indices)[0])
        return tf.gather_nd(raw, indices)


@final
@dataclass(frozen=True, kw_only=True)
class SearchSortedLayer(MultiSourceLayer[dict[Dim, Dim]]):
    """Gives, for each element of the layer `values`, where it belongs along `axis` of the layer `sorted_sequence`.

    `side` says whether that is before or after the elements that equal it.
    """

    layer_class = "search_sorted"
    reference_options = ("sorted_sequence", "values")

    sorted_sequence: str
    values: str
    axis: Axes = "T"
    side: Literal["left", "right"] = "left"

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[dict[Dim, Dim]]:
        sequence, values = ctx.refs["sorted_sequence"], ctx.refs["values"]
        axis = resolve_axis(sequence, self.axis)
        shared = match_axes(sequence.without([axis]), values, named_by_size=True, stretch=False)
        if len(shared) < len(sequence.dims) - 1 or sequence.dtype != values.dtype:
            raise OptionError("values", f"{values} needs the type of {sequence}, and all its axes but {axis}.")
        output = values.with_dims([*shared.values(), *values.without(shared.values()).dims]).with_type("int32")
        return Plan(output=output, axes=(axis,), details=shared, needs_whole_sequences=axis.is_dynamic())

    def emit(self, plan: Plan[dict[Dim, Dim]], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        sequence, values, (axis,) = ctx.refs["sorted_sequence"], ctx.refs["values"], plan.axes
        largest, shared = tf.as_dtype(sequence.dtype).max, list(plan.details)
        padded = sequence.with_value(pad_right(sequence, axis, 1), {axis: ctx.lengths(axis)})
        in_order = arrange(
            fill_padding(padded, largest, [axis]) if axis.is_dynamic() else sequence.raw_tensor,
            sequence.dims,
            [*shared, axis],
        )
        raw = arrange(values.raw_tensor, values.dims, plan.output.dims)
        shape = shape_of(raw)
        queries = tf.reshape(raw, [*shape[: len(shared)], tf.reduce_prod(tf.shape(raw)[len(shared) :])])
        found = tf.reshape(tf.searchsorted(in_order, queries, self.side), shape)
        return tf.minimum(found, broadcast_lengths(axis, plan.output, ctx))


class _Best(NamedTuple):
    dim: Dim
    indexed: Dim | None
    """For a part that gives positions, the axis that they are on."""


@final
@dataclass(frozen=True, kw_only=True)
class TopKLayer(HasParts, Layer[_Best]):
    """Selects the `k` largest values along `axis`, on a new last axis. `"<name>/indices"` gives their positions.

    `k` is a number, or a layer with one number for the batch or for each sequence. If `axis` lists several axes, the
    positions are `"<name>/indices0"` and so on. For a sequence shorter than `k`, the remaining values are zeros.
    """

    layer_class = "top_k"
    takes_extra_axes = True
    reference_options = ("k",)

    axis: Axes
    k: int | str
    k_dim: Dim | None = None
    sorted: bool = True
    part: str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_Best]:
        axes = resolve_axes(x, self.axis) if isinstance(self.axis, list | tuple) else (resolve_axis(x, self.axis),)
        parts = {f"indices{index}": dim for index, dim in enumerate(axes)}
        if not isinstance(self.axis, list | tuple) or len(axes) == 1:
            parts["indices"] = axes[0]
        if self.part and self.part not in parts:
            raise UserError(f'there is no part "{self.part}". Choose from: {", ".join(parts)}.')
        best = self._best_dim(axes, ctx)
        output = x.with_dims([*x.without(axes).dims, best])
        if self.part:
            output = output.with_type("int32", parts[self.part])
        details = _Best(best, parts.get(self.part or ""))
        return Plan(output=output, axes=axes, details=details, has_own_lengths=best.is_dynamic())

    def _best_dim(self, axes: Sequence[Dim], ctx: InferContext) -> Dim:
        owner = ctx.path.removesuffix(f"/{self.part}") if self.part else ctx.path
        if isinstance(self.k, str):
            k = integer_option("k", self.k, ctx.refs)
            if self.k_dim in k.dims:
                return k.dims[k.axis(self.k_dim)]
            if set(k.dims) - {batch_dim}:
                raise OptionError("k", "needs one number, or one for each sequence.")
            best = self.k_dim or Dim.generate(owner, "best", None, DimKind.Spatial)
            return best if k.dims or best.is_static() else best.without_padding()
        most = math.prod(dim.size or self.k for dim in axes)
        if not 1 <= self.k <= most or (self.k_dim and self.k_dim.size not in (None, self.k)):
            sizes = " times ".join(map(str, axes))
            raise OptionError(
                "k", f'{self.k} must be from 1 to the size of {sizes}, and equal the size of any "k_dim".'
            )
        return self.k_dim.with_size(self.k) if self.k_dim else Dim.generate(owner, "best", self.k, DimKind.Spatial)

    def emit(self, plan: Plan[_Best], x: Tensor, ctx: EmitContext) -> Raw:
        best, indexed = plan.details
        if isinstance(self.k, str) and best not in ctx.refs["k"].dims:
            k = integer_option("k", self.k, ctx.refs).raw_tensor
            give_lengths(best, tf.maximum(k, 0), ctx)
        k = ctx.size(best)
        for dim in filter(Dim.is_dynamic, plan.axes):  # so that there are k values even if all sequences are shorter
            x = x.with_value(pad_right(x, dim, k))
        others = x.without(plan.axes).dims
        raw = arrange(fill_padding(x, tf.as_dtype(x.dtype).min, plan.axes), x.dims, [*others, *plan.axes])
        outer, sizes = shape_of(raw)[: len(others)], shape_of(raw)[len(others) :]
        if len(sizes) > 1:
            raw = tf.reshape(raw, [*outer, math.prod(sizes)])
        values, rest = tf.math.top_k(raw, k, self.sorted or best.has_padding())
        indices = {}
        for dim, size in zip(reversed(plan.axes[1:]), reversed(sizes), strict=False):
            indices[dim], rest = rest % size, rest // size
        indices[plan.axes[0]] = rest
        if indexed:
            return indices[indexed]
        if ctx.batch_invariant:
            for dim in filter(Dim.is_dynamic, plan.axes):
                values = tf.where(
                    indices[dim] < broadcast_lengths(dim, plan.output, ctx), values, tf.zeros([], x.dtype)
                )
        return values
