"""Word vectors from character n-grams."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.layers.linear import with_features
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw

# Checkpoints depend on these two numbers.
_HASH_FACTOR, _HASH_MODULUS = 1_103_515_245, 2**31 - 1


@final
@dataclass(frozen=True, kw_only=True)
class NgramEmbeddingLayer(Layer):
    """Embeds each word as the sum of its character n-grams' vectors, divided by the square root of their number.

    The last axis of the input holds a word's labels, filled up with 0, as "spellings" in a manifest give them. The
    n-grams have `min_length` to `max_length` symbols, with the word's two edges as symbols, and are hashed to `buckets`
    vectors. Training leaves out each n-gram with the probability `ngram_dropout`.
    """

    layer_class = "ngram_embedding"
    makes_features = True

    min_length: int = 2
    max_length: int = 5
    buckets: int = 20_000
    ngram_dropout: float = 0.0
    forward_weights_init: Initializer = "glorot_uniform"

    def __post_init__(self) -> None:
        check_range(self, "min_length", "buckets", least=1)
        check_range(self, "max_length", least=self.min_length)
        check_range(self, "ngram_dropout", least=0, below=1)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if not x.sparse or len(x.dims) < 2 or x.dims[-1].size is None:
            raise UserError('the input has no last axis of labels with a fixed size. Give it a key of "spellings".')
        params = {"W": Param([self.buckets, ctx.out_size], self.forward_weights_init)}
        return Plan(output=with_features(x.without([x.dims[-1]]), ctx.out_dim), params=params)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        words = tf.reshape(tf.cast(x.raw_tensor, tf.int32), [-1, x.raw_tensor.shape[-1]])
        hashes, is_used = self._ngrams(words)
        if ctx.training and self.ngram_dropout:
            is_used &= ctx.uniform(tf.shape(is_used), "n-grams") >= self.ngram_dropout
        places = tf.where(is_used)  # [n-grams, 2]: a word and a position
        buckets = tf.cast(tf.gather_nd(hashes, places) % self.buckets, tf.int32)
        vectors = ctx.arithmetic.project(buckets, ctx.weight("W"))
        sums = tf.math.unsorted_segment_sum(vectors, places[:, 0], tf.shape(words)[0])
        counts = tf.reduce_sum(tf.cast(is_used, tf.float32), 1, keepdims=True)
        shape = tf.concat([tf.shape(x.raw_tensor)[:-1], [vectors.shape[-1]]], 0)
        return tf.reshape(sums * tf.math.rsqrt(tf.maximum(counts, 1.0)), shape)

    def _ngrams(self, words: Raw) -> tuple[Raw, Raw]:
        """Return the hash of each possible n-gram of `words` [N, C], and whether it lies in its word. Both [N, K]."""
        lengths = tf.reduce_sum(tf.cast(tf.not_equal(words, 0), tf.int32), 1, keepdims=True)
        num_starts = words.shape[1] + 2
        padded = tf.cast(tf.pad(words, [[0, 0], [1, self.max_length]]), tf.int64)
        rolling, hashes, fits = tf.zeros_like(padded[:, :num_starts]), [], []
        for length in range(1, self.max_length + 1):
            rolling = (rolling + padded[:, length - 1 : length - 1 + num_starts] + 1) * _HASH_FACTOR % _HASH_MODULUS
            if length >= self.min_length:
                hashes.append(rolling)
                fits.append((tf.range(num_starts) + length <= lengths + 2) & (lengths > 0))
        return tf.concat(hashes, 1), tf.concat(fits, 1)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True
