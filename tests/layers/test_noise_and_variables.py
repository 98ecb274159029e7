"""The layers that sample, and those that make, change and read variables."""

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, plan, random_seqs
from tfengine.errors import UserError
from tfengine.runtime.weights.start_values import with_initial_values
from tfengine.tensor import Dim, batch_dim

SEQS = random_seqs([3, 5])
NORMAL = {"class": "random", "shape": (20000,), "distribution": "normal"}


def sample(layer, step=0, others=None, **run):
    return Net({**(others or {}), "output": layer}, run=run)(data=SEQS, step=step).padded


@pytest.mark.parametrize(
    ("options", "mean", "stddev", "farthest"),
    [
        ({"mean": 2.0, "stddev": "three"}, 2, 3, np.inf),
        ({"distribution": "truncated_normal", "minval": -2, "maxval": 2}, 0, 0.88, 2),
        ({"distribution": "uniform", "minval": 1, "maxval": "three"}, 2, 3**-0.5, 1),
        ({"distribution": "uniform", "bound": 3}, 0, 3**0.5, 3),
        ({"distribution": "uniform", "mean": 1, "stddev": 2}, 1, 2, 2 * 3**0.5),
        ({"distribution": "uniform", "maxval": 3, "dtype": "int32"}, 1, (2 / 3) ** 0.5, 1),
    ],
)
def test_random_follows_its_distribution(options, mean, stddev, farthest):
    values = sample({**NORMAL, **options}, others={"three": {"class": "constant", "value": 3.0}})
    assert values.mean() == pytest.approx(mean, abs=0.03 * stddev)
    assert values.std() == pytest.approx(stddev, rel=0.03)
    assert np.abs(values - mean).max() <= farthest + 1e-6


def test_rand_int_takes_a_bound_for_each_sequence():
    values = sample(
        {"class": "rand_int", "shape": (200,), "minval": 1, "maxval": "n"}, others={"n": {"class": "length"}}
    )
    assert [set(row) for row in values] == [{1, 2}, {1, 2, 3, 4}]


def test_noise_follows_seed_and_step_and_static_noise_only_the_seed():
    first, static = sample(NORMAL), {**NORMAL, "static": True}
    assert np.array_equal(first, sample(NORMAL))
    assert not np.intersect1d(first[:100], [*sample(NORMAL, step=1)[:100], *sample(NORMAL, random_seed=5)[:100]]).size
    assert np.array_equal(sample(static), sample(static, step=1))
    assert not np.array_equal(sample(static), sample(static, random_seed=5))


def test_a_given_seed_or_state_samples_as_tensorflows_generator():
    expected = tf.random.Generator.from_seed(7, "philox").normal([20000]).numpy()
    assert_close(sample({**NORMAL, "static": True, "seed": 7}), expected)
    state, given = {"state": {"class": "random_state_init", "seed": 7}}, {**NORMAL, "explicit_state": "state"}
    assert_close(sample(given, step=1, others=state), expected)
    updated = {**given, "auto_update_state": True}
    assert not np.array_equal(sample(updated, others=state), sample(updated, step=1, others=state))


@pytest.mark.parametrize("hoists", [False, True])
def test_noise_differs_between_the_steps_of_a_loop(hoists):
    unit = {"output": {**NORMAL, "shape": (batch_dim, 2)}}
    values = Net({"output": {"class": "rec", "unit": unit}}, optimize_move_layers_out=hoists)(data=SEQS).seqs[1]
    assert len(np.unique(values)) == values.size == 10


def test_train_flag_and_step():
    network = {
        "flag": {"class": "train_flag"},
        "step": {"class": "global_train_step"},
        "output": {"class": "switch", "condition": "flag", "true_from": "step", "false_from": -1},
    }
    assert Net(network)(data=SEQS, step=4).padded == 4
    assert Net(network, training=False)(data=SEQS, step=4).padded == -1


def test_initial_values_come_from_layers_and_follow_the_seed():
    rows, columns = Dim(3), Dim(2)
    network = {
        "noise": {**NORMAL, "shape": (rows, columns), "static": True},
        "direction": {"class": "variable", "shape": (columns, rows), "init_by_layer": "noise"},
        "sums": {"class": "reduce", "mode": "sum", "axis": rows, "from": "direction"},
        "output": {"class": "variable", "shape": (columns,), "init_by_layer": "sums"},
    }
    planned = plan(network)
    first, again, other = (with_initial_values(planned, seed, {}) for seed in (1, 1, 2))
    assert_close(first["output/output"], first["direction/direction"].sum(1))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first["output/output"], other["output/output"])
    loaded = with_initial_values(planned, 1, {"direction/direction": np.ones((2, 3), "f")})
    assert_close(loaded["output/output"], np.array([3, 3]))


def test_an_initial_value_must_not_depend_on_the_data():
    network = {
        "mean": {"class": "reduce", "mode": "mean", "axes": ["B", "T"]},
        "output": {"class": "variable", "shape": (4,), "init_by_layer": "mean"},
    }
    with pytest.raises(UserError, match=r"init_by_layer.*data"):
        plan(network)


COUNTER = {
    "count": {"class": "variable", "shape": (2,), "trainable": False},
    "two": {"class": "constant", "value": 2.0},
    "first": {"class": "variable_assign", "var": "count", "value": "two", "op": "add"},
    "second": {"class": "variable_assign", "var": "first", "value": "two", "op": "add"},
    "output": {"class": "variable_read", "var": "count", "control_dependencies": ["second"]},
}


@pytest.mark.parametrize(("training", "kept"), [(True, 4), (False, 0)])
def test_assignments_are_read_in_the_step_and_outlast_it_in_training(training, kept):
    net = Net(COUNTER, training=training)
    start = net.params["count/count"]
    assert_close(net(data=SEQS).padded, start + 4)
    assert_close(net.model.parameters()["count/count"], start + kept)


def test_a_trained_variable_cannot_be_assigned():
    with pytest.raises(UserError, match="trainable"):
        Net({**COUNTER, "count": {"class": "variable", "shape": (2,)}})


def test_only_the_branch_that_is_taken_assigns_and_gives_its_inner_layers():
    def branch(amount):
        layers = {"amount": {"class": "constant", "value": amount}}
        layers["output"] = {"class": "variable_assign", "var": "base:count", "value": "amount", "op": "add"}
        return {"class": "subnetwork", "subnetwork": layers}

    network = {
        "count": COUNTER["count"],
        "step": {"class": "global_train_step"},
        "is_first": {"class": "compare", "value": 0, "from": "step"},
        "cond": {"class": "cond", "condition": "is_first", "true_layer": branch(1.0), "false_layer": branch(10.0)},
        "output": {"class": "copy", "from": "cond/amount", "extra_deps": ["cond"]},
    }
    net = Net(network)
    assert [net(data=SEQS, step=step).padded for step in range(3)] == [1, 10, 10]
    assert_close(net.model.parameters()["count/count"], net.params["count/count"] + 21)
