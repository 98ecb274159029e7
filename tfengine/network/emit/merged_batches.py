"""Emit nodes and losses on a batch that has other axes merged into it.

They get `Values` in which that batch is the only one, so neither layers nor loops know about it.
"""

from collections.abc import Callable
from dataclasses import replace

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import fold_beam
from tfengine.network.emit.values import Values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.shapes.batch_layouts import input_batch, target_axes_to_merge
from tfengine.network.protocol.batch_axis import merge_into_batch, repeat_rows
from tfengine.network.protocol.contexts import Beam, EmitContext
from tfengine.network.protocol.layout import fit_axis
from tfengine.network.protocol.lengths import LengthScope
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.batch_layout import BatchLayout, MergedBatch


def emit_on_its_batch(item: str | LoopBody, values: Values, emit: Callable[[str | LoopBody, Values], None]) -> None:
    """Call `emit` for a node or a loop, with the rows of all its inputs repeated to fit the batch that it runs on."""
    plan = values.plan
    node = plan.nodes[item.loop if isinstance(item, LoopBody) else item]
    batch = input_batch(node.parsed, plan.outputs)
    if batch == values.build.scope.batch:
        emit(item, values)
        return
    paths = list(item.paths()) if isinstance(item, LoopBody) else [item]
    reads = dict.fromkeys(read for path in paths for read in plan.nodes[path].parsed.reads if read in values.outputs)
    inputs = {path: values.outputs[path] for path in reads if values.outputs[path].raw_tensor is not None}
    # A search that ended before the merge has made the rows that were merged.
    beams = [values.beam_of[path] for path in inputs if path in values.beam_of]
    earlier = next((beam for beam in beams if beam.scope.batch != batch), None)
    with errors_in_layer(node.parsed.path, node.parsed.class_name):
        if earlier:
            inputs = {path: _with_hypotheses(path, x, earlier, values) for path, x in inputs.items()}
        view = _values_on(batch, earlier, values)
        if not (isinstance(node, LayerNode) and node.plan.takes_any_batches):
            inputs = {path: repeat_rows(x, view.build.scope) for path, x in inputs.items()}
    view.outputs |= inputs
    emit(item, view)
    for path in view.outputs.keys() - values.outputs.keys():
        values.outputs[path] = view.outputs[path]
        if earlier:
            values.beam_of[path] = earlier


def _with_hypotheses(path: str, x: Tensor, beam: Beam, values: Values) -> Tensor:
    if values.beam_of.get(path) is beam:
        return x
    if path in values.beam_of or x.batch != beam.scope.batch:
        raise UserError(f'cannot repeat "{path}" for the hypotheses of a search. Put a "decide" layer in between.')
    return fold_beam(x, beam, values.build.scope.on_batch(x.batch))


def _values_on(batch: BatchLayout, earlier: Beam | None, values: Values) -> Values:
    """Return a view of `values` whose scope has the rows of `batch`. `earlier` is a beam that is among these rows."""
    scope = (earlier.scope if earlier else values.build.scope).on_batch(batch)
    view = replace(values, build=replace(values.build, scope=scope), outputs=dict(values.outputs))
    if earlier:
        view.beam_of = {}
    if values.running:
        view.running = repeat_rows(values.running.on_batch(values.build.scope.batch), scope)
    if values.beam:
        view.beam = replace(values.beam, scope=LengthScope(parent=scope, repeats=values.beam.size))
    return view


def fit_target(output: Tensor, target: Tensor, ctx: EmitContext) -> Tensor:
    """Return a loss's target with the rows of its `output`. A target whose lengths differ is reported."""
    if output.batch == target.batch:
        return target
    merges = target_axes_to_merge(output, target)
    if not merges:
        for ours, theirs in zip(output.batch.lineage(), target.batch.lineage(), strict=True):
            if isinstance(ours, MergedBatch) and isinstance(theirs, MergedBatch) and ours.parent == theirs.parent:
                _check_lengths(ours, theirs.dim, target, ctx)
        ctx = ctx.on_batch(output.batch)
        return ctx.bind(target, fit_axis(target.raw_tensor, target.axis(batch_dim), ctx.size(batch_dim)))
    for layout, dim in merges:
        if dim is None:
            target = repeat_rows(target, ctx.build.scope.on_batch(layout))
            continue
        if dim != layout.dim:
            _check_lengths(layout, dim, target, ctx)
            size = ctx.on_batch(layout.parent).size(layout.dim)
            target = target.with_value(fit_axis(target.raw_tensor, target.axis(dim), size))
        target = merge_into_batch(target, dim, layout, ctx)
    return target


def _check_lengths(layout: MergedBatch, dim: Dim, target: Tensor, ctx: EmitContext) -> None:
    ctx = ctx.on_batch(layout.parent)
    problem = f'the output and its target "{target.name}" differ in length. Fix the data, or the strides'
    ctx.report(tf.not_equal(ctx.lengths(layout.dim), ctx.lengths(dim)), problem, fatal=True)
