"""The keys and values that a self-attention passes from batch to batch. Each is [B, K, heads, size].

With `batch_invariant`, the rows are right-aligned, and LOWEST marks the gap before a row's first frame.
"""

from collections.abc import Sequence

from tfengine.backend import tf
from tfengine.layers.activations import LOWEST
from tfengine.network.protocol.contexts import EmitContext
from tfengine.tensor import batch_dim
from tfengine.tensor.tensor import Raw


class KeptKeys:
    """Gives the keys and the values of earlier batches as `previous`. `shapes` has their heads and sizes."""

    def __init__(self, shapes: Sequence[tuple[int, int]], ctx: EmitContext, *, last_batch_only: bool) -> None:
        self._batch_invariant, self._last_batch_only = ctx.batch_invariant, last_batch_only
        empty = [tf.zeros([ctx.size(batch_dim), 0, *shape]) for shape in shapes]
        pairs = [ctx.from_batch_before(raw, LOWEST if ctx.batch_invariant else 0) for raw in empty]
        self.previous, self._store_functions = zip(*pairs, strict=True)

    def store(self, joined: Sequence[Raw], padding: Raw) -> None:
        """Store `joined`, which is `previous` followed by this batch's frames. `padding` [B] counts their padding."""
        stored = joined
        if self._last_batch_only:
            stored = [raw[:, tf.shape(self.previous[0])[1] :] for raw in joined]
        if self._batch_invariant:
            starts = tf.math.count_nonzero(_gaps(stored), 1, dtype=tf.int32)
            positions = tf.range(tf.reduce_min(starts + padding), tf.shape(stored[0])[1]) - padding[:, None]
            stored = [tf.gather(raw, tf.maximum(positions, 0), batch_dims=1) for raw in stored]
            stored = [tf.where(positions[..., None, None] < 0, LOWEST, raw) for raw in stored]
        for store, raw in zip(self._store_functions, stored, strict=True):
            store(raw)


def without_gaps(joined: Sequence[Raw], ctx: EmitContext) -> tuple[Sequence[Raw], Raw | None]:
    """Return the keys and values with zeros in the gaps, and a mask [B, K] that hides those, if there can be any."""
    if not ctx.batch_invariant:
        return joined, None
    gaps = _gaps(joined)
    return [tf.where(gaps[..., None, None], 0.0, raw) for raw in joined], ~gaps


def _gaps(joined: Sequence[Raw]) -> Raw:
    return joined[0][:, :, 0, 0] <= LOWEST
