"""The arithmetic on Dims that serialised configs use, and Dims that are copies or have one length for a batch."""

import pickle

import numpy as np
import pytest

from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis

A, B, TIME, OTHER = Dim(6, name="a"), Dim(2, name="b"), Dim(None, name="time"), Dim(None, name="other")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (A + A, 2 * A),
        (A + A + B, A * 2 + B),
        (A + B - B, A),
        ((A + B).sub_left(A), B),
        ((A * B).div_left(A), B),
        ((2 * A).div_left(2), A),
        ((TIME * OTHER) // OTHER, TIME),
        (TIME.ceildiv_left(2), TIME.ceildiv_right(2)),
    ],
)
def test_formulas_that_name_one_axis(left, right):
    assert left == right
    assert len({left, right, pickle.loads(pickle.dumps(left))}) == 1


def test_order_matters_for_equality_but_not_for_finding_an_axis():
    assert A + B != B + A
    x = Tensor("x", [batch_dim, (TIME - 1) + TIME + 1])
    assert resolve_axis(x, 2 * TIME) == x.dims[1]
    with pytest.raises(UserError, match="not an axis"):
        resolve_axis(x, 2 * TIME + 1)


def test_a_difference_of_dims_is_clamped_at_zero():
    lengths = {TIME: np.array([5, 1]), OTHER: np.array([2, 3])}
    assert list((TIME - OTHER).evaluate(lengths.get)) == [3, 0]
    assert (A - B).size == 4


def test_the_copy_with_a_priority_is_selected():
    first = A.copy(match_priority=1)
    assert resolve_axis(Tensor("matrix", [A, first]), A) == first != A
    assert resolve_axis(Tensor("vector", [A]), first) == A == A.copy() != A.copy(same_as_self=False)


def test_sizes_as_a_tensor():
    assert Dim(Tensor("n", [batch_dim], "int32")).has_padding()
    assert not (Dim(Tensor("n", [], "int32")) + 1).has_padding()
    with pytest.raises(UserError, match=r"\[B\] or a scalar"):
        Dim(Tensor("n", [batch_dim, TIME], "int32"))
