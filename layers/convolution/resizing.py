"""Stretch or shrink an axis by interpolation."""

import math
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import dynamic_out_dim, gather, give_lengths, with_extra_frame
from tfengine.layers.axes.selection import selected_positions
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.tensor import Raw

_CUBIC_SLOPE = -0.75
_CUBIC_STEPS = 1024
"""TensorFlow's bicubic resize rounds a position to this many steps between two frames."""


def _cubic_weight(distance: Raw) -> Raw:
    """Return Keys' cubic convolution kernel at distances from 0 to 2."""
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance**2 + 1
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2
    return tf.where(distance <= 1, near, far)


@final
@dataclass(frozen=True, kw_only=True)
class ResizeLayer(Layer):
    """Makes `axis` longer by `factor`, a number or a layer, rounding up. The axis then follows the batch axis.

    `kind` "nn" takes the frame at or before each position, and "linear" and "cubic" interpolate. "fill" puts
    `fill_value` between the frames, and `fill_dropout` is the share of those that is left out at random.
    """

    layer_class = "resize"
    reference_options = ("factor",)

    factor: int | float | str
    axis: Axes
    kind: Literal["nn", "nearest_neighbor", "linear", "cubic", "fill"] = "nn"
    fill_value: int | float | None = None
    fill_dropout: float | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        self._check_options(x, ctx)
        x = with_batch_axis(x, 0)
        old = resolve_axis(x, self.axis)
        if batch_dim not in x.dims or old == batch_dim:
            raise UserError("needs a batch axis, and another axis to resize.")
        is_own = False
        if isinstance(self.factor, int) and not self.fill_dropout:
            new = old * self.factor
        elif isinstance(self.factor, float) and old.size is not None:
            new = ctx.new_dim("resized", math.ceil(old.size * self.factor), old.kind)
        else:
            new, is_own = dynamic_out_dim(ctx) or ctx.new_dim("resized", None), True
        output = x.with_dims([batch_dim, old, *x.without([batch_dim, old]).dims]).replacing({old: new})
        return Plan(output=output, axes=(old, new), has_own_lengths=is_own, needs_whole_sequences=old.is_dynamic())

    def _check_options(self, x: Tensor, ctx: InferContext) -> None:
        check_range(self, "fill_dropout", least=0, below=1)
        if isinstance(self.factor, str):
            if set(ctx.refs["factor"].dims) - {batch_dim}:
                raise OptionError("factor", "needs one number, or one for each sequence.")
        elif not 0 < self.factor < math.inf:
            raise OptionError("factor", f"{self.factor} has to be positive.")
        if self.kind == "fill" and (self.fill_value is None or not isinstance(self.factor, int)):
            raise OptionError("kind", '"fill" needs a "fill_value", and a whole number as the "factor".')
        if self.kind != "fill" and (self.fill_value is not None or self.fill_dropout):
            raise OptionError("kind", 'has to be "fill" for "fill_value" and "fill_dropout".')
        if self.kind in ("linear", "cubic") and x.dtype != "float32":
            raise OptionError("kind", f'"{self.kind}" needs floats. Use "nn" or "fill".')

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        old, new = plan.axes
        x = with_extra_frame(x, old)
        if self.kind == "fill":
            return self._fill(plan, x, ctx)
        if plan.has_own_lengths:
            factor = ctx.refs["factor"].raw_tensor if isinstance(self.factor, str) else self.factor
            stretched = tf.cast(ctx.lengths(old), tf.float32) * tf.cast(factor, tf.float32)
            give_lengths(new, tf.cast(tf.math.ceil(stretched), tf.int32), ctx)
        dims = [batch_dim, new] if ctx.batch_invariant else [new]
        before, after = (ctx.lengths(dim)[:, None] if ctx.batch_invariant else ctx.size(dim) for dim in plan.axes)

        def frames_at(indices: Raw) -> Raw:
            indices = tf.maximum(tf.minimum(indices, before - 1), 0)
            return gather(x, old, Tensor("indices", dims, raw_tensor=indices), plan.output.dims)

        # In integers, so that a position that falls on a frame is not rounded to the one before.
        steps = tf.cast(tf.maximum(after, 1), tf.int64)
        places = tf.cast(tf.range(ctx.size(new)), tf.int64) * tf.cast(before, tf.int64)
        first = tf.cast(places // steps, tf.int32)
        if self.kind in ("nn", "nearest_neighbor"):
            return frames_at(first)
        share = arrange(tf.cast(places % steps, tf.float32) / tf.cast(steps, tf.float32), dims, plan.output.dims)
        if self.kind == "linear":
            return frames_at(first) * (1 - share) + frames_at(first + 1) * share
        share = tf.round(share * _CUBIC_STEPS) / _CUBIC_STEPS
        return tf.add_n([frames_at(first + tap) * _cubic_weight(tf.abs(share - tap)) for tap in (-1, 0, 1, 2)])

    def _fill(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), factor, value = plan.axes, int(self.factor), self.fill_value or 0
        places, dims = tf.range(ctx.size(old) * factor), [new]
        if self.fill_dropout:
            is_kept = tf.equal(places % factor, 0) | (ctx.uniform(tf.shape(places), "fill") >= self.fill_dropout)
            places = selected_positions(is_kept & (places < ctx.lengths(old)[:, None] * factor), new, ctx)
            dims = [batch_dim, new]
        if x.sparse and value < 0:
            value += x.dim or 0
        indices = tf.minimum(places // factor, tf.shape(x.raw_tensor)[x.axis(old)] - 1)
        frames = gather(x, old, Tensor("indices", dims, raw_tensor=indices), plan.output.dims)
        return tf.where(arrange(tf.equal(places % factor, 0), dims, plan.output.dims), frames, tf.cast(value, x.dtype))
