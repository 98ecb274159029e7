"""Checkpoints in layouts that RETURNN has written and we do not."""

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, random_seqs, sigmoid
from tfengine.checkpoints.checkpoint_files import find_damage, write_checkpoint
from tfengine.checkpoints.weights.bundle_index import stored_shapes
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.checkpoints.weights.loading import read_variables
from tfengine.errors import CheckpointError

RANDOM = np.random.default_rng(0)
# As cuDNN defines them: for the gates input, forget, candidate and output, a matrix [width, inputs] and a bias.
FOR_INPUT, FOR_STATE, INPUT_BIAS, STATE_BIAS = (
    RANDOM.normal(size=shape).astype("f") for shape in [(4, 3, 4), (4, 3, 3), (4, 3), (4, 3)]
)
CELL = "output/rec/cudnn/params_canonical/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"


def numbered(values):
    return {f"output/rec/cudnn/CudnnRNNParamsToCanonical:{number}": value for number, value in enumerate(values)}


LAYOUTS = {
    "matrices": numbered([*FOR_INPUT, *FOR_STATE, *INPUT_BIAS, *STATE_BIAS]),
    "flat": numbered([*FOR_INPUT.reshape(4, -1), *FOR_STATE, *INPUT_BIAS, *STATE_BIAS]),
    "cell": {
        f"{CELL}/kernel": np.hstack([np.vstack([FOR_INPUT[gate].T, FOR_STATE[gate].T]) for gate in (0, 2, 1, 3)]),
        f"{CELL}/bias": np.hstack([INPUT_BIAS[gate] + STATE_BIAS[gate] for gate in (0, 2, 1, 3)]),
    },
}


def cudnn_lstm(frames):
    output = cell = np.zeros(3)
    for frame in frames:
        entering, forgetting, candidate, leaving = FOR_INPUT @ frame + FOR_STATE @ output + INPUT_BIAS + STATE_BIAS
        cell = sigmoid(forgetting) * cell + sigmoid(entering) * np.tanh(candidate)
        yield (output := sigmoid(leaving) * np.tanh(cell))


@pytest.mark.parametrize("unit", ["cudnnlstm", "standardlstm"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_lstm_that_cudnn_has_trained_gives_its_outputs(layout, unit, tmp_path):
    write_checkpoint(prefix := str(tmp_path / "model"), LAYOUTS[layout], 0)
    net = Net({"output": {"class": "rec", "unit": unit, "unit_opts": {"forget_bias": 0.0}, "n_out": 3}})
    net.model.variables.write(net.model.session, read_variables(open_weights(prefix), net.model.variables.shapes))
    seqs = random_seqs([5])
    assert_close(net(data=seqs).seqs[0], list(cudnn_lstm(seqs[0])))


def test_cudnn_weights_of_another_size_are_refused(tmp_path):
    write_checkpoint(prefix := str(tmp_path / "model"), LAYOUTS["flat"], 0)
    with pytest.raises(CheckpointError, match=r"has shape \[4, 12\] there, but \[5, 12\]"):
        read_variables(open_weights(prefix), {"output/rec/W": (5, 12)})


def test_a_partitioned_variable_is_read_as_a_whole(tmp_path):
    values, v1 = RANDOM.normal(size=(300, 4)).astype("f"), tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.get_variable("output/W", initializer=values, shape=values.shape, partitioner=v1.fixed_size_partitioner(3))
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    assert stored_shapes(prefix) == {"output/W": (300, 4)} and find_damage(prefix, with_state=False) is None
    np.testing.assert_array_equal(read_variables(open_weights(prefix), {"output/W": (300, 4)})["output/W"], values)
