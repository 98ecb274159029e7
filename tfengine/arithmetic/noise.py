"""The masks of dropout, in plain ops. `kernels/noise.h` draws the same ones."""

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def dropout_factors(shape: Raw, rate: float, seed: Raw, dtype: "tf.DType | str" = "float32") -> Raw:
    """Return an array that is 0 with the probability `rate`, and else `1 / (1 - rate)`. `seed` is int64 [2]."""
    return tf.cast(tf.random.stateless_uniform(shape, seed, alg="philox") >= rate, dtype) / (1 - rate)
