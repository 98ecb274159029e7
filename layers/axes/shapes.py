"""Layers that add, drop, split and merge axes."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.batch_axis import emit_merge, emit_split, plan_merge, plan_split
from tfengine.layers.axes.indexing import gather, with_extra_frame
from tfengine.layers.axes.reshaping import Reshape, emit_reshape, plan_reshape
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.tensor import Dim, Tensor, batch_dim, squeeze
from tfengine.tensor.axes import Axes, has_position, resolve_axes, resolve_axis, unit_axes, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import AUTO, Raw


@final
@dataclass(frozen=True, kw_only=True)
class SqueezeLayer(Layer):
    """Drops axes of size 1: [B, T, 1, F] becomes [B, T, F]. With `allow_no_op`, `axis` may select nothing."""

    layer_class = "squeeze"
    takes_extra_axes = True

    axis: Axes | None
    enforce_batch_dim_axis: int | None = None
    allow_no_op: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.enforce_batch_dim_axis is not None:
            x = with_batch_axis(x, self.enforce_batch_dim_axis)
        try:
            dims = unit_axes(x, () if self.axis is None else self.axis, missing_ok=self.allow_no_op)
        except UserError as error:
            raise OptionError("axis", str(error)) from None
        if batch_dim in dims:
            raise OptionError("axis", f'{self.axis!r} selects the axis "batch", whose size is not 1.')
        if not dims and not self.allow_no_op and self.axis not in ("auto", ()):
            raise OptionError("axis", f'{self.axis!r} selects nothing. If that is fine, set "allow_no_op": True.')
        return Plan(output=x.without(dims), axes=dims, rearranges=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = x.raw_tensor
        for dim in filter(Dim.is_dynamic, plan.axes):
            ctx.report(tf.not_equal(x.lengths[dim], 1), f'axis "{dim.name}" does not have size 1', fatal=True)
            # Cut to size, so that the step gets as far as that report.
            raw = tf.gather(raw, [0], axis=x.axis(dim))
        rest = squeeze(x.with_value(raw), plan.axes)
        return arrange(rest.raw_tensor, rest.dims, plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class ExpandDimsLayer(Layer):
    """Adds an axis of size `dim` and repeats the input along it. An integer `axis` counts with the batch axis first."""

    layer_class = "expand_dims"
    takes_extra_axes = True

    axis: int | Literal["f", "feature", "spatial", "time", "t"]
    dim: int | Dim = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        is_feature = self.axis in ("f", "feature")
        if isinstance(self.axis, int):
            x = with_batch_axis(x, 0)
            if not -len(x.dims) - 1 <= self.axis <= len(x.dims):
                raise OptionError("axis", f"{self.axis} is out of range.")
            position = self.axis % (len(x.dims) + 1)
            is_feature = not x.sparse and position == len(x.dims)
        elif is_feature:
            if x.sparse:
                raise OptionError("axis", 'sparse input can have no feature axis. Use "spatial".')
            position = x.axis(x.feature_dim) + 1 if x.feature_dim else len(x.dims)
        else:
            position = len(x.dims) if x.sparse else max(len(x.dims) - 1, 0)
        kind = DimKind.Feature if is_feature else DimKind.Spatial
        dim = self.dim if isinstance(self.dim, Dim) else ctx.new_dim("expanded", self.dim, kind)
        is_time = isinstance(self.axis, str) and not is_feature and x.time_dim is None
        dims = [*x.dims[:position], dim, *x.dims[position:]]
        output = x.with_dims(dims, time_dim=dim if is_time else AUTO, feature_dim=dim if is_feature else AUTO)
        return Plan(output=output, axes=(dim,), rearranges=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw, dims = arrange(x.raw_tensor, x.dims, plan.output.dims), plan.output.dims
        if plan.axes[0].size == 1:
            return raw
        return tf.tile(raw, [ctx.size(dim) if dim in plan.axes else 1 for dim in dims])


@final
@dataclass(frozen=True, kw_only=True)
class SplitDimsLayer(Layer):
    """Splits `axis` into `dims`, of which one may be -1. A dynamic axis is padded to a multiple of the others.

    The batch axis splits into axes that were merged into it. After a search, `(-1, beam size)` splits off the beam.
    """

    layer_class = "split_dims"
    takes_extra_axes = True

    axis: Axes
    dims: Sequence[int | Dim]
    pad_to_multiples: bool | None = None
    pad_value: float = 0.0

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        x = with_batch_axis(x, 0) if has_position(self.axis) else x
        old = resolve_axis(x, self.axis)
        if old == batch_dim:
            return plan_split(x, self.dims, ctx)
        sizes = [part if isinstance(part, int) else part.size or -1 for part in self.dims]
        dims = [part for part in self.dims if isinstance(part, Dim)]
        if len(dims) == len(sizes) and (sizes.count(-1) > 1 or batch_dim in dims):
            return plan_reshape(x, [old], dims, ctx)
        if not sizes or sizes.count(-1) > 1 or any(size < 1 and size != -1 for size in sizes):
            raise OptionError("dims", f"cannot split {old} into {self.dims}. Give positive sizes, and -1 at most once.")
        rest = self._remaining_dim(old, sizes)
        kind = DimKind.Feature if old == x.feature_dim else DimKind.Spatial
        parts = []
        for index, part in enumerate(self.dims):
            if isinstance(part, Dim):
                parts.append(part)
            elif part == -1:
                parts.append(rest)
            else:
                parts.append(ctx.new_dim(f"part{index}", part, kind))
        if old.is_static() and any(part.size is None for part in parts):
            raise OptionError("dims", f"{old} is static, so all its parts have to be.")
        time_index = sizes.index(-1) if -1 in sizes else 0
        time = parts[time_index] if old == x.time_dim else AUTO
        position = x.axis(old)
        dims = [*x.dims[:position], *parts, *x.dims[position + 1 :]]
        output = x.with_dims(dims, time_dim=time, feature_dim=parts[-1] if old == x.feature_dim else AUTO)
        named = {part: rest for part in parts if part.is_dynamic() and part != rest}
        is_exact = old.is_static() and not self.pad_to_multiples
        return Plan(output=output, axes=(old, *parts), new_dims=named, rearranges=is_exact)

    def _remaining_dim(self, old: Dim, sizes: list[int]) -> Dim:
        """Return the axis for the part of size -1, after checking that `old` splits into `sizes`."""
        known = abs(math.prod(sizes))
        if -1 in sizes:
            pads = old.is_dynamic() if self.pad_to_multiples is None else self.pad_to_multiples
            fits = pads or known == 1 or (old.size is not None and old.size % known == 0)
        else:
            fits = old.size == known
        if not fits:
            raise OptionError(
                "dims", f"{old} does not split into {sizes}. Change the sizes, or put -1 for one of them."
            )
        return old.ceildiv_right(known)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return not isinstance(plan.details, Reshape) and _keeps_dynamic_axes(plan, x)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if plan.batch:
            return emit_split(plan, x, ctx)
        if isinstance(plan.details, Reshape):
            return emit_reshape(plan, x, ctx)
        old, *parts = plan.axes
        if ctx.batch_invariant and _has_inner_padding(parts):
            return self._split_each_sequence(plan, x, ctx)
        order = [old if dim in parts else dim for dim in plan.output.dims if dim not in parts[1:]]
        raw = fill_padding(x, self.pad_value, [old]) if ctx.batch_invariant else x.raw_tensor
        raw, position = arrange(raw, x.dims, order), order.index(old)
        shape, sizes = shape_of(raw), [ctx.size(part) for part in parts]
        missing = functools.reduce(operator.mul, sizes) - shape[position]
        if not isinstance(missing, int) or missing:
            paddings = [[0, missing if dim == old else 0] for dim in order]
            raw = tf.pad(raw, paddings, constant_values=tf.cast(self.pad_value, raw.dtype))
        return tf.reshape(raw, [*shape[:position], *sizes, *shape[position + 1 :]])

    def _split_each_sequence(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        """Split by each sequence's own lengths, where a reshape of the padded batch would mix in padding."""
        old, *parts = plan.axes
        dims, indices = [batch_dim, *parts], 0
        for part in parts:
            lengths = arrange(ctx.lengths(part), [batch_dim], dims)
            indices = indices * lengths + arrange(tf.range(ctx.size(part)), [part], dims)
        filled = fill_padding(with_extra_frame(x, old), self.pad_value, [old])
        positions = Tensor("indices", dims, raw_tensor=tf.minimum(indices, ctx.size(old)))
        return gather(x.with_value(filled), old, positions, plan.output.dims)


@dataclass(frozen=True, kw_only=True)
class MergeDimsLayer(Layer):
    """Merges `axes` into one: in the input's order or, with `keep_order`, in the order given.

    `keep_order` is on from `behavior_version` 6. If the batch axis is among them, the result is a batch axis, and
    the padding gets no rows in it, unless `batch_invariant` is False.
    """

    layer_class = "merge_dims"
    takes_extra_axes = True
    makes_features = True

    axes: Axes
    keep_order: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.keep_order is False and ctx.behavior_version >= 6:
            raise OptionError("keep_order", "must be True from behavior_version 6 on. List the axes in their order.")
        dims = resolve_axes(x, self.axes)
        if not (self.keep_order or ctx.behavior_version >= 6):
            dims = tuple(sorted(dims, key=x.axis))
        if len(dims) < 2:
            return Plan(output=x)
        if batch_dim in dims:
            if not (self.keep_order or ctx.behavior_version >= 6):
                dims = tuple(sorted(dims, key=lambda dim: dim != batch_dim))
            return plan_merge(x, dims, ctx, packed=ctx.batch_invariant)
        product = merged = functools.reduce(operator.mul, dims)
        if (named := ctx.requested_dim) and named.size == product.size and not named.generated:
            merged = named
        anchor = x.feature_dim if x.feature_dim in dims else min(dims, key=x.axis)
        merged_time = None if x.feature_dim in dims else merged
        output = x.with_dims(
            [merged if dim == anchor else dim for dim in x.dims if dim == anchor or dim not in dims],
            time_dim=merged_time if x.time_dim in dims else AUTO,
            feature_dim=merged if x.feature_dim in dims else AUTO,
        )
        return Plan(
            output=output, axes=dims, new_dims={merged: product} if merged.is_dynamic() else {}, rearranges=True
        )

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return _keeps_dynamic_axes(plan, x)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not plan.axes:
            return x.raw_tensor
        if plan.batch:
            return emit_merge(plan, x, ctx)
        position = next(axis for axis, dim in enumerate(plan.output.dims) if dim not in x.dims or dim in plan.axes)
        raw = arrange(
            x.raw_tensor, x.dims, [*plan.output.dims[:position], *plan.axes, *plan.output.dims[position + 1 :]]
        )
        shape, end = shape_of(raw), position + len(plan.axes)
        raw = tf.reshape(raw, [*shape[:position], functools.reduce(operator.mul, shape[position:end]), *shape[end:]])
        if not (ctx.batch_invariant and _has_inner_padding(plan.axes)):
            return raw
        merged = plan.output.dims[position]
        return gather(plan.output.with_value(raw), merged, _valid_indices(merged, plan.axes, ctx), plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class CombineDimsLayer(MergeDimsLayer):
    """Merges `axes` into one, in the order given, like `merge_dims` with `keep_order`."""

    layer_class = "combine_dims"

    keep_order: Literal[True] = True


def _has_inner_padding(dims: Sequence[Dim]) -> bool:
    """Whether these axes, read as one, have padding between their valid frames."""
    longer_than_one = [dim for dim in dims if dim.size != 1]
    return any(dim.is_dynamic() for dim in longer_than_one[1:])


def _valid_indices(merged: Dim, parts: Sequence[Dim], ctx: EmitContext) -> Tensor:
    """Return [B, merged]: the index of each sequence's frames in the padded `parts`, flattened to one axis."""
    rest, indices, stride = tf.range(ctx.size(merged))[None], 0, 1
    for part in reversed(parts):
        lengths = tf.maximum(ctx.lengths(part), 1)[:, None]
        indices += rest % lengths * stride
        rest //= lengths
        stride *= ctx.size(part)
    return Tensor("indices", [batch_dim, merged], raw_tensor=indices)


def _keeps_dynamic_axes(plan: Plan, x: Tensor | None) -> bool:
    return x is not None and all(dim in plan.output.dims for dim in x.dims if dim.size is None)
