"""Matmuls that are large enough to skip the zeros of a ReLU, forwards and in all three of their gradients."""

import numpy as np
import pytest

from tests.arithmetic.twins import assert_like_plain
from tfengine.arithmetic.weights import Weight


@pytest.mark.parametrize("transposed", [False, True])
def test_a_feed_forward_block_with_padding(transposed):
    needed = np.arange(250) % 5 > 0

    def compute(back_end, x, first, bias, second):
        is_active = np.random.default_rng(1).random((250, 381)) < 0.4  # a real ReLU could round to either side of 0
        hidden = back_end.project(x, Weight(first, transposed), bias, needed=needed) * is_active
        return back_end.project(hidden, Weight(second, transposed), needed=needed) * needed[:, None]

    step = -1 if transposed else 1
    assert_like_plain(compute, (250, 379), (379, 381)[::step], (381,), (381, 383)[::step])
