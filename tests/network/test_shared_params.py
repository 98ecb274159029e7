"""The options `name_scope`, `reuse_params` and `out_shape`."""

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, plan, random_seqs
from tfengine.errors import UserError
from tfengine.tensor import Dim, batch_dim
from tfengine.tensor.marked import ImplicitDynSizeDim, ImplicitSparseDim, OptionalDim

SEQS = random_seqs([3, 5])
LINEAR = {"class": "linear", "n_out": 4, "with_bias": False}
TIME, FEATURE, LABELS = Dim(None, name="time"), Dim(4, name="feature"), Dim(3, name="labels")
NAMED = {"data": {"dims": [batch_dim, TIME, FEATURE]}, "classes": {"dims": [batch_dim, TIME], "sparse_dim": LABELS}}


@pytest.mark.parametrize(
    ("outer", "inner", "name"),
    [(None, "a/b", "output/rec/a/b/W"), ("", None, "output/W"), ("x", "", "x/W"), ("x", "/y", "y/W"), ("x", "/", "W")],
)
def test_name_scope_names_the_variables(outer, inner, name):
    unit = {"output": {**LINEAR, "name_scope": inner}}
    assert list(plan({"output": {"class": "rec", "unit": unit, "name_scope": outer}}).variables) == [name]


def test_equal_name_scopes_share_variables_of_one_shape():
    network = {"first": LINEAR, "output": {**LINEAR, "from": "first", "name_scope": "first"}}
    net = Net(network)
    assert_close(net(data=SEQS).seqs[0], SEQS[0] @ net.params["first/W"] @ net.params["first/W"])
    with pytest.raises(UserError, match="same shape"):
        plan({**network, "first": {**LINEAR, "n_out": 2}})


def test_custom_ties_weights_and_passes_gradients():
    tied = {"W": {"reuse_layer": "first", "custom": lambda reuse_layer, **_: tf.transpose(reuse_layer.params["W"])}}
    output = {**LINEAR, "from": "first", "loss": "as_is", "reuse_params": {"map": tied}}
    net = Net({"first": {**LINEAR, "n_out": 2}, "output": output})
    (weights,), result, total = net.params.values(), net(data=SEQS), np.concatenate(SEQS).sum(0)
    assert_close(result.seqs[0], SEQS[0] @ weights @ weights.T)
    assert_close(result.gradients["first/W"], np.outer(total, weights.sum(0)) + (total @ weights)[None])


def test_custom_gets_its_own_variable_from_the_getter():
    net = Net({"output": {**LINEAR, "reuse_params": {"custom": lambda getter, full_name: 2 * getter(full_name)}}})
    assert_close(net(data=SEQS).seqs[0], 2 * SEQS[0] @ net.params["output/W"])


def test_auto_create_missing_makes_what_the_other_layer_lacks():
    def network(reuse):
        return {"first": LINEAR, "output": {**LINEAR, "with_bias": True, "from": "first", "reuse_params": reuse}}

    assert set(plan(network({"reuse_layer": "first", "auto_create_missing": True})).variables) == {
        "first/W",
        "output/b",
    }
    with pytest.raises(UserError, match="first/b"):
        plan(network({"reuse_layer": "first"}))


@pytest.mark.parametrize("hoists", [False, True])
def test_a_parameter_is_a_layers_output_in_the_given_order(hoists):
    out = Dim(2)
    unit = {
        "doubled": {"class": "eval", "eval": "2 * source(0)", "from": "base:stored"},
        "output": {
            **LINEAR,
            "n_out": 2,
            "reuse_params": {"map": {"W": {"layer_output": "doubled", "shape": (FEATURE, out)}}},
        },
    }
    network = {"stored": {"class": "variable", "shape": (out, FEATURE)}, "output": {"class": "rec", "unit": unit}}
    net = Net(network, NAMED, optimize_move_layers_out=hoists)
    (weights,) = net.params.values()
    assert_close(net(data=SEQS).seqs[1], 2 * SEQS[1] @ weights.T)


def test_running_statistics_update_the_variables_that_they_come_from():
    reuse = {"map": {"batch_norm/v2_mean": {"layer_output": "mean"}}}
    norm = {"class": "batch_norm", "masked_time": True, "momentum": 1.0, "param_version": 2, "reuse_params": reuse}
    net = Net({"mean": {"class": "variable", "shape": (4,), "trainable": False}, "output": norm})
    net(data=SEQS)
    assert_close(net.model.parameters()["mean/mean"], np.concatenate(SEQS).mean(0))


def test_a_subnetwork_shares_the_parameters_of_a_loop():
    layers = {"inner": LINEAR, "output": {"class": "copy", "from": "inner"}}
    second = {"class": "subnetwork", "subnetwork": layers, "from": "first", "reuse_params": "first"}
    net = Net({"first": {"class": "rec", "unit": layers}, "output": second})
    (weights,) = net.params.values()
    assert_close(net(data=SEQS).seqs[0], SEQS[0] @ weights @ weights)


def test_a_square_matrix_is_reduced_over_the_axis_with_priority():
    network = {
        "matrix": {"class": "variable", "shape": (FEATURE, FEATURE.copy(match_priority=1))},
        "output": {
            "class": "dot",
            "from": ["data", "matrix"],
            "reduce": FEATURE,
            "out_shape": {batch_dim, TIME, FEATURE},
        },
    }
    net = Net(network, NAMED)
    assert_close(net(data=SEQS).seqs[0], SEQS[0] @ net.params["matrix/matrix"].T)


@pytest.mark.parametrize(
    ("source", "stated", "fits"),
    [
        ("data:classes", {batch_dim, TIME, ImplicitSparseDim(LABELS)}, True),
        ("data:classes", {batch_dim, OptionalDim(TIME), OptionalDim(FEATURE)}, True),
        ("positions", {ImplicitDynSizeDim(batch_dim), TIME}, True),
        ("scalar", {}, True),
        ("positions", {}, False),
        ("data", {batch_dim, TIME, FEATURE, ImplicitSparseDim(LABELS)}, False),
        ("data:classes", {batch_dim, TIME, FEATURE}, False),
    ],
)
def test_out_shape(source, stated, fits):
    network = {"positions": {"class": "range_in_axis", "axis": TIME}, "scalar": {"class": "constant"}}
    network["output"] = {"class": "copy", "from": source, "out_shape": stated}
    if fits:
        assert "output" in plan(network, NAMED).nodes
    else:
        with pytest.raises(UserError, match="out_shape"):
            plan(network, NAMED)
