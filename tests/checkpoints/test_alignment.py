"""Arrays that a session takes over without a copy."""

import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfengine
from tfengine.checkpoints.weights.alignment import aligned, is_aligned
from tfengine.runtime.weights.variables import Variables, VariableSpec

VALUES = np.arange(1 + 300 * 6, dtype=np.float32)[1:]


@pytest.mark.parametrize(
    "array", [VALUES, VALUES.reshape(300, 6).T, VALUES.reshape(300, 2, 3).T, VALUES[::2], VALUES[:0], np.int64(3)]
)
def test_the_values_stay(array):
    result = aligned(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.c_contiguous and (is_aligned(result) or not result.size)


def test_a_variable_takes_over_an_aligned_array():
    array, variables = aligned(VALUES.copy()), Variables("test")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables.add_all({"x": VariableSpec(array.shape, "CPU", "float32")})
        variables.move(session, {"x": array})
        array[0] = -1
        assert variables.read(session)["x"][0] == -1


def test_closing_a_model_frees_its_arrays(project):
    project.configure("allow_random_model_init = True")
    predictor, array = tfengine.load("config.py"), aligned(VALUES[:5])
    model, memory = predictor._trained.model, weakref.ref(array)
    model.variables.move(model.session, {"output/b": array})
    del array
    predictor.predict(np.ones([2, 6]))
    assert memory() is not None
    predictor.close()
    assert memory() is None
