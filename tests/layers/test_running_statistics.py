"""Running statistics move only in training, and not in a frozen layer."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, random_seqs

NORM, MEAN = {"class": "batch_norm", "param_version": 2}, {"class": "accumulate_mean", "exp_average": 0.5}
SEQS = random_seqs([3, 8])


def frozen_forms(layer):
    return {
        "option": {"output": {**layer, "trainable": False}},
        "dict": {"output": layer, "#trainable": False},
        "subnetwork": {"output": {"class": "subnetwork", "subnetwork": {"output": layer}, "trainable": False}},
        "owner": {"owner": {**layer, "trainable": False}, "output": {**layer, "reuse_params": "owner"}},
    }


def moves(network, **settings):
    net = Net(network, **settings)
    net.model.run(net.model.side_effects(net.emitted), make_batch(data=SEQS), 0)
    return any(not np.array_equal(value, net.params[name]) for name, value in net.model.parameters().items())


@pytest.mark.parametrize("layer", [NORM, MEAN, {"class": "copy", "batch_norm": {"param_version": 2}}])
def test_statistics_move_only_in_training_and_unless_frozen(layer):
    assert moves({"output": layer})
    assert not moves({"output": layer}, training=False)
    assert [form for form, network in frozen_forms(layer).items() if moves(network)] == []


def test_returnns_batch_norm_is_one_switch_away():
    assert moves({"output": NORM}, training=False, batch_invariant=False)
    assert moves(frozen_forms(NORM)["option"], batch_invariant=False)


def test_a_frozen_batch_norm_gives_the_same_in_training():
    net = Net(frozen_forms(NORM)["option"])
    mean, variance, gamma, beta = (
        net.params[f"output/batch_norm/v2_{n}"] for n in ("mean", "variance", "gamma", "beta")
    )
    for x, found in zip(SEQS, net(data=SEQS).seqs, strict=True):
        assert_close(found, (x - mean) / np.sqrt(variance + 1e-3) * gamma + beta)


@pytest.mark.parametrize(
    ("options", "shape"), [({}, (1, 1, 2, 2)), ({"fused": True}, (4,)), ({"fused_bn": True}, (4,))]
)
def test_batch_norm_keeps_statistics_for_each_position_of_its_axes(options, shape):
    network = {
        "grid": {"class": "split_dims", "axis": "F", "dims": (2, 2), "from": "data"},
        "output": {"class": "batch_norm", "axes": "static", "momentum": 1.0, "param_version": 1, "from": "grid"},
    }
    network["output"] |= options
    net, seqs = Net(network), random_seqs([3, 9])
    frames, found = np.concatenate(seqs), np.concatenate(net(data=seqs, fill=1e4).seqs).reshape(-1, 4)
    gamma, beta = (net.params[f"output/batch_norm/{name}"].ravel() for name in ("gamma", "beta"))
    assert_close(found, (frames - frames.mean(0)) / np.sqrt(frames.var(0) + 1e-3) * gamma + beta)
    assert_close(net.model.parameters()["output/batch_norm/variance"], frames.var(0).reshape(shape))
