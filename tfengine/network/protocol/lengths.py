"""The lengths and padded sizes of axes within one graph. Dims outlive graphs, so they cannot hold these."""

from collections.abc import Iterable

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.batch_layout import PLAIN_BATCH, BatchLayout, MergedBatch
from tfengine.tensor.tensor import Raw


class LengthScope:
    """The lengths and padded sizes of the dynamic axes, for a whole graph or for a part such as a loop's step.

    A scope also knows the axes of its `parent`. With `repeats`, its batch is the parent's, tiled that many times, as
    for the hypotheses of a search. `on_batch` gives the scope of a batch that has other axes merged into it.
    """

    def __init__(self, inputs: Iterable[Tensor] = (), *, parent: "LengthScope | None" = None, repeats: int = 1) -> None:
        self.parent, self._repeats = parent, repeats
        self.batch: BatchLayout = parent.batch if parent else PLAIN_BATCH
        self._merged: dict[BatchLayout, LengthScope] = {}
        self._lengths: dict[Dim, Raw] = {}
        self._sizes: dict[Dim, Raw] = {}
        for x in inputs:
            for axis, dim in enumerate(x.dims):
                if dim.size is None and dim not in self._sizes:
                    self._sizes[dim] = tf.shape(x.raw_tensor)[axis]
            self._lengths = x.lengths | self._lengths

    def define(self, dim: Dim, lengths: Raw, size: Raw) -> None:
        """Give an axis its `lengths` [B] and its padded `size`."""
        self._lengths[dim], self._sizes[dim] = lengths, size

    def define_by_lengths(self, dim: Dim, lengths: Raw) -> None:
        """Give an axis its `lengths`, [B] or a scalar. The longest is its padded size."""
        lengths = tf.broadcast_to(lengths, [self.size(batch_dim)])
        self.define(dim, lengths, tf.maximum(tf.reduce_max(lengths), 0))

    def knows(self, dim: Dim) -> bool:
        """Return whether the lengths of `dim` are defined, or follow from those that are."""
        if dim in self._lengths:
            return True
        missing = [root for root in dim.dynamic_roots() if root not in self._lengths]
        missing = [root for root in missing if not (root.padded_from and self.knows(root.padded_from))]
        if self.parent is None:
            return not missing
        return all(self.parent.knows(root) for root in missing)

    def lengths(self, dim: Dim) -> Raw:
        """Return each sequence's length along `dim`, [B]."""
        if not dim.is_dynamic():
            return tf.fill([self.size(batch_dim)], self.size(dim))
        return self._lengths[dim] if dim in self._lengths else dim.evaluate(self._root_lengths)

    def size(self, dim: Dim) -> Raw:
        """Return the padded size of `dim`: an int if it is static, and otherwise a scalar tensor."""
        return self._sizes[dim] if dim in self._sizes else dim.evaluate(self._root_size)

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        """Return `spec` with the value `raw`, and with the lengths of its dynamic axes."""
        return spec.with_value(raw, {dim: self.lengths(dim) for dim in spec.dynamic_dims})

    def on_batch(self, batch: BatchLayout) -> "LengthScope":
        """Return the scope whose rows are those of `batch`. It has more axes merged into it than this one, or fewer."""
        if batch == self.batch:
            return self
        if isinstance(batch, MergedBatch) and self.batch in batch.lineage():
            if batch not in self._merged:
                parent = self.on_batch(batch.parent)
                self._merged[batch] = MergedScope(parent, batch) if parent is self else parent.on_batch(batch)
            return self._merged[batch]
        if self._repeats > 1:
            raise UserError('cannot split a batch that a search has run on. Put a "decide" layer in between.')
        return self._parent_for(batch_dim).on_batch(batch)

    def any_by_sequence(self, marked: Raw) -> Raw:
        """Return, for each sequence of the plain batch, whether `marked` [B] is true for any of its rows."""
        if self.parent is None:
            return marked
        if self._repeats > 1:
            marked = tf.reduce_any(tf.reshape(tf.broadcast_to(marked, [self.size(batch_dim)]), [self._repeats, -1]), 0)
        return self.parent.any_by_sequence(marked)

    def _root_lengths(self, dim: Dim) -> Raw:
        if dim in self._lengths:
            return self._lengths[dim]
        if dim.padded_from:
            return tf.fill([self.size(batch_dim)], self.size(dim.padded_from))
        lengths = self._parent_for(dim).lengths(dim)
        return tf.tile(lengths, [self._repeats]) if self._repeats > 1 else lengths

    def _root_size(self, dim: Dim) -> Raw:
        if dim in self._sizes:
            return self._sizes[dim]
        if dim.padded_from:
            return self.size(dim.padded_from)
        size = self._parent_for(dim).size(dim)
        return size * self._repeats if dim == batch_dim and self._repeats > 1 else size

    def _parent_for(self, dim: Dim) -> "LengthScope":
        if self.parent is None:
            raise UserError(f"nothing gives the lengths of {dim}. Use a Dim of extern_data or of an earlier layer.")
        return self.parent


class MergedScope(LengthScope):
    """The scope of a `MergedBatch`. Each row has the lengths of the parent's row that it stems from."""

    def __init__(self, parent: LengthScope, batch: MergedBatch) -> None:
        super().__init__(parent=parent)
        self.batch = batch
        size, batch_size = parent.size(batch.dim), parent.size(batch_dim)
        self._has_row: Raw = None
        self.places = tf.range(size * batch_size)
        """For each row, its index if the padding had rows too."""
        if batch.packed:
            mask = tf.sequence_mask(parent.lengths(batch.dim), size)
            self._has_row = tf.reshape(tf.transpose(mask) if batch.dim_leads else mask, [-1])
            self.places = tf.cast(tf.where(self._has_row)[:, 0], tf.int32)
        inner = tf.maximum(batch_size if batch.dim_leads else size, 1)
        slow, fast = self.places // inner, self.places % inner
        self.rows, self.positions = (fast, slow) if batch.dim_leads else (slow, fast)
        self._sizes[batch_dim] = tf.size(self.places)

    def row_numbers(self) -> Raw:
        """Return, for each place of a packed batch, its row counted from 1, or 0 for padding."""
        return tf.where(self._has_row, tf.cumsum(tf.cast(self._has_row, tf.int32)), 0)

    def any_by_sequence(self, marked: Raw) -> Raw:
        parent = self._parent_for(batch_dim)
        marks = tf.cast(tf.broadcast_to(marked, tf.shape(self.rows)), tf.float32)
        return parent.any_by_sequence(tf.math.unsorted_segment_sum(marks, self.rows, parent.size(batch_dim)) > 0)

    def _root_lengths(self, dim: Dim) -> Raw:
        if dim in self._lengths:
            return self._lengths[dim]
        return tf.gather(self._parent_for(dim).lengths(dim), self.rows)
