"""The task "hyper_param_tuning", on a loss whose best learning rate is known."""

import json

import pytest

from tfengine.config.hyperparameters import HyperParam
from tfengine.errors import UserError

# With the input 1, a step of SGD multiplies the weight by 1 - 2 * rate. So the second step's loss is least at 0.5.
SQUARE = """
import numpy as np
from returnn.tf.hyper_param_tuning import HyperParam
task, extern_data, model = "hyper_param_tuning", {"data": {"dim": 1}}, "model"
train = {"class": "StaticDataset", "data": [{"data": np.ones((1, 1), "float32")}] * 10}
learning_rate = HyperParam(float, [0, 1], default=0.05)
layer = {"class": "linear", "n_out": 1, "with_bias": False, "activation": "square", "loss": "as_is"}
network = {"output": {**layer, "forward_weights_init": HyperParam([1.0])}}
hyper_param_tuning = {"num_train_steps": 2, "num_tune_iterations": 2, "num_individuals": 4, "num_best": 6}
"""


def test_each_trial_trains_from_scratch_on_the_first_sequences(project):
    project.configure("", base=SQUARE)
    outcome = project.attempt("config.py", "--json")
    assert outcome.code == 0, outcome.err
    best = json.loads(outcome.out)["best"]
    rates, scores = [trial["values"]["learning_rate"] for trial in best], [trial["score"] for trial in best]
    assert scores == pytest.approx([(1 + (1 - 2 * rate) ** 2) / 2 for rate in rates], abs=1e-5)
    assert (scores, len(set(rates))) == (sorted(scores), 6)
    assert 0.05 in rates


def test_other_tasks_use_the_defaults(project):
    project.configure("task, num_epochs = 'train', 1", base=SQUARE)
    project.run("train")
    assert project.checkpoint("model.001")["output/W"].item() == pytest.approx(0.9**10)


def test_ranges():
    assert [HyperParam(float, [1e-4, 1], log=True).value_at(at) for at in (0, 0.25, 1)] == pytest.approx(
        [1e-4, 1e-3, 1]
    )
    assert HyperParam(int, [1, 101], default=21).default_position() == pytest.approx(0.2, abs=0.01)
    assert [HyperParam(bool).value_at(at) for at in (0, 1)] == [False, True]
    with pytest.raises(UserError, match="bounds"):
        HyperParam(float)
