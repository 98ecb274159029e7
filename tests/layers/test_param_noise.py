"""Variational noise and dropout on parameters."""

import numpy as np
import pytest

from tests.networks import Net, assert_close

SIZE = 100
DATA = {"data": {"dim": SIZE}}
LINEAR = {"class": "linear", "n_out": SIZE, "with_bias": False, "from": "data"}


def weights_seen(net, **options):
    return net(data=[np.eye(SIZE, dtype="float32")], **options).seqs[0]


@pytest.mark.parametrize("as_key", [False, True])
def test_variational_noise_is_normal_and_follows_seed_and_step(as_key):
    option = {"param_variational_noise": 0.1}
    network, keys = ({"output": LINEAR}, option) if as_key else ({"output": LINEAR | option}, {})
    net = Net(network, DATA, **keys)
    noise = weights_seen(net) - net.params["output/W"]
    assert abs(noise.mean()) < 0.005 and abs(noise.std() - 0.1) < 0.005
    assert abs((abs(noise) < 0.1).mean() - 0.683) < 0.02
    assert np.array_equal(weights_seen(net), weights_seen(net))
    assert not np.array_equal(weights_seen(net), weights_seen(net, step=1))
    assert not np.array_equal(weights_seen(net), weights_seen(Net(network, DATA, run={"random_seed": 7}, **keys)))
    assert_close(weights_seen(Net(network, DATA, training=False, **keys)), net.params["output/W"])


def test_dropout_scales_the_kept_weights_and_their_gradients():
    network = {"output": LINEAR | {"param_dropout": 0.25, "loss": "as_is"}}
    net = Net(network, DATA)
    result = net(data=[np.eye(SIZE, dtype="float32")])
    mask = (result.seqs[0] != 0) / 0.75
    assert abs((mask == 0).mean() - 0.25) < 0.02
    assert_close(result.seqs[0], net.params["output/W"] * mask)
    assert_close(result.gradients["output/W"], mask)


@pytest.mark.parametrize("option", [{"param_dropout": 0}, {"param_dropout_min_ndim": 3}])
def test_a_layer_overrides_the_key(option):
    net = Net({"output": LINEAR | option}, DATA, param_dropout=0.5)
    assert_close(weights_seen(net), net.params["output/W"])


def test_a_loop_passes_its_noise_to_its_layers_and_keeps_it_for_all_steps():
    loop = {"class": "rec", "unit": {"output": LINEAR}, "param_variational_noise": 0.1, "from": "data"}
    net = Net({"output": loop}, DATA, optimize_move_layers_out=False)
    first, second = net(data=[np.ones((2, SIZE), "float32")]).seqs[0]
    assert_close(first, second)
    assert (first - net.params["output/rec/output/W"].sum(0)).std() > 0.5


def test_layers_that_share_a_variable_draw_their_own_noise_and_statistics_get_none():
    network = {
        "first": LINEAR,
        "second": LINEAR | {"reuse_params": "first"},
        "output": {"class": "combine", "kind": "sub", "from": ["first", "second"]},
    }
    assert abs(weights_seen(Net(network, DATA, param_variational_noise=0.1)).std() - 0.1 * 2**0.5) < 0.01
    mean = Net({"output": {"class": "accumulate_mean", "exp_average": 0.0}}, DATA, param_variational_noise=0.1)
    assert_close(weights_seen(mean), mean.params["output/mean_1"])
