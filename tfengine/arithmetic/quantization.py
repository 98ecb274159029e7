"""The rounding of `quantize = "int8"`, in plain ops. `kernels/int8_matmul.h` multiplies the same numbers."""

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_BLOCK = 128
_LEAST_SIZE = 64
_OUTLIER_RATIO = 5


def is_worth_quantizing(matrix: Raw) -> bool:
    """Return whether a weight is large enough to gain from int8. Smaller ones stay float32."""
    return all(size is not None and size >= _LEAST_SIZE for size in matrix.shape)


def matmul_in_int8(rows: Raw, matrix: Raw) -> Raw:
    """Multiply `rows`, [N, in], by `matrix`, [in, out], with both rounded. Outliers of a row stay in float32."""
    limit = _OUTLIER_RATIO * tf.sqrt(tf.reduce_mean(tf.square(rows), 1, keepdims=True))
    outliers = tf.where(tf.abs(rows) > limit, rows, 0.0)
    rounded = tf.matmul(_round_to_int8(rows - outliers), _round_to_int8(tf.transpose(matrix)), transpose_b=True)
    return rounded + tf.matmul(outliers, matrix)


def _round_to_int8(rows: Raw) -> Raw:
    """Round `rows`, [N, depth], to 255 levels. Each block of 128 numbers in a row has a scale of its own."""
    depth = rows.shape[1]
    count = -(-depth // _BLOCK)
    blocks = tf.reshape(tf.pad(rows, [[0, 0], [0, count * _BLOCK - depth]]), [-1, count, _BLOCK])
    largest = tf.reduce_max(tf.abs(blocks), -1, keepdims=True)
    rounded = tf.round(blocks * (127 / tf.maximum(largest, 1e-30))) * (largest / 127)
    return tf.reshape(rounded, [-1, count * _BLOCK])[:, :depth]
