"""Layers that merge an axis into the batch axis, or split one off. The layers between them see an ordinary batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import give_lengths, only_source
from tfengine.network.protocol.batch_axis import merge_into_batch, split_from_batch, unfold_axis
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, fit_axis, zero_padding
from tfengine.network.protocol.search import PicksHypothesis
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.batch_layout import BatchLayout, MergedBatch
from tfengine.tensor.tensor import AUTO, Raw


class BatchStep(NamedTuple):
    """One axis that is merged into the batch axis or split off it: the merged layout, and the axis's name outside."""

    layout: MergedBatch
    dim: Dim


def plan_merge(x: Tensor, dims: Sequence[Dim], ctx: InferContext, *, packed: bool) -> Plan[list[BatchStep]]:
    """Plan to merge `dims`, which include the batch axis, into the batch axis. The first of them varies slowest."""
    if batch_dim not in x.dims:
        raise UserError("the input has no batch axis.")
    position, steps, layout = dims.index(batch_dim), [], ctx.batch
    for dim in [*dims[position + 1 :], *reversed(dims[:position])]:
        layout = MergedBatch(layout, dim, dims.index(dim) < position, packed and dim.is_dynamic())
        steps.append(BatchStep(layout, dim))
    anchor = x.feature_dim if x.feature_dim in dims else min(dims, key=x.axis)
    order = [batch_dim if dim == anchor else dim for dim in x.dims if dim == anchor or dim not in dims]
    output = x.with_dims(order, feature_dim=None if x.feature_dim in dims else AUTO)
    return Plan(output=output, axes=tuple(dims), details=steps, batch=layout, rearranges=True)


def emit_merge(plan: Plan[list[BatchStep]], x: Tensor, ctx: EmitContext) -> Raw:
    """Compute what `plan_merge` has planned."""
    for layout, dim in plan.details:
        x = merge_into_batch(x, dim, layout, ctx)
    return arrange(x.raw_tensor, x.dims, plan.output.dims)


def plan_split(x: Tensor, parts: Sequence[int | Dim], ctx: InferContext) -> Plan[list[BatchStep]]:
    """Plan to split the batch axis into `parts`: axes that were merged into it, axes of size 1, or a search's beam.

    One of the parts is the batch axis that remains: `batch_dim` or -1.
    """
    if batch_dim in parts:
        rest = parts.index(batch_dim)
    elif -1 in parts:
        rest = parts.index(-1)
    else:
        raise OptionError("dims", "needs -1 or the batch Dim for the batch axis that remains.")
    dims = dict[int, Dim]({rest: batch_dim})
    layout, steps, beam = ctx.batch, [], None
    before, after = list(range(rest)), list(range(len(parts) - 1, rest, -1))  # both from the outside inwards
    while before or after:
        side = before if isinstance(layout, MergedBatch) and layout.dim_leads else after
        if side and isinstance(layout, MergedBatch) and _size_of(parts[side[0]]) == layout.dim.size:
            index = side.pop(0)
            part = parts[index]
            dims[index] = part if isinstance(part, Dim) else layout.dim
            steps.append(BatchStep(layout, dims[index]))
            layout = layout.parent
            continue
        units = [side for side in (before, after) if side and _size_of(parts[side[0]]) == 1]
        is_beam = len(after) == 1 and not steps and ctx.beam_size and _size_of(parts[after[0]]) == ctx.beam_size
        if not units and not is_beam:
            raise OptionError(
                "dims",
                f"cannot split {layout} into {list(parts)}. "
                "The batch axis splits only into axes that were merged into it, or into a search's beam.",
            )
        index = (units[0] if units else after).pop(0)
        part = parts[index]
        dims[index] = part if isinstance(part, Dim) else ctx.new_dim(f"part{index}", part)
        if not units:
            beam = dims[index]
    if beam and x.dynamic_dims:
        raise OptionError("dims", 'cannot split off a beam of sequences. Use a "split_batch_beam" layer.')
    position, new = x.axis(batch_dim), [dims[index] for index in range(len(parts))]
    time = next((dim for dim in new if dim.is_dynamic()), AUTO) if x.time_dim is None else AUTO
    output = x.with_dims([*x.dims[:position], *new, *x.dims[position + 1 :]], time_dim=time)
    axes = (beam,) if beam else ()
    return Plan(output=output, axes=axes, details=steps, batch=layout, unfolds_beam=bool(beam), rearranges=True)


def _size_of(part: int | Dim) -> int | None:
    if isinstance(part, Dim):
        return part.size
    return None if part == -1 else part


def emit_split(plan: Plan[list[BatchStep]], x: Tensor, ctx: EmitContext) -> Raw:
    """Compute what `plan_split` has planned."""
    if plan.unfolds_beam:
        x = _unfold_hypotheses(x, plan.axes[0], ctx)
    for layout, dim in plan.details:
        x = split_from_batch(x, dim, layout, ctx)
        if dim != layout.dim and dim.is_dynamic():
            outer = ctx.on_batch(layout.parent)
            give_lengths(dim, outer.lengths(layout.dim), outer)
            x = x.with_value(fit_axis(x.raw_tensor, x.axis(dim), outer.size(dim)))
    return arrange(x.raw_tensor, x.dims, plan.output.dims)


def _unfold_hypotheses(x: Tensor, beam: Dim, ctx: EmitContext) -> Tensor:
    if ctx.beam is None or ctx.loop_step is not None:
        raise UserError("needs the hypotheses of a search that has ended.")
    return unfold_axis(x, beam, beam.size, ctx.size(batch_dim), dim_leads=True)


def last_merge(batch: BatchLayout) -> MergedBatch:
    """Return `batch`, after checking that an axis has been merged into it."""
    if not isinstance(batch, MergedBatch):
        raise OptionError("from", 'has a plain batch axis. It has to come from "merge_dims" or "flatten_batch".')
    return batch


@final
@dataclass(frozen=True, kw_only=True)
class FlattenBatchLayer(Layer[list[BatchStep]]):
    """Makes each frame along `axis` a row of the batch, and drops the padding: [B, T, F] becomes [N, F].

    The rows are ordered sequence by sequence or, without `batch_major`, frame by frame. A loss on such rows
    flattens its target too.
    """

    layer_class = "flatten_batch"
    takes_extra_axes = True

    axis: Axes = "T"
    batch_major: bool = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[BatchStep]]:
        dim = resolve_axis(x, self.axis)
        if dim == batch_dim:
            raise OptionError("axis", "selects the batch axis. Select the axis to merge into it.")
        order = [batch_dim, dim] if self.batch_major else [dim, batch_dim]
        return plan_merge(x.with_dims([*order, *x.without(order).dims]), order, ctx, packed=True)

    def emit(self, plan: Plan[list[BatchStep]], x: Tensor, ctx: EmitContext) -> Raw:
        return emit_merge(plan, x, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class UnflattenBatchLayer(Layer[list[BatchStep]]):
    """Splits off the axis that was last merged into the batch axis: [N, F] becomes [B, T, F]."""

    layer_class = "unflatten_batch"
    takes_extra_axes = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[BatchStep]]:
        layout = last_merge(ctx.batch)
        parts = [layout.dim, batch_dim] if layout.dim_leads else [batch_dim, layout.dim]
        return plan_split(with_batch_axis(x, 0), parts, ctx)

    def emit(self, plan: Plan[list[BatchStep]], x: Tensor, ctx: EmitContext) -> Raw:
        return emit_split(plan, x, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class SplitBatchTimeLayer(Layer[list[BatchStep]]):
    """Splits a merged batch axis into the batch and time axes of the layer `base`: [N, F] becomes [B, T, F]."""

    layer_class = "split_batch_time"
    takes_extra_axes = True
    reference_options = ("base",)

    base: str

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[BatchStep]]:
        layout, base = last_merge(ctx.batch), ctx.refs["base"]
        time = resolve_axis(base, "T")
        if time.size != layout.dim.size:
            raise OptionError("base", f"has the time axis {time}, but {layout.dim} was merged into the batch axis.")
        output = x.with_dims([batch_dim, time, *x.without([batch_dim]).dims], time_dim=time)
        return Plan(output=output, details=[BatchStep(layout, time)], batch=layout.parent, rearranges=True)

    def emit(self, plan: Plan[list[BatchStep]], x: Tensor, ctx: EmitContext) -> Raw:
        return emit_split(plan, x, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class SplitBatchBeamLayer(PicksHypothesis, MultiSourceLayer[dict[Dim, Dim]]):
    """Gives all hypotheses of a finished search, on an axis of their own: [B, beam, ...]. `beam_dim` names it.

    A sequence's hypotheses all get the length of its longest one. The shorter ones are filled with zeros.
    """

    layer_class = "split_batch_beam"

    beam_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[dict[Dim, Dim]]:
        x = only_source(sources)
        if not ctx.beam_size or ctx.in_loop or batch_dim not in x.dims:
            raise OptionError("from", 'needs the hypotheses of a search, such as "extra.search:output".')
        beam = self.beam_dim or ctx.new_dim("beam", ctx.beam_size)
        if beam.size != ctx.beam_size:
            raise OptionError("beam_dim", f"{beam} does not have the size of the beam, {ctx.beam_size}.")
        longest = {dim: ctx.new_dim(f"time{x.axis(dim)}", None) for dim in x.dynamic_dims}
        x = x.replacing(longest)
        output = x.with_dims([batch_dim, beam, *x.without([batch_dim]).dims], feature_dim=x.feature_dim)
        return Plan(output=output, axes=(beam,), details=longest, has_own_lengths=bool(longest))

    def emit(self, plan: Plan[dict[Dim, Dim]], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (x,), (beam,) = sources, plan.axes
        for old, new in plan.details.items():
            longest = tf.reduce_max(tf.reshape(x.lengths[old], [beam.size, -1]), 0)
            ctx.define_lengths(new, longest, tf.shape(x.raw_tensor)[x.axis(old)])
        x = _unfold_hypotheses(x.replacing(plan.details).with_value(zero_padding(x)), beam, ctx)
        return arrange(x.raw_tensor, x.dims, plan.output.dims)
