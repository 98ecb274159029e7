"""Layers without parameters that work along time."""

from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.indexing import gather
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.tensor import Raw


def _zeros(spec: Tensor, ctx: EmitContext) -> Raw:
    return tf.ensure_shape(tf.zeros(list(map(ctx.size, spec.dims)), spec.dtype), spec.batch_shape)


@final
@dataclass(frozen=True, kw_only=True)
class CumsumLayer(Layer):
    """Computes the running sum along `axis` or, in a loop, over the steps so far."""

    layer_class = "cumsum"

    axis: Axes = "T"
    reverse: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if not (self.axis == "T" and ctx.steps_through(x)):
            return Plan(output=x, axes=(resolve_axis(x, self.axis),), needs_whole_sequences=True)
        if self.reverse:
            raise OptionError("reverse", "a loop cannot run one of its layers backwards.")
        return Plan(output=with_batch_axis(x, 0), steps=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"sum": _zeros(plan.output, ctx)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return not self.reverse

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not plan.steps:
            raw = zero_padding_if_invariant(x, plan.axes, ctx) if self.reverse else x.raw_tensor
            return tf.cumsum(raw, x.axis(plan.axes[0]), reverse=self.reverse)
        ctx.state["sum"] += arrange(x.raw_tensor, x.dims, plan.output.dims)
        return ctx.state["sum"]


@final
@dataclass(frozen=True, kw_only=True)
class WindowLayer(Layer):
    """Gives the `window_size` frames around each frame, on a new axis. In a loop, it gives the latest steps."""

    layer_class = "window"

    window_size: int | None = None
    window_dim: Dim | None = None
    window_left: int | None = None
    window_right: int | None = None
    axis: Axes = "T"
    padding: Literal["same", "valid"] = "same"
    stride: int = 1

    @property
    def _size(self) -> int:
        if self.window_size:
            return self.window_size
        return (self.window_dim.size or 0) if self.window_dim else 0

    @property
    def _left(self) -> int:
        """How many frames of the window come before the current one."""
        if self.window_left is not None:
            return self.window_left
        right = self._size // 2 if self.window_right is None else self.window_right
        return self._size - 1 - right

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "window_size", "stride", least=1)
        if not self._size or (self.window_dim and self.window_dim.size != self._size):
            raise OptionError("window_size", 'is needed unless there is a "window_dim", and has to equal its size.')
        if not 0 <= self._left < self._size or self.window_right not in (None, self._size - 1 - self._left):
            raise OptionError("window_size", 'must be "window_left" + 1 + "window_right".')
        x, window = with_batch_axis(x, 0), self.window_dim or ctx.new_dim("window", self._size)
        if self.axis == "T" and ctx.steps_through(x):
            if (self._left, self.stride, self.padding) != (self._size - 1, 1, "same"):
                raise OptionError("window_right", 'must be 0 in a loop, with no stride and the padding "same".')
            return Plan(
                output=x.with_dims([batch_dim, window, *x.dims[1:]], feature_dim=x.feature_dim),
                axes=(window,),
                steps=True,
            )
        old = resolve_axis(x, self.axis)
        starts = old if self.padding == "same" else old - (self._size - 1)
        new = starts.ceildiv_right(self.stride)
        output = x.replacing({old: new})
        if ctx.behavior_version < 18:
            dims = list(output.dims)
            dims.insert(output.axis(new) + 1, window)
        elif self.stride == 1:
            dims = [window, new, *output.without([new]).dims]
        else:
            dims = [new, window, *output.without([new]).dims]
        output = output.with_dims(dims, feature_dim=output.feature_dim)
        return Plan(
            output=output.with_feature_chosen_as(x) if old == x.feature_dim else output,
            axes=(old, new, window),
            needs_whole_sequences=True,
        )

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"window": _zeros(plan.output, ctx)}

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        dims = plan.output.dims
        if plan.steps:
            axis = dims.index(plan.axes[0])
            older = tf.split(ctx.state["window"], [1, self._size - 1], axis)[1]
            ctx.state["window"] = tf.concat([older, arrange(x.raw_tensor, x.dims, dims)], axis)
            return ctx.state["window"]
        old, new, window = plan.axes
        axis, left = x.axis(old), self._left if self.padding == "same" else 0
        raw = (
            zero_padding_if_invariant(x, [old], ctx)
            if self.padding == "same" and left < self._size - 1
            else x.raw_tensor
        )
        padded = tf.pad(raw, [[left, self._size] if dim == old else [0, 0] for dim in x.dims])
        indices = tf.range(ctx.size(new))[:, None] * self.stride + tf.range(self._size)
        return arrange(tf.gather(padded, indices, axis=axis), [*x.dims[:axis], new, window, *x.dims[axis + 1 :]], dims)


@final
@dataclass(frozen=True, kw_only=True)
class MaskedFramesLayer(Layer):
    """Runs the layer dict `unit` on the frames where the layer `mask` is true, and gives those frames.

    In a loop, it runs the unit only in those steps, and holds its output in between. `masked_from` names a layer that
    has the chosen frames already.
    """

    layer_class = "masked_computation"
    reference_options = ("mask",)

    mask: str

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        _time_dim_of_mask(ctx.refs["mask"])
        time = resolve_axis(x, "T")
        output = x.with_dims([batch_dim, time, *x.without([batch_dim, time]).dims])
        return Plan(
            output=output.replacing({time: ctx.new_dim("time", None)}),
            axes=output.dims,
            rearranges=True,
            needs_whole_sequences=True,
        )

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        mask = ctx.refs["mask"]
        selected = arrange(fill_padding(mask, False), mask.dims, sorted(mask.dims, key=lambda dim: dim != batch_dim))
        raw, counts = arrange(x.raw_tensor, x.dims, plan.axes), tf.cast(selected, tf.int64)  # both [B, T, ...]
        lengths = tf.cast(tf.reduce_sum(counts, 1), tf.int32)
        longest = tf.maximum(tf.reduce_max(lengths), 0)
        ctx.define_lengths(plan.output.dims[1], lengths, longest)
        # The row and frame of each selected frame, before and after. TensorFlow's ragged ops would run on the host.
        old_indices = tf.where(selected)
        new_indices = tf.stack([old_indices[:, 0], tf.gather_nd(tf.cumsum(counts, 1, exclusive=True), old_indices)], 1)
        batch_size, _, *rest = shape_of(raw)
        return tf.scatter_nd(
            tf.cast(new_indices, tf.int32), tf.gather_nd(raw, old_indices), [batch_size, longest, *rest]
        )


@final
@dataclass(frozen=True, kw_only=True)
class UnmaskLayer(Layer):
    """Gives the latest output of a `masked_computation` for each frame of `mask`.

    Outside loops, the frames before the first true one are zeros.
    """

    layer_class = "unmask"
    takes_extra_axes = only_copies = True
    reference_options = ("mask",)

    mask: str

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if ctx.steps_through(x):  # the masked_computation holds its output through the masked steps
            return Plan(output=x)
        if ctx.in_loop:
            raise UserError("inside a loop, it needs a masked_computation of the same loop as its source.")
        old, new = resolve_axis(x, "T"), _time_dim_of_mask(ctx.refs["mask"])
        output = x.with_dims([old, *x.without([old]).dims]).replacing({old: new})
        return Plan(output=output, axes=(old, new), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not plan.axes:
            return x.raw_tensor
        (old, new), mask = plan.axes, ctx.refs["mask"]
        # After k true steps, a frame reads entry k of the source, which gets a frame of zeros in front.
        counts = mask.with_value(tf.cumsum(tf.cast(fill_padding(mask, False), tf.int32), mask.axis(new)))
        padded = tf.pad(x.raw_tensor, [[1, 0] if dim == old else [0, 0] for dim in x.dims])
        return gather(x.with_value(padded), old, counts, plan.output.dims)


def _time_dim_of_mask(mask: Tensor) -> Dim:
    """Check that `mask` is a boolean [B, T], in either order, and return T."""
    if mask.dtype != "bool" or mask.time_dim is None or set(mask.dims) != {batch_dim, mask.time_dim}:
        raise OptionError("mask", f"has to be True or False for each frame, found {mask}.")
    return mask.time_dim
