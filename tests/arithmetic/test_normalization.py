"""The kernels of batch norm, of norms over time and of RMS norm against TensorFlow's ops, in values and gradients."""

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import assert_like_plain, results
from tfengine.arithmetic.native import NativeArithmetic


def masked_moments(back_end, x, axes, lengths):
    """`lengths` are those of the second axis."""
    mask = tf.sequence_mask(lengths, x.shape[1])[(..., *[None] * (len(x.shape) - 2))]
    return back_end.moments(x, axes, mask, tf.reduce_sum(tf.ones_like(x) * tf.cast(mask, tf.float32), axes, True))


@pytest.mark.parametrize(
    ("shape", "axes", "lengths"),
    [
        ((3, 200, 261), [0, 1], [200, 0, 77]),
        ((3, 200, 261), [1], [200, 0, 77]),
        ((2, 9, 4, 3), [0, 1, 2], [4, 9]),
        ((2, 9, 4, 3), [0, 1], [4, 9]),
        ((1, 9, 3), [0, 1], [7]),
        ((2, 0, 3), [1], [0, 0]),
    ],
)
def test_moments_and_their_affine_map(shape, axes, lengths):
    def compute(back_end, x, scale, shift):
        mean, variance = masked_moments(back_end, x + 3, axes, lengths)
        y = back_end.normalize(x + 3, mean, tf.math.rsqrt(variance + 0.5) * scale, shift)
        assert not back_end.skips_rows or (mean.op.type, y.op.type) == ("TfengineMoments", "TfengineNormalize")
        return y, back_end.normalize(x, shift, scale, None), mean, variance

    by_feature = [*[1] * (len(shape) - 1), shape[-1]]
    assert_like_plain(compute, shape, by_feature, by_feature)


def test_moments_survive_a_large_mean_and_ignore_the_rest_of_the_batch():
    def compute(back_end, x):
        padded = tf.where(tf.sequence_mask([900, 500])[..., None], x + 1e4, np.nan)
        in_batch = tf.stack(masked_moments(back_end, padded, [1], [900, 500]))[:, 1, 0]
        return in_batch, tf.stack(masked_moments(back_end, padded[1:, :500], [1], [500]))[:, 0, 0], padded[1, :500]

    in_batch, alone, x, _ = results(NativeArithmetic(), compute, [(2, 900, 130)])
    np.testing.assert_array_equal(in_batch, alone)
    np.testing.assert_allclose(alone, [x.mean(0, float), x.var(0, float)], rtol=2e-3)


@pytest.mark.parametrize("shape", [(0, 4), (3, 1), (2, 5, 37), (700, 64)])
def test_rms_norm(shape):
    assert_like_plain(lambda back_end, x, scale: back_end.rms_norm(x, scale, 0.01), shape, shape[-1:])
