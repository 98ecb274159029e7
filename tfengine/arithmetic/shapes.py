"""Shapes that are partly static."""

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def shape_of(raw: Raw) -> list[Raw]:
    """Return the size of each axis: an int where it is static, or else a scalar tensor."""
    dynamic = tf.shape(raw)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(raw.shape)]
