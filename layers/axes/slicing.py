"""Layers that slice, concatenate, tile and transpose at fixed positions."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import gather
from tfengine.network.protocol.alignment import common_layout
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, arrange, fit_axis
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw


def _slice_axis(x: Tensor, axis: Dim, part: slice) -> Raw:
    return x.raw_tensor[(*[slice(None)] * x.axis(axis), part)]


@final
@dataclass(frozen=True, kw_only=True)
class SliceLayer(Layer):
    """Takes `x[slice_start:slice_end:slice_step]` along `axis`.

    On a dynamic axis, only the end may be negative, and counts from each sequence's own end. A positive end makes
    the axis static.
    """

    layer_class = "slice"
    takes_extra_axes = True

    axis: Axes
    slice_start: int | None = None
    slice_end: int | None = None
    slice_step: int | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        old, start, end, step = resolve_axis(x, self.axis), self.slice_start or 0, self.slice_end, self.slice_step or 1
        if old == batch_dim or (old.is_dynamic() and (start < 0 or step < 0)):
            raise OptionError(
                "axis", f"{old} cannot be sliced like this. Use no negative start or step, or a static axis."
            )
        if old.size is None and (end is None or end < 0):
            new = (old - (start - (end or 0))).ceildiv_right(step)
        else:
            new = ctx.new_dim("slice", len(range(old.size or end or 0)[self._slice]), old.kind)
        return Plan(output=x.replacing({old: new}), axes=(old, new), rearranges=old.is_static() or new.is_dynamic())

    @property
    def _slice(self) -> slice:
        return slice(self.slice_start, self.slice_end, self.slice_step)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return plan.rearranges

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        old, new = plan.axes
        if plan.rearranges:
            return _slice_axis(x, old, self._slice)
        x = x.with_value(zero_padding_if_invariant(x, [old], ctx))
        return fit_axis(_slice_axis(x, old, self._slice), x.axis(old), new.size)


@final
@dataclass(frozen=True, kw_only=True)
class SplitLayer(HasParts, Layer[slice]):
    """Splits `axis` into `num_splits` equal parts, or into parts with the sizes in `size_splits` or `out_dims`.

    Other layers read the parts as `"<name>/0"` and so on.
    """

    layer_class = "split"
    takes_extra_axes = True

    axis: Axes = "F"
    num_splits: int | None = None
    size_splits: Sequence[int] | None = None
    out_dims: Sequence[Dim] | None = None
    part: str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[slice]:
        check_range(self, "num_splits", "size_splits", least=1)
        old = resolve_axis(x, self.axis)
        equal = [(old.size or 0) // self.num_splits] * self.num_splits if self.num_splits else []
        sizes = list(self.size_splits or [dim.size or 0 for dim in self.out_dims or ()] or equal)
        if sum(sizes) != old.size:
            raise UserError(f'{old} does not split into {sizes}. Correct "num_splits", "size_splits" or "out_dims".')
        if self.part is None:
            return Plan(output=x)
        if not self.part.isdigit() or int(self.part) >= len(sizes):
            raise UserError(f'there is no part "{self.part}". The parts are numbered from 0 to {len(sizes) - 1}.')
        index = int(self.part)
        new = self.out_dims[index] if self.out_dims else ctx.new_dim("part", sizes[index], old.kind)
        part = slice(sum(sizes[:index]), sum(sizes[: index + 1]))
        return Plan(output=x.replacing({old: new}), axes=(old,), details=part, rearranges=True)

    def emit(self, plan: Plan[slice], x: Tensor, ctx: EmitContext) -> Raw:
        return _slice_axis(x, plan.axes[0], plan.details) if plan.axes else x.raw_tensor


def _broadcast(x: Tensor, layout: Tensor, ctx: EmitContext) -> Raw:
    return tf.broadcast_to(align(x, layout), list(map(ctx.size, layout.dims)))


@final
@dataclass(frozen=True, kw_only=True)
class ConcatLayer(MultiSourceLayer):
    """Concatenates its sources, each along an axis of its own: `"from": [("a", "F"), ("b", "F")]`.

    Along time, each sequence's frames are joined with no padding between them, unless `batch_invariant` is False.
    Sources that have no batch axis and stem from the longest length, as a table of relative positions does, are joined
    whole, and the new axis has no padding. With `allow_broadcast`, a source may lack some of the other axes.
    """

    layer_class = "concat"
    takes_extra_axes = True

    axes: Sequence[Any]
    allow_broadcast: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        parts = [resolve_axis(x, axis) for x, axis in zip(sources, self.axes, strict=True)]
        if not parts or batch_dim in parts or len({x.dtype for x in sources}) > 1:
            raise OptionError("from", "needs sources of one type, each with an axis to join along, but not the batch.")
        joined = functools.reduce(operator.add, parts)
        if (
            ctx.batch_invariant
            and any(x.spans_batch for x in sources)
            and all(batch_dim not in x.dims for x in sources)
        ):
            joined = functools.reduce(operator.add, [part.padded() for part in parts])
        output = common_layout([x.replacing({part: joined}) for x, part in zip(sources, parts, strict=True)], ctx)
        if not self.allow_broadcast and any(len(x.dims) < len(output.dims) for x in sources):
            raise OptionError("allow_broadcast", "has to be True, since a source lacks some of the other axes.")
        if batch_dim not in output.dims and _has_gaps(joined, parts, ctx):
            output = output.with_dims([batch_dim, *output.dims])
        return Plan(output=output, axes=(joined, *parts), needs_whole_sequences=joined.is_dynamic())

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        joined, *parts = plan.axes
        layouts = [plan.output.replacing({joined: part}) for part in parts]
        values = [_broadcast(x, layout, ctx) for x, layout in zip(sources, layouts, strict=True)]
        raw = tf.concat(values, plan.output.axis(joined))
        if not _has_gaps(joined, parts, ctx):
            return raw
        frames, end, skipped = tf.range(ctx.size(joined)), 0, 0
        for part in parts[:-1]:
            lengths = ctx.lengths(part)[:, None]
            end += lengths
            skipped += tf.where(frames >= end, ctx.size(part) - lengths, 0)
        positions = Tensor(
            "positions", [batch_dim, joined], raw_tensor=tf.minimum(frames + skipped, ctx.size(joined) - 1)
        )
        return gather(plan.output.with_value(raw), joined, positions, plan.output.dims)


def _has_gaps(joined: Dim, parts: Sequence[Dim], ctx: LayerContext) -> bool:
    """Whether concatenating these axes leaves padding between valid frames, which has to be removed."""
    return ctx.batch_invariant and joined.has_padding() and any(part.has_padding() for part in parts[:-1])


@final
@dataclass(frozen=True, kw_only=True)
class StackLayer(MultiSourceLayer):
    """Stacks its sources on a new axis, `out_spatial_dim`: at the position `axis`, by default before the features."""

    layer_class = "stack"
    takes_extra_axes = True

    axis: int | None = None
    out_spatial_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        new = self.out_spatial_dim or ctx.new_dim("stack", len(sources))
        if not sources or new.size != len(sources) or len({x.dtype for x in sources}) > 1:
            raise OptionError("from", 'needs sources of one type, as many as the size of any "out_spatial_dim".')
        x = common_layout(sources, ctx)
        default = x.axis(x.feature_dim) if x.feature_dim else len(x.dims)
        place = default if self.axis is None else self.axis % (len(x.dims) + 1)
        return Plan(output=x.with_dims([*x.dims[:place], new, *x.dims[place:]]).with_feature_chosen_as(x), axes=(new,))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        layout = plan.output.without(plan.axes)
        return tf.stack([_broadcast(x, layout, ctx) for x in sources], plan.output.axis(plan.axes[0]))


@final
@dataclass(frozen=True, kw_only=True)
class TileLayer(Layer[dict[Dim, int]]):
    """Tiles the input along static axes: `"multiples": {"F": 2}`. `out_dims` names the results by the same keys."""

    layer_class = "tile"
    takes_extra_axes = True

    multiples: Mapping[Any, int]
    out_dims: Mapping[Any, Dim] | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[dict[Dim, int]]:
        check_range(self, "multiples", least=1)
        counts = {resolve_axis(x, axis): count for axis, count in self.multiples.items()}
        named = {resolve_axis(x, axis): dim for axis, dim in (self.out_dims or {}).items()}
        new = {dim: named.get(dim, dim * count) for dim, count in counts.items() if dim.is_static()}
        if any(dim.size is None or new[dim].size != dim.size * count for dim, count in counts.items()):
            raise OptionError("multiples", 'needs static axes, whose new sizes are those of any "out_dims".')
        return Plan(output=x.replacing(new), details=counts, rearranges=True)

    def emit(self, plan: Plan[dict[Dim, int]], x: Tensor, ctx: EmitContext) -> Raw:
        return tf.tile(x.raw_tensor, [plan.details.get(dim, 1) for dim in x.dims])


class _Reordering(Layer):
    takes_extra_axes = only_copies = True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return arrange(x.raw_tensor, x.dims, plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class SwapAxesLayer(_Reordering):
    """Swaps two axes."""

    layer_class = "swap_axes"

    axis1: Axes
    axis2: Axes

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        one, other = resolve_axis(x, self.axis1), resolve_axis(x, self.axis2)
        return Plan(
            output=x.with_dims({one: other, other: one}.get(dim, dim) for dim in x.dims).with_feature_chosen_as(x)
        )


@final
@dataclass(frozen=True, kw_only=True)
class TransposeLayer(_Reordering):
    """Reorders the axes. `perm` lists them, or maps positions to the axes that move there. Others keep their order."""

    layer_class = "transpose"

    perm: Mapping[Any, Any] | Sequence[Any]

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        pairs = self.perm.items() if isinstance(self.perm, Mapping) else enumerate(self.perm)
        moves = {resolve_axis(x, place): resolve_axis(x, axis) for place, axis in pairs}
        if len(set(moves.values())) < len(moves):
            raise OptionError("perm", "moves one axis to two places.")
        rest = iter(x.without(moves.values()).dims)
        return Plan(output=x.with_dims([moves.get(dim) or next(rest) for dim in x.dims]))
