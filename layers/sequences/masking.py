"""Layers that select the frames for which a mask is true, and that undo this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.axes.indexing import describe_gather, gather, only_source
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, arrange, broadcast, fill_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class MaskedFramesLayer(Layer):
    """Runs the layer dict `unit` on the frames where the layer `mask` is true, and gives those frames.

    The unit reads this layer's sources as "data", and other layers by their names. Frames are selected from the axis
    `in_spatial_dim` of each, and the new axis is `out_spatial_dim`. In a loop, it runs the unit only in those steps,
    and holds its output in between.

    `masked_from` names a layer that has the chosen frames already. In a loop, the unit then runs once on that
    sequence, and its output keeps that time axis until `unmask` picks a frame for each step.
    """

    layer_class = "masked_computation"
    reference_options = ("mask",)

    mask: str
    in_spatial_dim: Axes | None = "T"
    out_spatial_dim: Dim | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        mask = ctx.refs["mask"]
        time = _time_dim_of_mask(mask)
        if isinstance(self.in_spatial_dim, Dim):
            time = self.in_spatial_dim
        elif self.in_spatial_dim is not None and time not in x.dims:
            time = resolve_axis(x, self.in_spatial_dim)
        if time not in x.dims:  # such as a weight that the unit reads
            return Plan(output=x)
        new = self.out_spatial_dim or Dim.generate(mask.name, "masked:time", None, DimKind.Spatial).with_alias(ctx.name)
        if not new.is_dynamic():
            raise OptionError("out_spatial_dim", f"{new} has to be dynamic, as the mask decides its lengths.")
        output = x.with_dims([batch_dim, time, *x.without([batch_dim, time]).dims], time_dim=time)
        return Plan(output=output.replacing({time: new}), axes=output.dims, rearranges=True, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not plan.axes:
            return x.raw_tensor
        mask = ctx.refs["mask"]
        selected = arrange(fill_padding(mask, False), mask.dims, sorted(mask.dims, key=lambda dim: dim != batch_dim))
        raw = broadcast(x, x.with_dims(plan.axes), ctx).raw_tensor  # [B, T, ...]
        counts = tf.cast(selected, tf.int64)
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
class UnmaskLayer(MultiSourceLayer):
    """Gives the latest output of a `masked_computation` for each frame of `mask` or, in a loop, for this step.

    Before the mask is first true, it gives the `initial_output` of its source, by default zeros. With `skip_initial`,
    the source's first frame is that value, and its second frame belongs to the first true one.
    """

    layer_class = "unmask"
    takes_extra_axes = only_copies = True

    mask: str
    skip_initial: bool = False
    count: str | None = None
    """In a loop, the helper layer that counts the true steps so far."""
    before_first: bool | int | float | str | None = None
    """The source's option "initial_output"."""

    def references(self) -> dict[str, str]:
        names = {"mask": self.mask, "count": self.count}
        if isinstance(self.before_first, str) and self.before_first not in ("zeros", "ones", "var", "apply(0)"):
            names["before_first"] = self.before_first
        return {role: name for role, name in names.items() if name is not None}

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        x, mask = only_source(sources), ctx.refs["mask"]
        if ctx.in_loop and not (self.count and x.time_dim):  # the source holds its output through the masked steps
            if self.skip_initial:
                raise OptionError("skip_initial", 'needs a whole sequence as the source. Give that one "masked_from".')
            return Plan(output=x)
        if self.before_first in ("var", "apply(0)"):
            raise OptionError("from", f'has the initial output "{self.before_first}". Use a number or a layer there.')
        old = resolve_axis(x, "T")
        if ctx.in_loop:
            if mask.dtype != "bool" or mask.dims != (batch_dim,):
                raise OptionError("mask", f"has to be True or False for each sequence in this step, found {mask}.")
            return Plan(output=describe_gather(x, old, ctx.refs["count"]), axes=(old,))
        new = _time_dim_of_mask(mask)
        if old == new:  # a loop has held the output in the masked steps
            return Plan(output=x)
        output = x.with_dims([old, *x.without([old]).dims]).replacing({old: new})
        return Plan(output=output, axes=(old,), needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        x, mask = sources[0], ctx.refs["mask"]
        if not plan.axes:
            return broadcast(x, plan.output, ctx).raw_tensor
        (old,), counts = plan.axes, ctx.refs.get("count")
        if counts is None:
            flags = tf.cast(fill_padding(mask, False), tf.int32)
            counts = mask.with_value(tf.cumsum(flags, mask.axis(_time_dim_of_mask(mask))))
        # After k true steps, a frame reads entry k of the source, which gets a frame in front for k = 0.
        in_front = 0 if self.skip_initial else 1
        padded = x.with_value(tf.pad(x.raw_tensor, [[in_front, 1] if dim == old else [0, 0] for dim in x.dims]))
        last = arrange(ctx.lengths(old), [batch_dim], counts.dims) + in_front - 1
        beyond = ctx.size(old) + in_front  # a frame of zeros, for a mask that is true more often than there are frames
        positions = counts.with_value(tf.where(counts.raw_tensor > last, beyond, counts.raw_tensor))
        raw = gather(padded, old, positions, plan.output.dims)
        if self.skip_initial or self.before_first in (None, 0, "zeros"):
            return raw
        initial = 1 if self.before_first == "ones" else self.before_first
        if "before_first" in ctx.refs:
            initial = align(ctx.refs["before_first"], plan.output)
        is_before = arrange(tf.equal(counts.raw_tensor, 0), counts.dims, plan.output.dims)
        return tf.where(is_before, tf.cast(initial, raw.dtype), raw)


def _time_dim_of_mask(mask: Tensor) -> Dim:
    """Check that `mask` is a boolean [B, T], in either order, and return T."""
    if mask.dtype != "bool" or mask.time_dim is None or set(mask.dims) != {batch_dim, mask.time_dim}:
        raise OptionError("mask", f"has to be True or False for each frame, found {mask}.")
    return mask.time_dim
