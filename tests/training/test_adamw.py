"""AdamW against torch.optim.AdamW."""

import numpy as np
import pytest
import torch

from tests.networks import Net, make_batch, plan
from tfengine.config.keys.settings import UpdateSettings
from tfengine.training.steps import make_stepper
from tfengine.training.update.optimizers import choose_optimizer

DATA = {"data": {"dim": 6, "sparse": True}, "classes": {"dim": 3, "sparse": True}}
NETWORK = {
    "embed": {"class": "linear", "n_out": 4, "from": "data"},
    "norm": {"class": "layer_norm", "epsilon": 1e-5, "from": "embed"},
    "output": {"class": "softmax", "loss": "ce", "loss_scale": 1e-7, "from": "norm"},
}


@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.3, "beta2": 0.9, "epsilon": 1e-7, "decay_biases_and_norms": True}], ids=str
)
def test_the_updates_are_those_of_pytorch(options):
    """The loss is scaled down until epsilon matters. Each batch reads other rows of the embedding."""
    net, settings = Net(NETWORK, DATA, training=False), UpdateSettings(optimizer={"class": "AdamW", **options})
    updater = make_stepper(net.model, choose_optimizer(settings, 0), settings).updater
    updater.reset()
    theirs = {name: torch.tensor(value, requires_grad=True) for name, value in net.params.items()}
    vectors = {"params": [x for x in theirs.values() if x.ndim == 1]} | ({} if options else {"weight_decay": 0})
    their_options = {"weight_decay": 0.3, "betas": (0.9, 0.9), "eps": 1e-7} if options else {}
    matrices = {"params": [x for x in theirs.values() if x.ndim == 2]}
    optimizer = torch.optim.AdamW([matrices, vectors], 0.1, **their_options)
    random = np.random.default_rng(0)
    for _ in range(6):
        data, classes = random.integers(6, size=3), random.integers(3, size=3)
        updater.step([], make_batch(data=[data], classes=[classes]), epoch=1, rate=0.1)
        embedded = theirs["embed/W"][data] + theirs["embed/b"]
        normed = torch.nn.functional.layer_norm(embedded, [4], theirs["norm/scale"], theirs["norm/bias"])
        logits = normed @ theirs["output/W"] + theirs["output/b"]
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(logits, torch.tensor(classes), reduction="sum") * 1e-7).backward()
        optimizer.step()
    for name, value in net.model.parameters().items():
        np.testing.assert_allclose(value, theirs[name].detach().numpy(), atol=2e-5, err_msg=name)


def test_the_vectors_of_batch_norm_do_not_decay_but_a_matrix_of_one_column_does():
    network = {
        "norm": {"class": "batch_norm", "param_version": 0},
        "output": {"class": "linear", "n_out": 1, "from": "norm"},
    }
    optimizer, variables = choose_optimizer(UpdateSettings(optimizer="adamw"), 0), plan(network).variables
    assert max(len(variable.param.shape) for variable in variables.values()) == 3
    assert [name for name, variable in variables.items() if optimizer.decay_of(variable.param)] == ["output/W"]


def test_the_key_optimizer_epsilon_applies_if_it_is_set():
    assert choose_optimizer(UpdateSettings(optimizer="adamw", optimizer_epsilon=1e-3), 0).epsilon == 1e-3
