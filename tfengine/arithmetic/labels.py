"""Padded batches of label sequences."""

from typing import NamedTuple, Self

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


class Labels(NamedTuple):
    """A batch of label sequences: `values`, [B, N], and `lengths`, [B], both int32. Padding may hold any value."""

    values: Raw
    lengths: Raw

    @classmethod
    def from_sparse(cls, sparse: Raw) -> Self:
        values = tf.cast(tf.sparse.to_dense(sparse, -1, validate_indices=False), tf.int32)
        return cls(tf.maximum(values, 0), tf.reduce_sum(tf.cast(values >= 0, tf.int32), 1))

    def to_sparse(self) -> Raw:
        positions = tf.where(self.valid())
        return tf.SparseTensor(positions, tf.gather_nd(self.values, positions), tf.shape(self.values, tf.int64))

    def valid(self) -> Raw:
        """Return a mask, [B, N], that is false in the padding."""
        return tf.range(tf.shape(self.values)[1]) < self.lengths[:, None]

    def repeats(self) -> Raw:
        """Return a mask, [B, N], that is true where a label equals the previous one."""
        before = tf.pad(self.values, [[0, 0], [1, 0]], constant_values=-1)[:, :-1]
        return self.valid() & tf.equal(self.values, before)

    def without(self, dropped: Raw) -> "Labels":
        """Remove the labels where `dropped`, [B, N], is true, and move the others to the left."""
        kept = self.valid() & ~dropped
        counts, (rows, width) = tf.cast(kept, tf.int32), tf.unstack(tf.shape(self.values))
        lengths = tf.reduce_sum(counts, 1)
        longest = tf.maximum(tf.reduce_max(lengths), 0)
        positions = tf.range(rows)[:, None] * width + tf.cumsum(counts, 1, exclusive=True)
        moved = tf.math.unsorted_segment_sum(self.values, tf.where(kept, positions, -1), rows * width)
        return Labels(tf.reshape(moved, [rows, width])[:, :longest], lengths)
