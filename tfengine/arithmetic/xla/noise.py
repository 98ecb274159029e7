"""Any elements of the mask of `dropout_factors`, by their index, so that padding and tiles do not change the mask.

It spells out Philox (Salmon et al., 2011), which XLA fuses with the ops that use the mask.
"""

from collections.abc import Sequence

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_LOW = 0xFFFFFFFF


def dropout_factors_at(rows: Raw, width: Raw, columns: Raw, rate: float, seed: Raw) -> Raw:
    """Return [..., C]: the first `columns` of some `rows`, int32 [...], of a mask whose rows are `width` long."""
    index = tf.cast(rows, tf.int64)[..., None] * tf.cast(width, tf.int64) + tf.cast(tf.range(columns), tf.int64)
    # TensorFlow's key, and the high half of its counter, are what one more block makes of the seed.
    stream = _scramble([*_halves(seed[0]), *_halves(seed[1])], [0x3EC8F720, 0x02461E29])
    words, place = _scramble([*_halves(index // 4), *stream[2:]], stream[:2]), index % 4
    bits = tf.where(place < 2, tf.where(place < 1, *words[:2]), tf.where(place < 3, *words[2:]))
    uniform = tf.cast(bits & 0x7FFFFF, tf.float32) * 2.0**-23
    return tf.cast(uniform >= rate, tf.float32) / (1 - rate)


def _halves(x: Raw) -> list[Raw]:
    """Split 64 bits into the low and the high uint32."""
    unsigned = tf.bitcast(x, tf.uint64)
    return [tf.cast(half, tf.uint32) for half in (unsigned & _LOW, tf.bitwise.right_shift(unsigned, 32))]


def _scramble(words: Sequence[Raw], key: Sequence[Raw]) -> Sequence[Raw]:
    """Return the four random words for a counter of four uint32 words and a key of two."""
    first, second = (tf.convert_to_tensor(word, tf.uint32) for word in key)
    for _ in range(10):
        low_a, high_a = _halves(tf.cast(words[0], tf.uint64) * 0xD2511F53)
        low_b, high_b = _halves(tf.cast(words[2], tf.uint64) * 0xCD9E8D57)
        words = [high_b ^ words[1] ^ first, low_b, high_a ^ words[3] ^ second, low_a]
        first, second = first + 0x9E3779B9, second + 0xBB67AE85
    return words
