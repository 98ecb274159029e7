"""Logits stay beside their value, so a logarithm is exact where the probability rounds to 0."""

import numpy as np
import pytest

from tests.networks import Net, assert_close

ROW = np.array([0, -60, -200, -1], "float32")
EXACT = {"softmax": ROW - np.logaddexp.reduce(ROW), "sigmoid": -np.logaddexp(0, -ROW), "exp": ROW}
LOG = {"class": "eval", "eval": "safe_log(source(0))"}


def routes(activation):
    prob = {"class": "activation", "activation": activation, "from": "data"}
    loop = {"class": "rec", "from": "data", "optimize_move_layers_out": False}
    return {
        "direct": {"last": prob},
        "formula": {"last": {"class": "eval", "eval": f"tf.math.{activation}(source(0))", "from": "data"}},
        "moved": {
            "prob": prob,
            "turned": {"class": "swap_axes", "axis1": "T", "axis2": "F", "from": "prob"},
            "wider": {"class": "expand_dims", "axis": "spatial", "from": "turned"},
            "narrow": {"class": "squeeze", "axis": "auto", "from": "wider"},
            "last": {"class": "transpose", "perm": ["B", "T"], "from": "narrow"},
        },
        "out of a loop": {"last": {**loop, "unit": {"output": prob}, "back_prop": False}},
        "through a loop": {"prob": prob, "last": {**loop, "from": "prob", "unit": {"output": {"class": "copy"}}}},
    }


@pytest.mark.parametrize("route", routes("exp"))
@pytest.mark.parametrize("activation", EXACT)
def test_safe_log_is_exact(activation, route):
    network = {**routes(activation)[route], "output": {**LOG, "from": "last"}}
    net = Net(network, debug_add_check_numerics_on_output=route == "moved")
    for found in net(data=[np.tile(ROW, (length, 1)) for length in (1, 3)]).seqs:
        assert_close(found, np.tile(EXACT[activation], (len(found), 1)))


def test_a_changed_value_has_no_logits():
    network = {**routes("softmax")["direct"], "output": {**LOG, "eval": "safe_log(source(0) / 2)", "from": "last"}}
    assert_close(Net(network)(data=[ROW[None]]).seqs[0][0], np.maximum(EXACT["softmax"] - np.log(2), np.log(1e-20)))
