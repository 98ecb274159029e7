"""The arguments and results of `Arithmetic.attention`.

In the shapes, Q counts the queries, K the keys and H the heads. "..." stands for the batch axes.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

MASKED_SCORE = -3.0e38
"""The score of a masked key. It is finite, so that a query whose keys are all masked does not give NaN."""


class AttentionInputs(NamedTuple):
    """The queries, keys and values of all heads."""

    queries: Raw
    """[..., Q, H, key size]"""
    keys: Raw
    """[..., K, H, key size]"""
    values: Raw
    """[..., K, H, value size]"""
    fused: Raw | None = None
    """The tensor that `from_fused` split. A kernel can read it directly, and then the split never runs."""

    @classmethod
    def from_fused(cls, fused: Raw, heads: int, key_size: int, value_size: int) -> Self:
        """Split [..., Q, H * (2 * key size + value size)], which has a query, a key and a value for each head."""
        sizes, dynamic_shape = [key_size, key_size, value_size], tf.shape(fused)
        leading = [dynamic_shape[axis] if size is None else size for axis, size in enumerate(fused.shape[:-1])]
        queries, keys, values = tf.split(tf.reshape(fused, [*leading, heads, sum(sizes)]), sizes, -1)
        return cls(queries, keys, values, fused)


class AttentionDropout(NamedTuple):
    """Dropout on the attention weights."""

    rate: float
    uniform: Callable[[Raw], Raw]
    """Returns uniform noise in [0, 1) of the given shape. A weight is kept where the noise is at least `rate`."""


class KVCache(NamedTuple):
    """The keys and values of earlier decoding steps. Only the back end that made a cache knows its entries.

    A loop carries both dicts from step to step.
    """

    state: dict[str, Raw]
    """Tensors with the batch axis first, which a beam search reorders with its hypotheses."""
    shared_state: dict[str, Raw]
    """Tensors that all hypotheses share, which a beam search leaves as they are."""


class AttentionResult(NamedTuple):
    """What `Arithmetic.attention` returns."""

    output: Raw
    """[..., Q, H * value size], the heads side by side."""
    weights: Raw | None
    """[..., H, Q, K], before dropout. None if a kernel never forms them."""
    cache: KVCache | None
    """The given cache, extended by the new keys and values."""


def key_offsets(num_queries: Raw, num_keys: Raw) -> Raw:
    """Return [Q, K]: each key's position minus each query's, where the queries stand at the last Q positions."""
    positions = tf.range(num_keys)
    return positions - positions[num_keys - num_queries :, None]
