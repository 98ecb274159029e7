"""Pad axes to a few sizes. XLA compiles a function anew for each shape, and nearly every batch has another."""

from collections.abc import Sequence

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_BEYOND = 2**30
FINE = tuple(step << shift for shift in range(2, 27) for step in (4, 5, 6, 7))
"""16, 20, 24, 28, 32, 40 and so on, which add at most a quarter."""
COARSE = (1, *(step << shift for shift in range(28) for step in (2, 3)))
"""1, 2, 3, 4, 6, 8, 12 and so on, for a function with several axes to pad."""


def bucket_of(size: Raw, buckets: Sequence[int]) -> Raw:
    """Return the smallest of `buckets` that holds `size`."""
    # Only arithmetic, which for int32 stays in host memory. A `tf.where` would have to wait for the GPU.
    sizes = tf.constant(buckets)
    return tf.reduce_min(sizes + tf.minimum(tf.maximum(size - sizes, 0), 1) * _BEYOND)


def pad_to(x: Raw, sizes: Sequence[Raw | None]) -> Raw:
    """Append zeros to each axis of `x` up to its entry in `sizes`. None leaves an axis as it is."""
    shape = tf.shape(x)
    padded = tf.pad(x, [[0, 0 if size is None else size - shape[axis]] for axis, size in enumerate(sizes)])
    padded.set_shape([static if size is None else None for static, size in zip(x.shape, sizes, strict=True)])
    return padded
