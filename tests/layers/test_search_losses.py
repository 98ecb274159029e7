"""Losses that need more than an output and its target."""

import numpy as np
import pytest

from tests.layers.test_search import decoder, params_for
from tests.networks import Net, assert_close, make_batch, random_seqs, softmax
from tfengine.errors import NetworkError
from tfengine.inference.hypotheses import edit_distance

TARGETS = [[1, 2, 0], [2, 2, 0]]


def trained_on_search(*, cheating=False, **options):
    network = decoder(beam_size=3, length_normalization=False, cheating=cheating)
    network["output"]["unit"]["prob"] |= {"loss_only_on_non_search": True, "loss_scale": 0}
    options |= {"loss": {"class": "edit_distance"}, "loss_kind": "error"}
    network["risk"] = {"class": "copy", "from": "extra.search:output", "loss": "expected_loss", "loss_opts": options}
    net = Net(network)
    net.params = params_for(net)
    net.model.variables.write(net.model.session, net.params)
    return net


def beams(net, seqs):
    """Labels [beam, B, T], and scores [beam, B]."""
    fetches = [net.emitted.outputs["risk"].raw_tensor, net.emitted.beams["risk"].scores]
    labels, scores = net.model.run(fetches, make_batch(data=seqs, classes=TARGETS), 0)
    return labels.T.reshape(3, 2, -1), scores


def test_the_expected_loss_and_its_gradient():
    net, seqs = trained_on_search(subtract_average_loss=False, norm_scores_stop_gradient=False), random_seqs([4, 2])
    result, (labels, scores) = net(data=seqs, classes=TARGETS), beams(net, seqs)
    edits = [[edit_distance(found, target) for found, target in zip(row, TARGETS, strict=True)] for row in labels]
    assert_close(result.objective, (softmax(scores, 0) * edits).sum() / 3)
    for name in ("keys/W", "output/rec/prob/b"):
        direction, values = np.sign(result.gradients[name]), []
        for step in (1e-3, -1e-3):
            net.model.variables.write(net.model.session, net.params | {name: net.params[name] + step * direction})
            values.append(net(data=seqs, classes=TARGETS).objective)
        assert_close((values[0] - values[1]) / 2e-3, np.abs(result.gradients[name]).sum(), 2e-3)
        assert np.abs(result.gradients[name]).sum() > 0.01


def test_cheating_keeps_the_target_in_the_beam():
    labels, _ = beams(trained_on_search(cheating="exclusive"), random_seqs([4, 2]))
    assert labels[-1].tolist() == TARGETS
    assert not (labels[:-1] == TARGETS).all(-1).any()


def sampled(**options):
    layer = {"class": "softmax", "use_transposed_weights": True, "loss": "sampling_loss", "loss_opts": options}
    return {"hidden": {"class": "linear", "n_out": 2}, "output": {**layer, "from": "hidden"}}


@pytest.mark.parametrize("in_loop", [False, True])
def test_the_sampled_softmax_estimates_the_full_one(in_loop):
    extern_data = {"data": {"dim": 4}, "classes": {"dim": 300, "sparse": True}}
    data, values = {"data": random_seqs([9, 5]), "classes": [range(9), range(100, 105)]}, []
    for options in ({"use_full_softmax": True}, {"num_sampled": 60}):
        network = {"output": {"class": "rec", "unit": sampled(**options)}} if in_loop else sampled(**options)
        net = Net(network, extern_data)
        values.append([net(step=step, **data).objective for step in range(30)])
    assert len(set(values[0])) == 1 < len(set(values[1]))
    # The right label's logit is corrected too, although it is always there. That can only lower the loss.
    assert 0.8 * values[0][0] < np.mean(values[1]) < 1.01 * values[0][0]


@pytest.mark.parametrize("options", [{}, {"nce_loss": True}], ids=str)
def test_outside_training_a_sampled_loss_is_exact(options):
    net = Net(
        sampled(num_sampled=2, **options), {"data": {"dim": 4}, "classes": {"dim": 30, "sparse": True}}, training=False
    )
    result = net(data=random_seqs([9]), classes=[range(9)])
    assert_close(result.losses["output"]["value"], -np.log(result.seqs[0].diagonal()).sum())
    assert result.losses["output"]["error"] == (result.seqs[0].argmax(1) != range(9)).sum()


def test_the_sampled_loss_needs_its_layout():
    network = sampled(num_sampled=2)
    network["output"]["use_transposed_weights"] = False
    with pytest.raises(NetworkError, match="use_transposed_weights"):
        Net(network)
