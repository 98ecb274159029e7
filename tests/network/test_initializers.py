import numpy as np
import pytest

from tfengine.network.protocol.initializers import _FACTORIES, initial_value


@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 3, 4)])
def test_every_initializer_fills_the_shape(shape):
    for name in [name for name in _FACTORIES if len(shape) == 2 or name not in ("orthogonal", "identity")]:
        assert initial_value(name, shape, np.random.default_rng(0)).shape == shape, name


def test_glorot_gives_a_vector_the_variance_of_a_square_matrix():
    values = initial_value("glorot_uniform", [10_000], np.random.default_rng(0))
    assert values.var() == pytest.approx(1 / 10_000, rel=0.05)
