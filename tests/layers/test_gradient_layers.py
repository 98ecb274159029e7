"""Layers that change the objective or the gradients, and those that print."""

import logging

import numpy as np
import pytest

from tests.networks import Net, assert_close, random_seqs
from tfengine.compat.legacy.functions import py_print
from tfengine.errors import NetworkError

SEQS = random_seqs([3, 5])
FRAMES = np.concatenate(SEQS)
LINEAR = {"class": "linear", "n_out": 2, "with_bias": False}
SQUARES = {"class": "activation", "activation": "square", "loss": "as_is"}


def test_a_synthetic_gradient_replaces_the_true_one_and_learns_it():
    network = {
        "hidden": LINEAR | {"from": "data"},
        "guess": LINEAR | {"from": "data"},
        "cut": {"class": "synthetic_gradient", "gradient": "guess", "meta_loss_scale": 3.0, "from": "hidden"},
        "output": SQUARES | {"from": "cut"},
    }
    net = Net(network)
    result, guess, hidden = net(10.0, data=SEQS), FRAMES @ net.params["guess/W"], FRAMES @ net.params["hidden/W"]
    assert_close(result.gradients["hidden/W"], FRAMES.T @ guess)
    assert_close(result.gradients["guess/W"], 3 * FRAMES.T @ (2 * (guess - 2 * hidden)) / guess.size)


def test_tikhonov_regularization_penalises_the_gradient_of_the_input():
    network = {
        "input": {"class": "tikhonov_regularization", "meta_loss_scale": 0.1, "from": "data"},
        "hidden": LINEAR | {"from": "input"},
        "output": SQUARES | {"from": "hidden"},
    }
    net = Net(network, run={"native_kernels": False})
    result, weights = net(10.0, data=SEQS), net.params["hidden/W"].astype(float)

    def objective(w):
        return np.square(FRAMES @ w).sum() + 0.1 * np.square(2 * FRAMES @ w @ w.T).sum() / 2

    assert_close(result.objective, objective(weights))
    steps = np.eye(8).reshape(8, 4, 2) * 1e-5
    slopes = [(objective(weights + step) - objective(weights - step)) / 2e-5 for step in steps]
    assert_close(result.gradients["hidden/W"].ravel(), slopes)


def test_tikhonov_regularization_refuses_layers_without_second_derivatives():
    network = {
        "input": {"class": "tikhonov_regularization", "from": "data"},
        "output": {"class": "softmax", "loss": "ctc", "from": "input"},
    }
    with pytest.raises(NetworkError, match='layer "input": needs second derivatives'):
        Net(network)


def test_print_runs_although_nothing_reads_it(caplog):
    shown = {"class": "print", "extra_print_args": ["!"], "is_output_layer": True, "from": "data:classes"}
    with caplog.at_level(logging.INFO, "tfengine"):
        Net({"shown": shown, "output": {"class": "copy"}})(data=SEQS[:1], classes=[[2, 0, 1]])
    assert 'layer "shown": [[2 0 1]] !' in caplog.messages


def test_py_print_writes_the_first_calls_once_for_the_batch(caplog):
    def shown(source, **_):
        return py_print(source(0), ["labels", source(0)], first_n=2)

    net = Net({"output": {"class": "eval", "eval": shown, "from": "data:classes"}})
    with caplog.at_level(logging.INFO, "tfengine"):
        for label in range(3):
            assert net(classes=[[label], [1]]).padded.tolist() == [[label], [1]]
    assert [line.split() for line in caplog.messages] == [["labels", f"[[{label}]", "[1]]"] for label in (0, 1)]
