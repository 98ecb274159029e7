"""Layers that cut a sequence into chunks, and put overlapping chunks or windows together again."""

from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import dynamic_out_dim, gather, with_extra_frame
from tfengine.network.protocol.batch_axis import merge_into_batch, merged_rows, split_from_batch
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, broadcast, fill_padding, zero_padding
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.batch_layout import MergedBatch
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _Chunks(MergedBatch):
    """A batch whose rows are chunks of the axis `time`. `dim` counts a sequence's chunks."""

    time: Dim
    chunk_time: Dim
    step: int


def _overlap_add(x: Tensor, starts: Dim, window: Dim, step: int, first: int, size: Raw) -> Raw:
    """Sum windows that begin every `step` frames. Returns `size` frames from `first` on, as [frames, other axes]."""
    raw = arrange(x.raw_tensor, x.dims, [starts, window, *x.without([starts, window]).dims])
    frames = tf.range(tf.shape(raw)[0])[:, None] * step + tf.range(tf.shape(raw)[1]) - first
    return tf.math.unsorted_segment_sum(raw, tf.where(frames < size, frames, -1), size)


@final
@dataclass(frozen=True, kw_only=True)
class TimeChunkingLayer(Layer[_Chunks]):
    """Cuts each sequence into chunks of `chunk_size` frames, one every `chunk_step` frames, as rows of the batch.

    A sequence's last chunk is the first that reaches its end, and may be shorter. The output is [chunk, N, ...].
    """

    layer_class = "time_chunking"

    chunk_size: int
    chunk_step: int
    axis: Axes = "T"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_Chunks]:
        check_range(self, "chunk_size", "chunk_step", least=1)
        time = resolve_axis(x, self.axis)
        if batch_dim not in x.dims or time == batch_dim or (ctx.in_loop and ctx.searching):
            raise UserError("needs a batch axis and another axis to cut, and is not supported inside a search.")
        count = (time - self.chunk_size).ceildiv_right(self.chunk_step) + 1
        chunk = dynamic_out_dim(ctx) or ctx.new_dim("chunk", None)
        packed = ctx.batch_invariant and count.is_dynamic()
        chunks = _Chunks(ctx.batch, count, packed=packed, time=time, chunk_time=chunk, step=self.chunk_step)
        output = x.with_dims([chunk, batch_dim, *x.without([time, batch_dim]).dims], time_dim=chunk)
        return Plan(
            output=output, axes=(time,), details=chunks, batch=chunks, has_own_lengths=True, needs_whole_sequences=True
        )

    def emit(self, plan: Plan[_Chunks], x: Tensor, ctx: EmitContext) -> Raw:
        chunks, inner = plan.details, ctx.on_batch(plan.details)
        time, count, chunk = chunks.time, chunks.dim, chunks.chunk_time
        rest = inner.lengths(time) - merged_rows(chunks, ctx)[1] * self.chunk_step
        inner.define_lengths(chunk, tf.maximum(tf.minimum(rest, self.chunk_size), 0), tf.constant(self.chunk_size))
        frames = tf.range(ctx.size(count))[:, None] * self.chunk_step + tf.range(self.chunk_size)
        padded = with_extra_frame(x, time)
        frames = tf.minimum(frames, tf.shape(padded.raw_tensor)[x.axis(time)] - 1)
        dims = [chunk, batch_dim, count, *plan.output.dims[2:]]
        cut = x.with_dims(dims).with_value(
            gather(padded, time, Tensor("frames", [count, chunk], raw_tensor=frames), dims)
        )
        return zero_padding(merge_into_batch(cut, count, chunks, ctx), [chunk])


@final
@dataclass(frozen=True, kw_only=True)
class TimeUnchunkingLayer(Layer[_Chunks]):
    """Puts the chunks of the layer `chunking_layer` together again, as [T, B, ...]. Overlapping frames are averaged."""

    layer_class = "time_unchunking"
    reference_options = ("chunking_layer",)

    chunking_layer: str

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_Chunks]:
        chunks = ctx.refs["chunking_layer"].batch
        if not isinstance(chunks, _Chunks):
            raise OptionError("chunking_layer", 'has to name a "time_chunking" layer.')
        if x.batch != chunks or chunks.chunk_time not in x.dims or not x.dtype.startswith("float"):
            raise OptionError("from", f'needs floats with the batch and time axes of "{self.chunking_layer}".')
        rest = x.without([chunks.chunk_time, batch_dim]).dims
        output = x.with_dims([chunks.time, batch_dim, *rest], time_dim=chunks.time)
        return Plan(output=output, details=chunks, batch=chunks.parent, has_own_lengths=True)

    def emit(self, plan: Plan[_Chunks], x: Tensor, ctx: EmitContext) -> Raw:
        chunks = plan.details
        chunk, size = chunks.chunk_time, ctx.on_batch(chunks.parent).size(chunks.time)

        def summed(values: Tensor) -> Raw:
            order = [chunk, batch_dim, *values.without([chunk, batch_dim]).dims]
            raw = arrange(fill_padding(values, 0, [chunk]), values.dims, order)
            split = split_from_batch(values.with_dims(order).with_value(raw), chunks.dim, chunks, ctx)
            return _overlap_add(split, chunks.dim, chunk, chunks.step, 0, size)

        ones = ctx.bind(
            Tensor("ones", [chunk, batch_dim], x.dtype), tf.ones([ctx.size(chunk), ctx.size(batch_dim)], x.dtype)
        )
        return summed(x) / tf.maximum(arrange(summed(ones), plan.output.dims[:2], plan.output.dims), 1)


@final
@dataclass(frozen=True, kw_only=True)
class FoldLayer(Layer):
    """Undoes a `window` layer: puts each window back in its place, and takes the sum or mean where they overlap.

    `in_spatial_dim` counts the windows, and `window_dim` is the axis within one. The other options are the `window`
    layer's. `out_spatial_dim` names the result; if it has lengths already, the result is cut or padded to them.
    """

    layer_class = "fold"

    mode: Literal["sum", "mean"]
    in_spatial_dim: Axes
    window_dim: Axes
    out_spatial_dim: Dim | None = None
    padding: Literal["same", "valid"] = "same"
    window_left: int | None = None
    window_right: int | None = None
    stride: int = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "stride", least=1)
        check_range(self, "window_left", "window_right", least=0)
        starts, window = resolve_axis(x, self.in_spatial_dim), resolve_axis(x, self.window_dim)
        if window.size is None or starts == window:
            raise OptionError("window_dim", "needs a static axis of its own.")
        if self.padding == "same" and self.window_right not in (None, window.size - 1 - self._left(window.size)):
            raise OptionError("window_right", f'must be {window.size} - 1 - "window_left".')
        covered = starts * self.stride
        if self.padding == "valid":
            covered += window.size - self.stride
        new = self.out_spatial_dim or covered
        output = x.with_dims([new, *x.without([starts, window]).dims], time_dim=new)
        return Plan(output=output, axes=(starts, window, covered), needs_whole_sequences=True)

    def _left(self, size: int) -> int:
        if self.window_left is not None:
            return self.window_left
        return (size - 1) // 2 if self.window_right is None else size - 1 - self.window_right

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (starts, window, covered), new = plan.axes, plan.output.dims[0]
        if not ctx.has_lengths(new):
            ctx.define_lengths(new, ctx.lengths(covered), ctx.size(covered))
        first = self._left(window.size or 0) if self.padding == "same" else 0

        def summed(values: Tensor) -> Raw:
            masked = values.with_value(zero_padding(values, [starts]))
            return _overlap_add(masked, starts, window, self.stride, first, ctx.size(new))

        if self.mode == "sum":
            return summed(x)
        spec = x.with_dims(dim for dim in x.dims if dim in (starts, window, batch_dim))
        ones = broadcast(Tensor("one", [], x.dtype, raw_tensor=tf.ones([], x.dtype)), spec, ctx)
        counts = arrange(summed(ones), [new, *spec.without([starts, window]).dims], plan.output.dims)
        return summed(x) / tf.maximum(counts, 1)
