import copy
import pickle

import numpy as np
import pytest

from tfengine.errors import UserError
from tfengine.tensor import Dim, Tensor, TensorDict, batch_dim, squeeze
from tfengine.tensor.axes import resolve_axes

TIME, HEADS, ONE, FEATURE = Dim(None, name="time"), Dim(4, name="heads"), Dim(1, name="one"), Dim(5, name="feature")
X = Tensor("x", [TIME, batch_dim, HEADS, ONE, FEATURE])


def test_a_dim_is_equal_to_itself_and_its_copies_alone():
    assert Dim(4, name="heads") != HEADS
    assert pickle.loads(pickle.dumps(HEADS)) == copy.deepcopy(HEADS) == HEADS
    assert pickle.loads(pickle.dumps(batch_dim)) == batch_dim
    with pytest.raises(AttributeError, match="immutable"):
        HEADS.dimension = 3


def test_derived_dims_are_equal_if_their_formulas_are():
    assert TIME.ceildiv_right(2).ceildiv_right(3) == TIME.ceildiv_right(6) != TIME // 6
    assert (TIME * 2) // 2 == (TIME + 2) - 2 == TIME != (TIME - 2) + 2
    assert (HEADS * ONE) * FEATURE == HEADS * (ONE * FEATURE) != FEATURE * ONE * HEADS
    assert (HEADS * FEATURE + 1).dimension == 21


def test_random_formulas_give_the_lengths_of_their_steps():
    random = np.random.default_rng(0)
    steps = [
        (lambda d, n: d + n, lambda v, n: v + n),
        (lambda d, n: d - n, lambda v, n: np.maximum(v - n, 0)),
        (lambda d, n: n * d, lambda v, n: v * n),
        (lambda d, n: d // n, lambda v, n: v // n),
        (lambda d, n: d.ceildiv_right(n), lambda v, n: -(-v // n)),
        (lambda d, n: TIME + d, lambda v, n: v + np.arange(30)),
    ]
    for _ in range(2000):
        dim, lengths = TIME, np.arange(30)
        for choice, number in zip(random.integers(len(steps), size=4), random.integers(1, 5, 4).tolist(), strict=True):
            dim, lengths = steps[choice][0](dim, number), steps[choice][1](lengths, number)
        np.testing.assert_array_equal(dim.evaluate(lambda _: np.arange(30)), lengths, err_msg=str(dim))


@pytest.mark.parametrize(
    ("spelling", "dims"),
    [
        ("T", [TIME]),
        ("f", [FEATURE]),
        ("bt", [batch_dim, TIME]),
        ("spatial", [TIME, HEADS, ONE]),
        ("s:-1", [ONE]),
        ("static", [HEADS, ONE, FEATURE]),
        ("except_time", [HEADS, ONE, FEATURE]),
        ("dim:4", [HEADS]),
        ("stag:head", [HEADS]),
        ("stag-single:-1:head", [HEADS]),
        ([-1, HEADS, "F"], [FEATURE, HEADS]),
    ],
)
def test_spellings_of_axes(spelling, dims):
    assert list(resolve_axes(X, spelling)) == dims


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("spacial", 'Did you mean "spatial"'),
        (7, "out of range"),
        ("s:x", "whole number"),
        (Dim(4, name="o"), "not an axis"),
    ],
)
def test_bad_spellings(spelling, message):
    with pytest.raises(UserError, match=message):
        resolve_axes(X, spelling)


@pytest.mark.parametrize("axis", [ONE, 3, [ONE], "dim:1", "auto"])
def test_squeeze_numpy_and_tensorflow_values(axis):
    import tensorflow as tf

    values = np.random.default_rng(0).random((3, 2, 4, 1, 5), "float32")
    for raw in (values, tf.constant(values)):
        result = squeeze(X.with_value(raw), axis)
        assert result.dims == (TIME, batch_dim, HEADS, FEATURE)
        np.testing.assert_array_equal(result.raw_tensor, values[:, :, :, 0])


def test_squeeze_names_an_axis_that_is_too_large():
    with pytest.raises(UserError, match='"heads" has size 4, not 1'):
        squeeze(X, HEADS)
    with pytest.raises(UserError, match='"time" has size 3, not 1'):
        squeeze(X.with_value(np.zeros((3, 2, 4, 1, 5))), "T")


def test_shorthand():
    data = TensorDict(
        {"a": {"dim": 7}, "b": {"dim": 3, "sparse": True, "same_dim_tags_as": {"t": TIME}}, "c": {"shape": (2, 3)}}
    )
    assert (data["a"].shape, data["a"].dtype, data["a"].dim) == ((None, 7), "float32", 7)
    assert (data["b"].dims, data["b"].dtype, data["b"].feature_dim) == ((batch_dim, TIME), "int32", None)
    assert (data["c"].time_dim, data["c"].dim) == (None, 3)
    with pytest.raises(UserError, match=r'key "a", option "sprase".*Did you mean "sparse"'):
        TensorDict({"a": {"dim": 7, "sprase": True}})
