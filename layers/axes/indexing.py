"""Layers that gather or scatter elements at computed positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, arrange, broadcast, fill_padding
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.tensor import AUTO, Raw


def only_source(sources: Sequence[Tensor]) -> Tensor:
    """Return the one source of a layer. Any other number of sources is an error."""
    if len(sources) != 1:
        raise OptionError("from", 'needs one source. Join several with a "copy" layer.')
    return sources[0]


def integer_option(option: str, given: int | str, refs: Mapping[str, Tensor]) -> Tensor:
    """Return an option's value as an integer tensor: the output of the layer that it names, or a scalar."""
    x = refs[option] if isinstance(given, str) else Tensor(option, [], "int32")
    if "int" not in x.dtype:
        raise OptionError(option, f'needs whole numbers, found {x}. Convert it with a "cast" layer.')
    if x.raw_tensor is not None:
        return x.with_type("int32").with_value(tf.cast(x.raw_tensor, tf.int32))
    return x if isinstance(given, str) else x.with_value(given)


def dynamic_out_dim(ctx: InferContext) -> Dim | None:
    """Return the option "out_dim" if it is dynamic, for a layer that makes an axis with lengths of its own."""
    return ctx.requested_dim if ctx.requested_dim and ctx.requested_dim.is_dynamic() else None


def require(holds: Raw, problem: str, ctx: EmitContext) -> list[Any]:
    """Fail the step unless `holds` [B] is true for all sequences. Returns the ops that the result has to depend on."""
    if ctx.loop_step is None:
        ctx.report(~holds, problem, fatal=True)
        return []
    if ctx.running and ctx.running.dims == (batch_dim,):
        holds |= ~ctx.running.raw_tensor
    return [tf.debugging.Assert(tf.reduce_all(holds), [problem])]  # a while loop cannot name the sequence


def give_lengths(dim: Dim, lengths: Raw, ctx: EmitContext) -> None:
    """Define the `lengths` [B] of `dim`. If it has some already, such as from extern_data, they have to be equal."""
    if not ctx.has_lengths(dim):
        ctx.define_lengths(dim, lengths)
        return
    problem = f'the output does not have the length of the axis "{dim.name}"'
    checks = require(tf.equal(ctx.lengths(dim), lengths), problem, ctx)
    if checks and dim.is_dynamic():
        with tf.control_dependencies(checks):
            ctx.define_lengths(dim, tf.identity(ctx.lengths(dim)), tf.identity(ctx.size(dim)))


def describe_gather(x: Tensor, axis: Dim, positions: Tensor) -> Tensor:
    """Describe the result of gathering `x` at `positions` along `axis`.

    The axes that both share come first. The other axes of `positions` take the place of `axis`.
    """
    shared = [dim for dim in x.dims if dim in positions.dims and dim != axis]
    rest, own = x.without([axis, *shared]).dims, positions.without(shared)
    before = max(x.axis(axis) - len(shared), 0)
    time = own.time_dim if own.time_dim and x.time_dim in (axis, None) else AUTO
    feature = own.feature_dim if own.feature_dim and x.feature_dim == axis else AUTO
    return x.with_dims([*shared, *rest[:before], *own.dims, *rest[before:]], time_dim=time, feature_dim=feature)


def gather(x: Tensor, axis: Dim, positions: Tensor, order: Sequence[Dim]) -> Raw:
    """Gather `x` at `positions` along `axis`, and return the result with its axes in `order`."""
    shared = [dim for dim in x.dims if dim in positions.dims and dim != axis]
    rest, own = x.without([axis, *shared]).dims, positions.without(shared).dims
    values, indices = arrange(x.raw_tensor, x.dims, [*shared, axis, *rest]), positions.raw_tensor
    picked = tf.gather(values, arrange(indices, positions.dims, [*shared, *own]), None, len(shared), len(shared))
    return arrange(picked, [*shared, *own, *rest], order)


def broadcast_lengths(axis: Dim, like: Tensor, ctx: EmitContext) -> Raw:
    """Return the lengths of `axis`, shaped to broadcast against `like`, or its size if they are all equal."""
    is_ragged = axis.is_dynamic() and batch_dim in like.dims
    return arrange(ctx.lengths(axis), [batch_dim], like.dims) if is_ragged else ctx.size(axis)


def with_extra_frame(x: Tensor, axis: Dim) -> Tensor:
    """Append one frame of padding to a dynamic `axis`, so that position 0 exists even if all sequences are empty."""
    return x.with_value(pad_right(x, axis, 1 if axis.is_dynamic() else 0))


def pad_right(x: Tensor, axis: Dim, frames: Raw) -> Raw:
    """Return the value of `x` with `frames` zeros appended along `axis`."""
    return tf.pad(x.raw_tensor, [[0, frames if dim == axis else 0] for dim in x.dims])


def gather_or_zeros(x: Tensor, axis: Dim, positions: Tensor, order: Sequence[Dim], ctx: EmitContext) -> Raw:
    """Gather as `gather` does. With `batch_invariant`, a position past the end of its sequence gives zeros."""
    if not (ctx.batch_invariant and axis.is_dynamic() and batch_dim in x.dims):
        return gather(with_extra_frame(x, axis), axis, positions, order)
    positions = with_batch_if_dynamic(positions, axis, ctx)
    inside = positions.raw_tensor < broadcast_lengths(axis, positions, ctx)
    raw = gather(
        with_extra_frame(x, axis), axis, positions.with_value(tf.where(inside, positions.raw_tensor, 0)), order
    )
    return tf.where(arrange(inside, positions.dims, order), raw, tf.zeros([], raw.dtype))


def within_bounds(x: Tensor, axis: Dim, bounds: Mapping[str, int | str | None], ctx: EmitContext) -> Raw | None:
    """Return a mask, which broadcasts to `x`, of the frames that the options in `bounds` allow. None if none is set.

    They are "start", "window_start" and "window_size", each a number or a layer.
    """
    start, window_start, window_size = (
        tf.cast(align(ctx.refs[name], x), tf.int32) if isinstance(bounds[name], str) else bounds[name]
        for name in ("start", "window_start", "window_size")
    )
    if start is None and window_start is None:
        return None
    positions = arrange(tf.range(tf.shape(x.raw_tensor)[x.axis(axis)]), [axis], x.dims)
    inside = positions >= (0 if start is None else start)
    if window_start is not None:
        inside &= (positions >= window_start) & (positions - window_start < window_size)
    return inside


def with_batch_if_dynamic(positions: Tensor, axis: Dim, ctx: EmitContext) -> Tensor:
    """Give `positions` a batch axis if `axis` is dynamic, so that they can be compared with its lengths."""
    if not axis.is_dynamic() or batch_dim in positions.dims:
        return positions
    return broadcast(positions, positions.with_dims([batch_dim, *positions.dims]), ctx)


@final
@dataclass(frozen=True, kw_only=True)
class GatherLayer(MultiSourceLayer):
    """Gathers the elements at `position`, a number or a layer, along `axis`.

    Axes that the source and the position share act as batch axes. `clip_to_valid` clips the positions to each
    sequence's length. Without it, a position past the end of a sequence gives zeros.
    """

    layer_class = "gather"
    takes_extra_axes = True
    reference_options = ("position",)

    position: int | str
    axis: Axes
    clip_to_valid: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        x = only_source(sources)
        axis = resolve_axis(x, self.axis)
        positions = integer_option("position", self.position, ctx.refs)
        output = describe_gather(x, axis, positions)
        if axis != batch_dim or batch_dim not in positions.dims:
            return Plan(output=output, axes=(axis,))
        if x.dynamic_dims:
            raise OptionError("axis", 'selects the batch axis of sequences. Use a "flatten_batch" layer first.')
        return Plan(output=output, axes=(axis,), batch=positions.batch, takes_any_batches=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (axis,), positions = plan.axes, integer_option("position", self.position, ctx.refs)
        if self.clip_to_valid:
            positions = with_batch_if_dynamic(positions, axis, ctx) if batch_dim in sources[0].dims else positions
            last = broadcast_lengths(axis, positions, ctx) - 1
            positions = positions.with_value(tf.maximum(tf.minimum(positions.raw_tensor, last), 0))
        elif batch_dim in positions.dims:
            positions = positions.with_value(fill_padding(positions, 0))
        return gather_or_zeros(sources[0], axis, positions, plan.output.dims, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class GatherNdLayer(MultiSourceLayer):
    """Gathers the elements at the indices in the layer `position`, along the first axis after the batch axis."""

    layer_class = "gather_nd"
    takes_extra_axes = True
    reference_options = ("position",)

    position: str

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        x, positions = with_batch_axis(only_source(sources), 0), integer_option("position", self.position, ctx.refs)
        if len(x.dims) < 2 or x.dims[0] != batch_dim:
            raise OptionError("from", "needs a batch axis, and another one to pick from.")
        return Plan(output=describe_gather(x, x.dims[1], with_batch_axis(positions, 0)), axes=x.dims[1:2])

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (axis,), positions = plan.axes, integer_option("position", self.position, ctx.refs)
        if batch_dim in positions.dims:
            positions = positions.with_value(fill_padding(positions, 0))
        return gather_or_zeros(sources[0], axis, positions, plan.output.dims, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class SliceNdLayer(MultiSourceLayer):
    """Cuts `size` frames out of `axis`, beginning at `start`, with zeros outside the sequence.

    Both may be a number or a layer. With a `size` of None it takes the rest, and at least `min_size` frames.
    A `start` of floats is rounded towards zero.
    """

    layer_class = "slice_nd"
    takes_extra_axes = True
    reference_options = ("start", "size")

    size: int | str | Dim | None
    start: int | str | None = None
    min_size: int | None = None
    axis: Axes = "T"
    out_spatial_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        check_range(self, "size", "min_size", least=0)
        x, start = only_source(sources), self._start(ctx)
        axis, is_given = resolve_axis(x, self.axis), isinstance(self.size, int | Dim)
        sizes = integer_option("size", self.size, ctx.refs) if isinstance(self.size, str) else start
        if not is_given and set(sizes.dims) - {batch_dim}:
            raise OptionError("size", 'can differ only between sequences. Give a number, or use "flatten_batch" first.')
        window = ctx.new_dim("slice", max(self.size, self.min_size or 0) if isinstance(self.size, int) else None)
        window = window.with_alias(f"sliced-time:{ctx.name}")
        if isinstance(self.size, Dim):
            window = self.size
        elif self.out_spatial_dim:
            window = self.out_spatial_dim
        positions = start.with_dims([*start.dims, window], time_dim=start.time_dim or window, feature_dim=None)
        output = describe_gather(x, axis, positions)
        return Plan(output=output, axes=(axis, window), has_own_lengths=not is_given, needs_whole_sequences=True)

    def _start(self, ctx: LayerContext) -> Tensor:
        start = ctx.refs.get("start")
        if start is None or not start.dtype.startswith("float"):
            return integer_option("start", self.start or 0, ctx.refs)
        raw = None if start.raw_tensor is None else tf.cast(start.raw_tensor, tf.int32)
        return start.with_type("int32").with_value(raw)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        axis, window = plan.axes
        start = with_batch_if_dynamic(self._start(ctx), axis, ctx)
        if plan.has_own_lengths:
            rest = ctx.lengths(axis) - start.raw_tensor
            lengths = integer_option("size", self.size, ctx.refs).raw_tensor if isinstance(self.size, str) else rest
            ctx.define_lengths(window, tf.maximum(lengths, self.min_size or 0))
        positions = start.with_dims([*start.dims, window])
        indices = tf.expand_dims(start.raw_tensor, -1) + tf.range(ctx.size(window))
        inside = (indices >= 0) & (indices < broadcast_lengths(axis, positions, ctx))
        positions = positions.with_value(tf.where(inside, indices, 0))
        raw = gather(with_extra_frame(sources[0], axis), axis, positions, plan.output.dims)
        return tf.where(arrange(inside, positions.dims, plan.output.dims), raw, tf.zeros([], raw.dtype))


@final
@dataclass(frozen=True, kw_only=True)
class ScatterNdLayer(Layer):
    """Scatters each frame along `position_axis` to its index in the layer `position`, and sums those that collide.

    The new axis is `out_spatial_dim`, or the time of the layer `output_dim_via_time_from`. A position outside it is
    an error, unless `filter_invalid_indices` drops the frame.
    """

    layer_class = "scatter_nd"
    reference_options = ("position", "output_dim_via_time_from")

    position: str
    position_axis: Axes
    output_dim_via_time_from: str | None = None
    out_spatial_dim: Dim | None = None
    filter_invalid_indices: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        positions, like = integer_option("position", self.position, ctx.refs), ctx.refs.get("output_dim_via_time_from")
        new = self.out_spatial_dim
        if new is None and like:
            new = like.time_dim
        if new is None:
            raise OptionError(
                "out_spatial_dim", 'missing. Give it, or a layer with time in "output_dim_via_time_from".'
            )
        old = resolve_axis(positions, self.position_axis)
        if new != old and new in positions.dims:  # as for relative positions, which give a square matrix
            new = new.copy(match_priority=1)
        own = x.without(positions.dims).dims
        if set(own) & set(x.dynamic_dims):
            raise OptionError("position", f"lacks the dynamic axes of the input, {x}.")
        output = x.with_dims([*positions.dims, *own]).replacing({old: new})
        return Plan(output=output, axes=(old, new))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (old, new), positions = plan.axes, integer_option("position", self.position, ctx.refs)
        others, size = positions.without([old]).dims, ctx.size(new)
        order = [*others, old, *x.without(positions.dims).dims]
        values = broadcast(x, x.with_dims(order), ctx).raw_tensor
        indices = arrange(positions.raw_tensor, positions.dims, [*others, old])
        spec, outer = ctx.bind(positions.with_dims([*others, old]).with_type("bool"), indices), shape_of(indices)[:-1]
        inside = (indices >= 0) & (indices < (broadcast_lengths(new, spec, ctx) if ctx.batch_invariant else size))
        if not self.filter_invalid_indices:
            are_inside = tf.reduce_all(fill_padding(spec.with_value(inside), True))
            check = tf.debugging.Assert(are_inside, ["a position lies outside the output"])
            with tf.control_dependencies([check]):
                indices = tf.identity(indices)
        if ctx.batch_invariant and batch_dim in others:
            inside = fill_padding(spec.with_value(inside), False)
        rows = tf.reshape(tf.range(tf.reduce_prod(outer)), [*outer, 1])
        sums = tf.math.unsorted_segment_sum(values, tf.where(inside, rows * size + indices, -1), tf.size(rows) * size)
        rest = order[len(others) + 1 :]
        return arrange(tf.reshape(sums, [*outer, size, *map(ctx.size, rest)]), [*others, new, *rest], plan.output.dims)
