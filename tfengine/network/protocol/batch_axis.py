"""Fold an axis into the batch axis, and unfold it again: a beam's hypotheses, or an axis that a layer merges.

A layer always calls its batch axis `batch_dim`. What the rows stand for is the `BatchLayout` of its `LengthScope`.
"""

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.lengths import LengthScope, MergedScope
from tfengine.network.protocol.logits import move_with_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.batch_layout import MergedBatch
from tfengine.tensor.tensor import Raw


def fold_axis(x: Tensor, dim: Dim, *, dim_leads: bool) -> Raw:
    """Return the value of `x` with `dim` and the batch axis as one axis, which takes the place of the batch axis."""
    rest = x.without([dim]).dims
    axis = rest.index(batch_dim)
    order = [*rest[:axis], *_pair(dim, dim_leads), *rest[axis + 1 :]]
    raw = arrange(x.raw_tensor, x.dims, order)
    shape = shape_of(raw)
    merged = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
    known = [other.size for other in rest]
    return move_with_logits(raw, lambda value: tf.ensure_shape(tf.reshape(value, merged), known), order, rest)


def unfold_axis(x: Tensor, dim: Dim, size: Raw, batch_size: Raw, *, dim_leads: bool) -> Tensor:
    """Undo `fold_axis`: split the batch axis of `x` into one of `batch_size`, and `dim` of the padded `size`."""
    axis, shape = x.axis(batch_dim), shape_of(x.raw_tensor)
    dims = [*x.dims[:axis], *_pair(dim, dim_leads), *x.dims[axis + 1 :]]
    sizes = [size, batch_size] if dim_leads else [batch_size, size]
    unfolded = [*shape[:axis], *sizes, *shape[axis + 1 :]]
    raw = move_with_logits(x.raw_tensor, lambda value: tf.reshape(value, unfolded), x.dims, dims)
    return x.with_dims(dims).with_value(raw, {})


def _pair(dim: Dim, dim_leads: bool) -> list[Dim]:
    return [dim, batch_dim] if dim_leads else [batch_dim, dim]


def _take_rows(x: Tensor, rows: Raw) -> Raw:
    return move_with_logits(x.raw_tensor, lambda value: tf.gather(value, rows, axis=x.axis(batch_dim)), x.dims, x.dims)


def repeat_rows(x: Tensor, scope: LengthScope) -> Tensor:
    """Return `x` on the batch of `scope`, into which more axes are merged. Each row gets the row that it stems from."""
    if batch_dim in x.dims:
        for layout in scope.batch.lineage()[len(x.batch.lineage()) :]:
            x = x.with_value(_take_rows(x, _merged_scope(scope.on_batch(layout)).rows))
    return scope.bind(x.on_batch(scope.batch), x.raw_tensor)


def merge_into_batch(x: Tensor, dim: Dim, layout: MergedBatch, ctx: EmitContext) -> Tensor:
    """Return `x`, which is on the parent of `layout`, on that batch. Its axis `dim` stands for the merged one."""
    scope = _merged_scope(ctx.build.scope.on_batch(layout))
    merged = x.without([dim]).on_batch(layout).with_value(fold_axis(x, dim, dim_leads=layout.dim_leads))
    return scope.bind(merged, _take_rows(merged, scope.places) if layout.packed else merged.raw_tensor)


def split_from_batch(x: Tensor, dim: Dim, layout: MergedBatch, ctx: EmitContext) -> Tensor:
    """Undo `merge_into_batch`, and call the axis `dim`. Positions that had no row hold zeros.

    An axis whose lengths differ between the rows of one sequence gets the longest of them, and is filled with zeros.
    """
    scope = _merged_scope(ctx.build.scope.on_batch(layout))
    parent = scope.on_batch(layout.parent)
    size, batch_size = parent.size(layout.dim), parent.size(batch_dim)
    for own in x.dynamic_dims:
        if not parent.knows(own):
            valid = arrange(tf.sequence_mask(scope.lengths(own), scope.size(own)), [batch_dim, own], x.dims)
            x = x.with_value(tf.where(valid, x.raw_tensor, tf.zeros([], x.dtype)))
            longest = tf.math.unsorted_segment_max(scope.lengths(own), scope.rows, batch_size)
            parent.define(own, tf.maximum(longest, 0), scope.size(own))
    if layout.packed:
        front = [[1, 0] if other == batch_dim else [0, 0] for other in x.dims]
        with_zeros = move_with_logits(x.raw_tensor, lambda value: tf.pad(value, front), x.dims, x.dims)
        x = x.with_value(_take_rows(x.with_value(with_zeros), scope.row_numbers()))
    return unfold_axis(x, dim, size, batch_size, dim_leads=layout.dim_leads).on_batch(layout.parent)


def merged_rows(layout: MergedBatch, ctx: EmitContext) -> tuple[Raw, Raw]:
    """Return, for each row of `layout`, its row in the parent batch and its position along the merged axis."""
    scope = _merged_scope(ctx.build.scope.on_batch(layout))
    return scope.rows, scope.positions


def _merged_scope(scope: LengthScope) -> MergedScope:
    """Return the scope that made the rows of `scope`, which may be a view of it, such as a loop's step."""
    while not isinstance(scope, MergedScope):
        assert scope.parent
        scope = scope.parent
    return scope
