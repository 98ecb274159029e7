"""Forced alignment and the CTC loss as a layer, against an enumeration of all paths."""

import itertools

import numpy as np
import pytest

from tests.networks import Net, assert_close, random_seqs, softmax
from tfengine.errors import NetworkError

LOG_PROBS = {"class": "activation", "activation": "log_softmax", "from": "data"}
ALIGN = {"class": "forced_align", "align_target": "data:classes", "input_type": "log_prob", "from": "log_probs"}
SEQS, TARGETS = random_seqs([6, 3, 4, 2, 0, 1]), [[1, 1, 2], [2, 2], [2, 1, 2, 1], [], [], [1]]


def paths(log_probs, labels, blank, merge):
    """The score of each path that spells `labels`."""
    found = {}
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        merged = [label for label, _ in itertools.groupby(path)] if merge else path
        if [label for label in merged if label != blank] == list(labels):
            found[path] = log_probs[np.arange(len(path)), list(path)].sum()
    return found


def extern_data(blank):
    return {"data": {"dim": 4}, "classes": {"dim": 3 if blank == 3 else 4, "sparse": True}}


@pytest.mark.parametrize(("topology", "blank"), [("ctc", 3), ("rna", 3), ("ctc", 0)])
def test_forced_align_finds_the_best_path(topology, blank):
    align = ALIGN | {"topology": topology, "blank_idx": blank, "blank_included": blank != 3}
    network = {"log_probs": LOG_PROBS, "align": align}
    classes, scores = (
        Net(network | {"output": {"class": "copy", "from": name}}, extern_data(blank))(1e4, data=SEQS, classes=TARGETS)
        for name in ("align", "align/scores")
    )
    assert not np.any(classes.reports)
    for x, labels, found, score in zip(SEQS, TARGETS, classes.seqs, scores.seqs, strict=True):
        expected = paths(np.log(softmax(x)), labels, blank, topology == "ctc")
        assert tuple(found) == max(expected, key=expected.get)
        assert_close(score, max(expected.values()))


def test_forced_align_keeps_to_the_labels_where_their_probability_is_zero():
    net = Net({"output": ALIGN | {"topology": "ctc", "from": "data"}})
    only_blanks = np.tile(np.float32([-np.inf, -np.inf, -np.inf, 0]), (3, 1))
    assert net(data=[only_blanks], classes=[[1, 1]]).seqs[0].tolist() == [1, 3, 1]
    assert net(data=[only_blanks[:0]], classes=[[]]).seqs[0].tolist() == []


def test_forced_align_names_sequences_without_an_alignment():
    net = Net({"log_probs": LOG_PROBS, "output": ALIGN | {"topology": "ctc"}})
    result = net(data=random_seqs([2, 2, 2]), classes=[[1, 1], [1, 2], [3]])
    assert all(report.fatal for report in net.emitted.reports)
    assert [marked.tolist() for marked in result.reports] == [[False, False, True], [True, False, False]]


def test_forced_align_refuses_probabilities_as_log_probabilities():
    with pytest.raises(NetworkError, match=r'"input_type".*Use "prob"'):
        Net({"log_probs": LOG_PROBS | {"activation": "softmax"}, "output": ALIGN | {"topology": "rna"}})


@pytest.mark.parametrize(
    "options",
    [{}, {"blank_index": 0, "label_loop": False}, {"max_approx": True}, {"logits_normalized": True, "blank_index": 0}],
    ids=str,
)
def test_the_ctc_loss_layer_and_its_gradient(options):
    loss = {"class": "ctc_loss", "logits": "logits", "targets": "data:classes", "loss": "as_is", **options}
    blank = options.get("blank_index", 3)
    net = Net({"logits": {"class": "linear", "n_out": 4}, "output": loss}, extern_data(blank))

    def losses(bias):
        for x, labels in zip(SEQS, TARGETS, strict=True):
            logits = x.astype(float) @ net.params["logits/W"] + bias
            log_probs = logits if options.get("logits_normalized") else np.log(softmax(logits))
            scores = list(paths(log_probs, labels, blank, options.get("label_loop", True)).values())
            yield -max(scores) if options.get("max_approx") else -np.logaddexp.reduce(scores)

    result, bias = net(1e4, data=[*SEQS, SEQS[-1]], classes=[*TARGETS, [1, 2]]), net.params["logits/b"]
    assert_close(result.padded, [*losses(bias), 0])
    assert result.reports[1].tolist() == [False] * 6 + [True]
    slopes = [(sum(losses(bias + step)) - sum(losses(bias - step))) / 2e-5 for step in np.eye(4) * 1e-5]
    assert_close(result.gradients["logits/b"], slopes, 1e-4)


def test_training_via_the_soft_alignment_is_ctc_training():
    softmax_layer = {"class": "softmax", "n_out": 4, "from": "data"}
    options = {"align_layer": "posteriors", "loss_wrt_to_act_in": "softmax"}
    network = {
        "posteriors": {"class": "fast_bw", "align_target": "ctc", "input_type": "prob", "from": "output"},
        "output": softmax_layer | {"loss": "via_layer", "loss_opts": options},
    }
    found, expected = (
        Net(layers)(1e4, data=[*SEQS, SEQS[-1]], classes=[*TARGETS, [1, 2]])
        for layers in (network, {"output": softmax_layer | {"loss": "ctc"}})
    )
    assert_close(found.objective, expected.objective)
    for name, gradient in expected.gradients.items():
        assert_close(found.gradients[name], gradient)


def test_the_soft_alignment_weighs_each_path_by_its_scaled_score():
    layer = {"class": "fast_bw", "align_target": "ctc", "am_scale": 0.5, "min_prob": 0.2, "from": "log_probs"}
    result = Net({"log_probs": LOG_PROBS, "output": layer})(1e4, data=SEQS[:3], classes=TARGETS[:3])
    for x, labels, found in zip(SEQS[:3], TARGETS[:3], result.seqs, strict=True):
        scores = paths(0.5 * np.log(np.maximum(softmax(x), 0.2)), labels, 3, True)
        assert_close(found, np.tensordot(softmax(np.array([*scores.values()])), np.eye(4)[[*scores]], 1))
    with pytest.raises(NetworkError, match="RASR"):
        Net({"output": layer | {"align_target": "sprint", "sprint_opts": {}, "from": "data"}})
