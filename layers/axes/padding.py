"""Layers that add, move or mask frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.axes.indexing import (
    broadcast_lengths,
    dynamic_out_dim,
    gather,
    give_lengths,
    integer_option,
    pad_right,
    with_batch_if_dynamic,
    with_extra_frame,
    within_bounds,
)
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import align, arrange, fill_padding, fit_axis
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axes, resolve_axis, with_batch_axis
from tfengine.tensor.tensor import Raw

_PaddedAxis = tuple[Dim, Dim, Sequence[int]]
"""An axis before and after padding, and the numbers of frames to add on the left and on the right."""


def _shift_right(x: Tensor, old: Dim, output: Tensor, new: Dim, shift: Tensor, value: Any, ctx: EmitContext) -> Raw:
    """Copy each sequence from the axis `old` to `new`, `shift` frames to the right, and fill the rest with `value`."""
    shift = with_batch_if_dynamic(shift, old, ctx)
    positions = shift.with_dims([*shift.dims, new])
    indices = tf.range(ctx.size(new)) - tf.expand_dims(shift.raw_tensor, -1)
    inside = (indices >= 0) & (indices < broadcast_lengths(old, positions, ctx))
    raw = gather(with_extra_frame(x, old), old, positions.with_value(tf.where(inside, indices, 0)), output.dims)
    return tf.where(arrange(inside, positions.dims, output.dims), raw, tf.cast(value, raw.dtype))


@final
@dataclass(frozen=True, kw_only=True)
class PadLayer(Layer[list[_PaddedAxis]]):
    """Adds `padding` to each of `axes`: one number, a pair for left and right, or a pair for each axis.

    The right padding starts at each sequence's own end. With `batch_invariant = False` it starts at the end of the
    padded batch, unless `handle_dynamic_dims` is set, as it is by default from `behavior_version` 21 on.
    """

    layer_class = "pad"
    takes_extra_axes = True

    axes: Axes
    padding: int | Sequence[Any]
    value: float = 0.0
    mode: Literal["constant", "reflect", "symmetric", "replication"] = "constant"
    handle_dynamic_dims: bool | None = None
    out_dims: Dim | Sequence[Dim] | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[_PaddedAxis]]:
        dims = resolve_axes(x, self.axes)
        given = (self.padding, self.padding) if isinstance(self.padding, int) else self.padding
        pairs: Sequence[Any] = given if given and isinstance(given[0], list | tuple) else [given] * len(dims)
        are_sizes = all(len(pair) == 2 and all(isinstance(n, int) and n >= 0 for n in pair) for pair in pairs)
        if len(pairs) != len(dims) or not are_sizes or batch_dim in dims:
            raise OptionError("padding", f"needs a pair of whole numbers for each of the axes {list(dims)}.")
        formulas = [dim + sum(pair) for dim, pair in zip(dims, pairs, strict=True)]
        named = [self.out_dims] if isinstance(self.out_dims, Dim) else self.out_dims or formulas
        if [dim.size for dim in named] != [dim.size for dim in formulas]:
            raise OptionError("out_dims", f"{list(named)} does not fit the padded axes, {formulas}.")
        named = [formula.named_as(dim) for dim, formula in zip(named, formulas, strict=True)]
        defined = {dim: formula for dim, formula in zip(named, formulas, strict=True) if dim.is_dynamic()}
        output = x.replacing(dict(zip(dims, named, strict=True)))
        return Plan(output=output, axes=dims, new_dims=defined, details=list(zip(dims, named, pairs, strict=True)))

    def emit(self, plan: Plan[list[_PaddedAxis]], x: Tensor, ctx: EmitContext) -> Raw:
        is_ragged = ctx.behavior_version >= 21 if self.handle_dynamic_dims is None else self.handle_dynamic_dims
        for old, new, (left, right) in plan.details:
            output, follows_ends = x.replacing({old: new}), old.is_dynamic() and (is_ragged or ctx.batch_invariant)
            if self.mode == "constant":
                raw = fill_padding(x, self.value, [old]) if follows_ends else x.raw_tensor
                paddings = [[left, right] if dim == old else [0, 0] for dim in x.dims]
                x = ctx.bind(output, tf.pad(raw, paddings, constant_values=tf.cast(self.value, raw.dtype)))
                continue
            positions = Tensor("positions", [batch_dim, new] if follows_ends else [new], "int32")
            indices = self._source_indices(tf.range(ctx.size(new)) - left, broadcast_lengths(old, positions, ctx))
            x = ctx.bind(output, gather(with_extra_frame(x, old), old, positions.with_value(indices), output.dims))
        return x.raw_tensor

    def _source_indices(self, indices: Raw, length: Raw) -> Raw:
        """Map indices outside 0 to `length` - 1 to the frames that `mode` repeats there."""
        if self.mode != "replication":
            edge = 1 if self.mode == "symmetric" else 0
            indices = tf.where(indices < 0, -indices - edge, indices)
            indices = tf.where(indices < length, indices, 2 * (length - 1) + edge - indices)
        return tf.maximum(tf.minimum(indices, length - 1), 0)


@final
@dataclass(frozen=True, kw_only=True)
class PrefixInTimeLayer(Layer):
    """Puts `repeat` frames of the value `prefix` before each sequence. `repeat` may be a layer.

    The result has the time axis of the layer `size_base`, if that is given.
    """

    layer_class = "prefix_in_time"
    reference_options = ("repeat", "size_base")

    axis: Axes = "T"
    prefix: float = 0.0
    repeat: int | str = 1
    size_base: str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "repeat", least=0)
        old, base = resolve_axis(x, self.axis), ctx.refs.get("size_base")
        if set(integer_option("repeat", self.repeat, ctx.refs).dims) - {batch_dim}:
            raise OptionError("repeat", "needs one number for each sequence.")
        new = old + self.repeat if isinstance(self.repeat, int) else ctx.new_dim("time", None)
        if base:
            new = resolve_axis(base, "T")
        is_own = isinstance(self.repeat, str) and not base
        return Plan(output=x.replacing({old: new}), axes=(old, new), has_own_lengths=is_own, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), repeat = plan.axes, integer_option("repeat", self.repeat, ctx.refs)
        if plan.has_own_lengths:
            ctx.define_lengths(new, ctx.lengths(old) + repeat.raw_tensor)
        return _shift_right(x, old, plan.output, new, repeat, self.prefix, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class PostfixInTimeLayer(Layer):
    """Puts `repeat` frames of `postfix`, a number or a layer, after each sequence's own end."""

    layer_class = "postfix_in_time"
    reference_options = ("postfix",)

    axis: Axes = "T"
    postfix: float | str = 0.0
    repeat: int = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "repeat", least=0)
        old = resolve_axis(x, self.axis)
        return Plan(output=x.replacing({old: old + self.repeat}), axes=(old,), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old,) = plan.axes
        value = align(ctx.refs["postfix"], plan.output) if ctx.refs else self.postfix
        return _shift_right(x, old, plan.output, old + self.repeat, integer_option("shift", 0, {}), value, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class ShiftAxisLayer(Layer):
    """Shifts the frames by `amount` along `axis`, to the right if it is positive.

    With `pad`, `pad_value` fills the gap. With `adjust_size_info`, a shift to the left shortens the sequence.
    """

    layer_class = "shift_axis"

    axis: Axes
    amount: int
    pad: bool = True
    pad_value: float = 0.0
    adjust_size_info: bool = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        old = resolve_axis(x, self.axis)
        new = old if self.pad else old - abs(self.amount)
        is_own = old.is_dynamic() and (self.adjust_size_info or not self.pad)
        new = ctx.new_dim("shifted", None) if is_own else new
        return Plan(output=x.replacing({old: new}), axes=(old, new), has_own_lengths=is_own)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), gap = plan.axes, abs(self.amount)
        raw = fill_padding(x, self.pad_value, [old]) if ctx.batch_invariant else x.raw_tensor
        axis = x.axis(old)
        size = ctx.size(old) if self.pad else tf.maximum(ctx.size(old) - gap, 0)
        if self.amount < 0:
            raw = raw[(*[slice(None)] * axis, slice(gap, None))]
        if self.pad:
            sides = [gap, 0] if self.amount > 0 else [0, gap]
            paddings = [sides if dim == old else [0, 0] for dim in x.dims]
            raw = tf.pad(raw, paddings, constant_values=tf.cast(self.pad_value, raw.dtype))
        if plan.has_own_lengths:
            change = self.amount if self.adjust_size_info and (self.pad or self.amount < 0) else 0
            dropped = 0 if self.pad else gap
            most = ctx.lengths(old) - dropped if ctx.batch_invariant else size
            ctx.define_lengths(new, tf.maximum(tf.minimum(ctx.lengths(old) + change, most), 0), size)
        return fit_axis(raw, axis, size)


@final
@dataclass(frozen=True, kw_only=True)
class RepeatLayer(Layer):
    """Repeats each frame along `axis`. `repetitions` is a number, or a layer with a count for each frame."""

    layer_class = "repeat"
    reference_options = ("repetitions",)

    repetitions: int | str
    axis: Axes = "T"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "repetitions", least=1)
        old, counts = resolve_axis(x, self.axis), integer_option("repetitions", self.repetitions, ctx.refs)
        if len(counts.without([batch_dim]).dims) > 1 or batch_dim not in x.dims:
            raise OptionError(
                "repetitions", "needs one number for each frame or sequence of an input with a batch axis."
            )
        new = (
            old * self.repetitions
            if isinstance(self.repetitions, int)
            else dynamic_out_dim(ctx) or ctx.new_dim("repeated", None)
        )
        output = x.with_dims([batch_dim, old, *x.without([batch_dim, old]).dims]).replacing({old: new})
        return Plan(output=output, axes=(old, new), has_own_lengths=isinstance(self.repetitions, str), rearranges=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), counts = plan.axes, with_batch_axis(integer_option("repetitions", self.repetitions, ctx.refs), 0)
        if isinstance(self.repetitions, int):
            indices = Tensor("indices", [new], raw_tensor=tf.range(ctx.size(new)) // self.repetitions)
            return gather(x, old, indices, plan.output.dims)
        given = ctx.refs["repetitions"]
        raw = arrange(tf.cast(given.raw_tensor, tf.int32), given.dims, [batch_dim, *counts.without([batch_dim]).dims])
        valid = tf.sequence_mask(ctx.lengths(old), ctx.size(old))
        raw = tf.where(valid, raw if len(raw.shape) == 2 else raw[:, None], 0)
        give_lengths(new, tf.reduce_sum(raw, 1), ctx)
        steps = tf.broadcast_to(tf.range(ctx.size(new)), [ctx.size(batch_dim), ctx.size(new)])
        ends = tf.pad(tf.cumsum(raw, 1), [[0, 0], [0, 1]], constant_values=tf.int32.max)
        indices = Tensor("indices", [batch_dim, new], raw_tensor=tf.searchsorted(ends, steps, "right"))
        padded = pad_right(x, old, 1)
        return gather(x.with_value(padded), old, indices, plan.output.dims)


@final
@dataclass(frozen=True, kw_only=True)
class SeqLenMaskLayer(Layer):
    """Puts `mask_value` into the padding of `axis`, by the lengths of its input or of the layer `seq_len_source`.

    It also masks the frames before `start`, and those outside the `window_size` frames from `window_start` on. Each is
    a number or a layer.
    """

    layer_class = "seq_len_mask"
    takes_extra_axes = True
    reference_options = ("seq_len_source", "start", "window_start", "window_size")

    mask_value: float
    axis: Axes = "T"
    seq_len_source: str | None = None
    start: int | str | None = None
    window_start: int | str | None = None
    window_size: int | str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if (self.window_start is None) != (self.window_size is None):
            raise OptionError("window_size", 'goes together with "window_start". Give both.')
        return Plan(
            output=x, axes=(resolve_axis(x, self.axis), resolve_axis(ctx.refs.get("seq_len_source", x), self.axis))
        )

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        own, measured = plan.axes
        inside = within_bounds(x, own, vars(self), ctx)
        if inside is not None:
            masked = tf.where(inside, x.raw_tensor, tf.cast(self.mask_value, x.dtype))
            x = x.with_value(zero_padding_if_invariant(x.with_value(masked), [own], ctx))
        if ctx.batch_invariant and own == measured:  # no layer sees the padding, and -inf there would spoil gradients
            return x.raw_tensor
        raw = fill_padding(x.with_value(x.raw_tensor, {own: ctx.lengths(measured)}), self.mask_value, [own])
        return zero_padding_if_invariant(x.with_value(raw), [own], ctx)
