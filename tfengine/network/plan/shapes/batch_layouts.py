"""Follow what the batch axis holds from node to node, so that no layer has to."""

from collections.abc import Mapping

from tfengine.errors import UserError
from tfengine.network.plan.nodes import LayerNode, Node, ParsedLayer, ParsedNode, ParsedPrev, ParsedStack
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.batch_layout import PLAIN_BATCH, BatchLayout, MergedBatch, finest_batch


def input_batch(node: ParsedNode, specs: Mapping[str, Tensor]) -> BatchLayout:
    """Return the batch on which a node is computed: the finest of its inputs' and its loops'."""
    return finest_batch(specs[path].batch for path in node.needs if path in specs)


def with_batch_layout(node: Node, specs: Mapping[str, Tensor]) -> Tensor:
    """Return the node's output on its batch: that of its inputs, unless its layer changes it."""
    parsed, batch = node.parsed, input_batch(node.parsed, specs)
    if isinstance(node, LayerNode) and node.plan.batch:
        batch = node.plan.batch
    _check_loop_batch(node, batch, specs)
    if batch_dim not in node.output.dims and not node.output.dynamic_dims and not parsed.loops:
        batch = PLAIN_BATCH
    return node.output.on_batch(batch)


def _check_loop_batch(node: Node, batch: BatchLayout, specs: Mapping[str, Tensor]) -> None:
    """Check that what a loop passes from step to step, or hands out, has the rows that the loop runs on."""
    parsed = node.parsed
    loop = parsed.loop if isinstance(parsed, ParsedStack) else next(reversed(parsed.loops), None)
    if loop is None or loop not in specs:
        return
    loop_batch = specs[loop].batch
    if loop_batch not in batch.lineage():
        raise UserError(f"splits the batch axis {loop_batch} that its loop runs on. Split it after the loop.")
    if isinstance(parsed, ParsedPrev):
        batch = specs[parsed.of].batch
    has_state = isinstance(node, LayerNode) and node.plan.steps
    is_masked = isinstance(parsed, ParsedLayer) and parsed.holds_output
    if batch != loop_batch and (has_state or is_masked or isinstance(parsed, ParsedPrev | ParsedStack)):
        raise UserError(
            f"has the batch axis {batch}, but its loop runs on {loop_batch}. "
            "Split the batch axis within the step, or merge it before the loop."
        )


def target_axes_to_merge(output: Tensor, target: Tensor) -> list[tuple[MergedBatch, Dim | None]]:
    """Return the merges that bring a target onto the batch of its output, each with the target's own axis for it.

    Without an axis, the target's rows are repeated. The list is empty if the target was merged like the output.
    """
    ours, theirs = output.batch.lineage(), target.batch.lineage()
    if len(ours) == len(theirs) and all(map(_are_alike, ours, theirs)):
        return []
    if target.batch not in ours:
        raise UserError(f'has the batch axis {output.batch}, but its target "{target.name}" has {target.batch}.')
    merges: list[tuple[MergedBatch, Dim | None]] = []
    for layout in ours[len(theirs) :]:
        assert isinstance(layout, MergedBatch)
        dim = None
        if layout.dim in target.dims:
            dim = layout.dim
        elif layout.dim.is_dynamic() and len(target.dynamic_dims) > len(output.dynamic_dims):
            dim = target.dynamic_dims[0]
        merges.append((layout, dim))
        target = target.without([dim] if dim else [])
    return merges


def target_on_batch_of(output: Tensor, target: Tensor) -> Tensor:
    """Describe the target as the loss gets it."""
    merged = [dim for _, dim in target_axes_to_merge(output, target) if dim]
    return target.without(merged) if merged else target


def _are_alike(one: BatchLayout, other: BatchLayout) -> bool:
    """Return whether two layouts merge axes that may have the same lengths, such as the time of input and target."""
    if not (isinstance(one, MergedBatch) and isinstance(other, MergedBatch)):
        return one == other
    return (one.dim.size, one.dim_leads, one.packed) == (other.dim.size, other.dim_leads, other.packed)
