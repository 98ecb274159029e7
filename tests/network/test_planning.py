"""What is known about a network before there is a graph, and what is wrong with it."""

import re

import numpy as np
import pytest

from tests.networks import plan
from tfengine.errors import NetworkError, UserError
from tfengine.network.protocol.initializers import initial_value
from tfengine.tensor import Dim, batch_dim

LEFT, RIGHT = Dim(5, name="left"), Dim(5, name="right")


def linear(source="data", **options):
    return {"class": "linear", "n_out": 5, "from": source, **options}


def test_only_what_outputs_and_losses_need_is_built():
    network = {"a": linear(), "unused": {"class": "nonsense"}, "side": linear(loss="as_is"), "output": linear("a")}
    assert list(plan(network).nodes) == ["a", "output", "side"]
    assert plan(network).data_keys == ["data"]


def test_a_chain_deeper_than_the_recursion_limit():
    network = {f"l{i}": {"class": "copy", "from": f"l{i - 1}" if i else "data"} for i in range(3000)}
    assert len(plan({**network, "output": linear("l2999")}).nodes) == 3001


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        (linear("hiden"), ['"block/output"', '"from"', '"hiden"', 'Did you mean "hidden"']),
        (linear("hidden", activaton="tanh"), ['"block/output"', '"activaton"', 'Did you mean "activation"']),
        (linear("hidden", dropuot=0.1), ['"block/output"', '"dropuot"', 'Did you mean "dropout"']),
        ({"class": "lienar"}, ['"block/output"', '"lienar"', 'Did you mean "linear"']),
        (linear("outer"), ['Did you mean "base:outer"']),
    ],
)
def test_a_misspelt_name_inside_a_subnetwork_is_reported(inner, words):
    block = {"class": "subnetwork", "subnetwork": {"hidden": linear(), "output": inner}}
    with pytest.raises(NetworkError) as caught:
        plan({"outer": linear(), "block": block, "output": linear("block")})
    assert [word for word in words if word not in str(caught.value)] == []


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (linear("output"), 'cycle "output" -> "output"'),
        (linear("data:clases"), 'no key "clases". Did you mean "classes"'),
        (linear("prev:output"), "only inside the loop"),
        (linear(n_out="5"), "expected a whole number or None, found '5'"),
        (linear(n_out=None), '"n_out": missing'),
        (linear(activation="rleu"), 'Did you mean "relu"'),
        (linear(forward_weights_init="glorot_unifrom"), 'Did you mean "glorot_uniform"'),
        (linear(dropout=1.5), "below 1"),
        (linear(loss="cee"), 'Did you mean "ce"'),
        (linear(loss="ce"), "has size 3, but the output has 5"),
        (linear(loss="ctc"), "[B, T, 4]"),
        (linear(loss="ce", loss_opts={"label_smothing": 0.1}), 'Did you mean "label_smoothing"'),
        (linear(loss_scale=2), 'needs a "loss"'),
        (linear(out_shape={batch_dim}), '"out_shape"'),
        (linear(["data", "data:classes"]), 'cannot join "data:classes"'),
        ({"class": "copy", "n_out": 9}, "is 9, but the output is"),
        ({"class": "rec", "unit": "nativelstn2", "n_out": 2}, 'Did you mean "nativelstm2"'),
        ({"class": "rec", "unit": "gru", "n_out": 2, "unit_opts": {"forget_bias": 1}}, '"forget_bias": unknown'),
        ({"class": "squeeze", "axis": "F"}, '"data:feature" has size 4, not 1'),
        ({"class": "squeeze", "axis": "spatial_except_time"}, "allow_no_op"),
        ({"class": "split_dims", "axis": "F", "dims": (3, -1)}, "does not split"),
        ({"class": "conv", "filter_size": (3, 3), "padding": "same", "n_out": 2}, "the window has 2 axes"),
        ({"class": "conv", "filter_size": (3,), "n_out": 2}, '"padding": missing'),
        ("linear", "expected a dict"),
    ],
)
def test_bad_layers(layer, message):
    with pytest.raises(NetworkError, match=f'(?s)layer "output".*{re.escape(message)}'):
        plan({"output": layer})


def test_a_cycle_is_printed():
    with pytest.raises(NetworkError, match='"a" -> "b" -> "c" -> "a"'):
        plan({"a": linear("b"), "b": linear(["data", "c"]), "c": linear("a"), "output": linear("a")})


def test_what_newer_behavior_versions_demand():
    with pytest.raises(NetworkError, match='"from": missing'):
        plan({"output": {"class": "copy"}}, behavior_version=1)
    with pytest.raises(NetworkError, match="masked_time"):
        plan({"output": {"class": "batch_norm", "from": "data"}}, behavior_version=12, batch_invariant=False)


@pytest.mark.parametrize("behavior_version", [0, 21])
def test_named_axes_stay_apart_and_unnamed_ones_pair_by_size(behavior_version):
    named = {"a": linear(out_dim=LEFT), "b": linear(out_dim=RIGHT), "c": linear(), "d": linear()}
    named["dot"] = {"class": "dot", "reduce": "T", "from": ["a", "b"]}

    def output_of(layer):
        return plan({**named, "output": layer}, behavior_version=behavior_version).nodes["output"].output

    assert output_of(named["dot"]).dims == (batch_dim, LEFT, RIGHT)
    assert output_of({"class": "combine", "kind": "add", "from": ["c", "d"]}).batch_shape == (None, None, 5)
    for ambiguous in (
        {"class": "combine", "kind": "add", "from": ["dot", "c"]},
        {"class": "reduce", "mode": "sum", "axis": "dim:5", "from": "dot"},
    ):
        with pytest.raises(NetworkError, match=r"left\(5\) and right\(5\)"):
            output_of(ambiguous)


def test_an_outer_product_has_to_be_asked_for():
    network = {
        "a": linear(out_dim=LEFT),
        "b": linear(out_dim=RIGHT),
        "output": {"class": "combine", "kind": "add", "from": ["a", "b"]},
    }
    with pytest.raises(NetworkError, match=r"left\(5\) and right\(5\)"):
        plan(network, behavior_version=21)
    network["output"]["allow_broadcast_all_sources"] = True
    assert plan(network, behavior_version=21).nodes["output"].output.dims[2:] == (LEFT, RIGHT)


@pytest.mark.parametrize(
    ("spelling", "mean", "variance", "largest"),
    [
        ("glorot_uniform", 0, 2 / 900, (6 / 900) ** 0.5),
        ("xavier", 0, 2 / 900, (6 / 900) ** 0.5),
        ("glorot_normal", 0, 2 / 900, 2.28 * (2 / 900) ** 0.5),
        ("variance_scaling_initializer(mode='fan_in', distribution='uniform', scale=0.78)", 0, 0.78 / 300, 0.0884),
        ({"class": "VarianceScaling", "scale": 0.5, "mode": "fan_out"}, 0, 0.5 / 600, 2.28 * (0.5 / 600) ** 0.5),
        ("random_normal_initializer(mean=1.0, stddev=sqrt(0.01))", 1, 0.01, 2),
        ("constant_initializer(0.25)", 0.25, 0, 0.25),
    ],
)
def test_initializers(spelling, mean, variance, largest):
    values = initial_value(spelling, [3, 100, 200], np.random.default_rng(0))
    assert values.mean() == pytest.approx(mean, abs=2e-3)
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert np.abs(values).max() <= largest * 1.001


def test_orthogonal_initializer_and_a_misfit():
    values = initial_value("orthogonal", [4, 9], np.random.default_rng(0))
    np.testing.assert_allclose(values @ values.T, np.eye(4), atol=1e-6)
    with pytest.raises(UserError, match="cannot fill the shape"):
        initial_value(np.zeros(3), [4, 9], np.random.default_rng(0))
