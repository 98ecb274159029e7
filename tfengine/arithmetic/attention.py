"""The arguments and results of `Arithmetic.attention`.

In the shapes, Q counts the queries, K the keys and H the heads. "..." stands for the batch axes.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

from tfengine.arithmetic.noise import dropout_factors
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
    seed: Raw
    """int64 [2], as for `dropout_factors`."""
    rows: Raw | None = None
    """int32, broadcast to [..., H, Q]: which row of the noise, [rows, K], each query takes. By default, its own."""

    def factors(self, shape: Raw) -> Raw:
        """Return what weights of this shape are multiplied by."""
        if self.rows is None:
            return dropout_factors(shape, self.rate, self.seed)
        num_rows = tf.maximum(tf.reduce_max(self.rows), 0) + 1
        return tf.gather(dropout_factors([num_rows, shape[-1]], self.rate, self.seed), self.rows)


class Scoring(NamedTuple):
    """The arguments of `Arithmetic.attention` that decide its scores, besides the queries and keys."""

    scale: float
    causal: bool
    key_lengths: Raw | None
    key_mask: Raw | None
    bias: Raw | None
    offset_bias: Raw | None

    def adjust(self, scores: Raw) -> Raw:
        """Apply the biases and masks to `scores`, [..., H, Q, K]."""
        num_queries, num_keys = tf.shape(scores)[-2], tf.shape(scores)[-1]
        is_single_query = scores.shape[-2] == 1  # it stands last, and sees all keys
        if self.bias is not None:
            scores += self.bias
        if self.offset_bias is not None:
            scores += for_each_key(self.offset_bias, key_offsets(num_queries, num_keys))
        if self.causal and not is_single_query:
            scores = tf.where(key_offsets(num_queries, num_keys) <= 0, scores, MASKED_SCORE)
        if self.key_lengths is not None:
            scores = tf.where(tf.range(num_keys) < self.key_lengths[..., None, None, None], scores, MASKED_SCORE)
        if self.key_mask is not None:
            scores = tf.where(self.key_mask[..., None, None, :], scores, MASKED_SCORE)
        return scores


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
    weights: Callable[[], Raw] | None
    """Returns [..., H, Q, K], before dropout. They are computed apart, so they cost nothing unless this is called.
    None with a shared cache."""
    cache: KVCache | None
    """The given cache, extended by the new keys and values."""


def key_offsets(num_queries: Raw, num_keys: Raw) -> Raw:
    """Return [Q, K]: each key's position minus each query's, where the queries stand at the last Q positions."""
    return tf.range(num_keys) - tf.range(num_keys - num_queries, num_keys)[:, None]


def with_cache(inputs: AttentionInputs, cache: KVCache | None) -> tuple[AttentionInputs, KVCache | None]:
    """Put the keys and values of a cache that is not shared before those of `inputs`. Also return the new cache."""
    if cache is None:
        return inputs, None
    keys = tf.concat([cache.state["keys"], inputs.keys], -3)
    values = tf.concat([cache.state["values"], inputs.values], -3)
    return AttentionInputs(inputs.queries, keys, values), KVCache({"keys": keys, "values": values}, {})


def for_each_key(offset_bias: Raw, offsets: Raw) -> Raw:
    """Look up `offsets`, [Q, K], in [..., Q or 1, 2 * D + 1]. Return [..., Q, K]."""
    shape = tf.shape(offset_bias)
    num_rows, width = shape[-2], shape[-1]
    entries = tf.minimum(tf.maximum(offsets + width // 2, 0), width - 1)
    rows = tf.minimum(tf.range(tf.shape(offsets)[0]), num_rows - 1)
    leading = [shape[axis] for axis in range(len(offset_bias.shape) - 2)]
    flat = tf.reshape(offset_bias, [*leading, num_rows * width])
    return tf.gather(flat, rows[:, None] * width + entries, axis=len(leading))
