"""Attention for one tile of queries after another, forwards and backwards, so that its memory is linear in the length.

The compiled functions take operands with the axes [B, H, Q or K, last]. B stands for all batch axes. B, Q and K are
padded to buckets, and an axis that is broadcast has the static size 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfengine.arithmetic.attention import MASKED_SCORE, AttentionDropout, AttentionInputs, Scoring, for_each_key
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.xla.buckets import COARSE, bucket_of, pad_to
from tfengine.arithmetic.xla.calls import Operands, call_compiled, gradients_of
from tfengine.arithmetic.xla.noise import dropout_factors_at
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_TILE = 256
"""The most queries of a tile. Each bucket divides into equal tiles."""
_LEAST_LENGTH = 16
_BY_QUERY = ("queries", "bias", "offset_bias", "noise_rows")


class _Options(NamedTuple):
    precision: str
    scale: float
    causal: bool
    dropout: float


def attention(inputs: AttentionInputs, scoring: Scoring, dropout: AttentionDropout | None, precision: str) -> Raw:
    """Return the output of `Arithmetic.attention`."""
    *batch, num_queries, heads, _ = shape_of(inputs.queries)
    num_keys, value_size, batch_size = shape_of(inputs.keys)[-3], inputs.values.shape[-1], math.prod(batch)
    padded_batch, padded_queries, padded_keys = (
        None if isinstance(size, int) and size == 1 else bucket_of(tf.maximum(size, least), COARSE)
        for size, least in ((batch_size, 1), (num_queries, _LEAST_LENGTH), (num_keys, _LEAST_LENGTH))
    )

    def arranged(x: Raw, sizes: Sequence[Raw], padded: Sequence[Raw | None]) -> Raw:
        return _arranged(x, batch, [heads, *sizes], [padded_batch, None, *padded])

    def by_head(x: Raw, padded_length: Raw | None) -> Raw:
        return arranged(tf.einsum("...thf->...htf", x), [shape_of(x)[-3], x.shape[-1]], [padded_length, None])

    operands = {
        "queries": by_head(inputs.queries, padded_queries),
        "keys": by_head(inputs.keys, padded_keys),
        "values": by_head(inputs.values, padded_keys),
        "sizes": tf.stack([num_queries, num_keys]),
    }
    if scoring.bias is not None:
        operands["bias"] = arranged(scoring.bias, [num_queries, num_keys], [padded_queries, padded_keys])
    if (table := scoring.offset_bias) is not None:
        operands["offset_bias"] = _with_padded_offsets(
            arranged(table, [num_queries, shape_of(table)[-1]], [padded_queries, None])
        )
    if scoring.key_lengths is not None:
        operands["key_lengths"] = arranged(scoring.key_lengths[..., None, None, None], [1, 1], [None, None])
    if scoring.key_mask is not None:
        operands["key_mask"] = arranged(scoring.key_mask[..., None, None, :], [1, num_keys], [None, padded_keys])
    if dropout is not None:
        rows = dropout.rows
        if rows is None:
            rows = tf.reshape(tf.range(batch_size * heads * num_queries), [*batch, heads, num_queries])
        operands |= {
            "seed": dropout.seed,
            "noise_rows": arranged(rows[..., None], [num_queries, 1], [padded_queries, None]),
        }
    options = _Options(precision, scoring.scale, scoring.causal, dropout.rate if dropout else 0.0)
    output = call_compiled(_forward, _backward, operands, options)
    output = tf.slice(output, [0, 0, 0, 0], [batch_size, heads, num_queries, value_size])
    return tf.reshape(tf.transpose(output, [0, 2, 1, 3]), [*batch, num_queries, heads * value_size])


def _arranged(x: Raw, batch: Sequence[Raw], sizes: Sequence[Raw], padded: Sequence[Raw | None]) -> Raw:
    """Bring `x`, which broadcasts to [*batch, *sizes], to four axes, and pad those that are not broadcast."""
    static = [1] * (len(batch) + 3 - len(x.shape)) + list(x.shape)
    is_broadcast = [all(size == 1 for size in static[:-3]), *(size == 1 for size in static[-3:])]
    batch = [1] * len(batch) if is_broadcast[0] else batch
    sizes = [1 if is_one else size for size, is_one in zip(sizes, is_broadcast[1:], strict=True)]
    x = tf.reshape(tf.broadcast_to(x, [*batch, *sizes]), [math.prod(batch), *sizes])
    return pad_to(x, [None if is_one else size for size, is_one in zip(padded, is_broadcast, strict=True)])


def _with_padded_offsets(table: Raw) -> Raw:
    """Repeat the outermost biases of [..., 2 * D + 1] up to a bucket, if D depends on the batch."""
    if table.shape[-1] is not None:
        return table
    reach = tf.shape(table)[-1] // 2
    padded = bucket_of(tf.maximum(reach, _LEAST_LENGTH), COARSE)
    return tf.gather(table, tf.minimum(tf.maximum(tf.range(-padded, padded + 1) + reach, 0), 2 * reach), axis=3)


def _attend(tile: Operands, index: Raw, options: _Options) -> Raw:
    """Return [B, H, queries of the tile, value size] for the tile number `index`."""
    plain, (num_queries, num_keys) = Arithmetic(options.precision), tf.unstack(tile["sizes"])
    scores = plain.contract((tile["queries"] * options.scale, "bhqf"), (tile["keys"], "bhkf"), "bhqk")
    height, width = tf.shape(scores)[2], tf.shape(scores)[3]
    positions = tf.range(width)
    offsets = positions - (tf.range(height) + index * height + num_keys - num_queries)[:, None]
    if "bias" in tile:
        scores += tile["bias"]
    if "offset_bias" in tile:
        scores += for_each_key(tile["offset_bias"], offsets)
    if options.causal:
        scores = tf.where(offsets <= 0, scores, MASKED_SCORE)
    if "key_lengths" in tile:
        scores = tf.where(positions < tile["key_lengths"], scores, MASKED_SCORE)
    if "key_mask" in tile:
        scores = tf.where(tile["key_mask"], scores, MASKED_SCORE)
    # The bucket's keys get no weight even if all others are masked. Without any others, one of them gives zeros.
    weights = tf.nn.softmax(tf.where(positions < tf.maximum(num_keys, 1), scores, -math.inf))
    if options.dropout:
        weights *= dropout_factors_at(tile["noise_rows"][..., 0], num_keys, width, options.dropout, tile["seed"])
    return plain.contract((weights, "bhqk"), (tile["values"], "bhkf"), "bhqf")


class _Tiles:
    """The operands, cut along the queries."""

    def __init__(self, operands: Operands) -> None:
        self.count = (tf.shape(operands["queries"])[2] + _TILE - 1) // _TILE
        has_queries = [name for name in _BY_QUERY if name in operands and operands[name].shape[2] != 1]
        self.stacks = {name: self.cut(operands[name]) for name in has_queries}
        self.shared = {name: raw for name, raw in operands.items() if name not in self.stacks}

    def cut(self, x: Raw) -> Raw:
        """Turn [B, H, Q, last] into [tiles, B, H, queries of a tile, last]."""
        batch, heads, length, last = shape_of(x)
        return tf.transpose(tf.reshape(x, [batch, heads, self.count, length // self.count, last]), [2, 0, 1, 3, 4])

    def collect(self, compute: Callable[[Operands, Raw], Operands], like: Operands) -> dict[str, Raw]:
        """Call `compute(tile, index)` for each tile. Its results are joined, or for a shared operand summed.

        `like` has a tensor with the shape of each whole result.
        """

        def add_tile(index: Raw, totals: Operands) -> tuple[Raw, Operands]:
            found = compute(self.shared | {name: tf.gather(x, index) for name, x in self.stacks.items()}, index)
            return index + 1, {name: add(name, total, found[name], index) for name, total in totals.items()}

        def add(name: str, total: Raw, part: Raw, index: Raw) -> Raw:
            if name in self.shared:
                return tf.ensure_shape(total + part, total.shape)
            return tf.tensor_scatter_nd_update(total, [[index]], part[None])

        zeros = {name: tf.zeros_like(x if name in self.shared else self.cut(x)) for name, x in like.items()}
        _, totals = tf.while_loop(lambda index, _: index < self.count, add_tile, (0, zeros))
        return {
            name: x if name in self.shared else tf.reshape(tf.transpose(x, [1, 2, 0, 3, 4]), shape_of(like[name]))
            for name, x in totals.items()
        }


def _forward(operands: Operands, options: _Options) -> Raw:
    like = {"output": tf.zeros([*shape_of(operands["queries"])[:3], operands["values"].shape[3]])}
    return _Tiles(operands).collect(lambda tile, index: {"output": _attend(tile, index, options)}, like)["output"]


def _backward(d_output: Raw, operands: Operands, options: _Options) -> Operands:
    tiles = _Tiles(operands)
    d_tiles = tiles.cut(d_output)

    def gradients(tile: Operands, index: Raw) -> Operands:
        return gradients_of(lambda given: _attend(given, index, options), tile, tf.gather(d_tiles, index))

    return tiles.collect(gradients, {name: raw for name, raw in operands.items() if raw.dtype == tf.float32})
