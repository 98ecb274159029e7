"""The key "maximize_grad_norm", against finite differences of the gradients' norm."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, random_seqs
from tfengine.training.update.gradients import global_norm, loss_gradients, with_norm_maximization


@pytest.mark.parametrize("options", [{}, {"unit": "gru"}, {"unroll": True, "max_seq_len": 3}])
def test_the_added_gradient_is_that_of_the_norm(options):
    network = {
        "hidden": {"class": "rec", "n_out": 2, **options},
        "output": {"class": "softmax", "loss": "ce", "from": "hidden"},
    }
    net = Net(network, run={"maximize_grad_norm": 0.5})
    model, batch = net.model, make_batch(data=random_seqs([3, 2]), classes=[[0, 2, 1], [1, 1]])
    with model.graph.as_default():
        plain = loss_gradients(model, net.emitted.objective)
        total, norm = with_norm_maximization(model, plain, 0.5, includes_l2=True), global_norm(plain)
    plain_values, total_values = model.run([plain, total], batch, 0)
    for name, value in net.params.items():
        direction, norms = np.random.default_rng(0).normal(size=value.shape).astype("float32"), []
        for distance in (-0.01, 0.01, 0):
            model.variables.write(model.session, {name: value + distance * direction})
            norms.append(model.run(norm, batch, 0))
        found = np.sum((total_values[name] - plain_values[name]) * direction)
        assert_close(found, -0.5 * (norms[1] - norms[0]) / 0.02, 2e-3)
