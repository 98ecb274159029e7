"""The layer "loss", BLEU, the generic cross entropy and the losses for embeddings, against NumPy and sacrebleu."""

import numpy as np
import pytest
import sacrebleu

from tests.networks import Net, assert_close, random_seqs, sigmoid, softmax
from tfengine.errors import NetworkError

SEQS, LABELS = random_seqs([3, 1, 4]), [[0, 2, 1], [1], [2, 2, 0, 1]]
CLASSES = {"classes": {"dim": 3, "sparse": True}}


@pytest.mark.parametrize("place", ["outside", "hoisted", "stepwise"])
@pytest.mark.parametrize("part", ["ce", "ce/loss", "ce/error"])
def test_the_loss_layer_gives_each_frame_its_value(place, part):
    layers = {
        "prob": {"class": "softmax", "n_out": 3, "from": "data"},
        "ce": {"class": "loss", "loss_": "ce", "from": "prob"},
        "output": {"class": "copy", "from": part},
    }
    network = layers if place == "outside" else {"output": {"class": "rec", "unit": layers, "from": "data"}}
    net = Net(network, optimize_move_layers_out=place == "hoisted")
    params = {name[-1]: value for name, value in net.params.items()}
    for x, labels, found in zip(SEQS, LABELS, net(1e4, data=SEQS, classes=LABELS).seqs, strict=True):
        probs = softmax(x @ params["W"] + params["b"])
        losses = -np.log(probs[np.arange(len(x)), labels])
        assert_close(found, (probs.argmax(1) != labels) * 1.0 if part == "ce/error" else losses)


def test_the_loss_layer_refuses_a_loss_on_whole_sequences():
    with pytest.raises(NetworkError, match='"ctc" has no value for each frame'):
        Net({"output": {"class": "loss", "loss_": "ctc", "from": "data"}})


def test_generic_ce_normalises_the_output():
    net = Net({"output": {"class": "linear", "activation": "sigmoid", "loss": "generic_ce"}})
    outputs = sigmoid(np.concatenate(SEQS) @ net.params["output/W"] + net.params["output/b"])
    probs, wanted = outputs / outputs.sum(1, keepdims=True), np.eye(3)[np.concatenate(LABELS)]
    result = net(1e4, data=SEQS, classes=LABELS)
    assert_close(result.objective, -(wanted * np.log(probs)).sum())
    assert_close(result.gradients["output/b"], ((1 - outputs) * (probs - wanted)).sum(0))


def test_bleu_is_sacrebleus_sentence_score():
    random, data = np.random.default_rng(0), {key: {"dim": 3, "sparse": True} for key in ("data", "classes")}
    found, wanted = ([random.integers(0, 3, size) for size in sizes] for sizes in ([4, 9, 12, 0], [7, 9, 5, 3]))
    net = Net({"output": {"class": "copy", "loss": "bleu", "target": "classes", "from": "data"}}, data)
    texts = [[" ".join(map(str, labels)) for labels in pair] for pair in zip(found, wanted, strict=True)]
    expected = sum(sacrebleu.sentence_bleu(hypothesis, [reference]).score for hypothesis, reference in texts) / 100
    assert expected > 0.3
    assert_close(net(data=found, classes=wanted).losses["output"]["error"], -expected)


def test_deep_clustering_compares_affinity_matrices():
    options = {"embedding_dimension": 3, "nr_of_sources": 2}
    network = {"output": {"class": "copy", "loss": "deep_clustering", "loss_opts": options, "target": "shares"}}
    embeddings, shares = random_seqs([3, 5], 6), random_seqs([3, 5], 4, seed=1)
    result = Net(network, {"data": {"dim": 6}, "shares": {"dim": 4}})(1e4, data=embeddings, shares=shares)
    pairs = [(v.reshape(-1, 3), y.reshape(-1, 2)) for v, y in zip(embeddings, shares, strict=True)]
    assert_close(result.objective, sum(np.square(v @ v.T - y @ y.T).sum() for v, y in pairs))


def test_the_triplet_loss_covers_all_pairs_also_those_of_label_0():
    loss = {"loss": "triplet_loss", "loss_opts": {"margin": 0.8}, "target": "classes"}
    net = Net({"output": {"class": "reduce", "mode": "sum", "axis": "T", **loss}}, {"data": {"dim": 6}, **CLASSES})
    seqs, labels = random_seqs([2, 3], 6), [[0, 0, 1], [1, 1, 2]]
    points = np.reshape([x.sum(0) for x in seqs], (6, 2))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    examples = list(zip(points, np.ravel(labels), strict=True))
    costs = [1 - x @ y if a == b else max(0.8 - (1 - x @ y), 0) for x, a in examples for y, b in examples]
    assert_close(net(data=seqs, classes=labels).objective, sum(costs) / 2)


@pytest.mark.parametrize(
    ("options", "count"),
    [({"custom_inv_norm_factor": "length"}, 3 + 1 + 4 + 3), ({"custom_norm_factor": 0.25}, 4)],
)
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_loss_may_be_normalised_by_another_count(options, count, in_loop):
    options = options | {"use_normalized_loss": True, "use_flatten_frames": False}
    layer = {"class": "copy", "loss": "as_is", "loss_opts": options, "from": "data"}
    if in_loop:
        options |= {key: f"base:{name}" for key, name in options.items() if isinstance(name, str)}
        layer = {"class": "rec", "unit": {"output": layer}, "from": "data"}
    length = {"class": "eval", "eval": "source(0) + 1", "from": "frames"}
    result = Net({"frames": {"class": "length"}, "length": length, "output": layer})(1e4, data=SEQS)
    assert_close(result.objective, np.concatenate(SEQS).sum() / count)
    assert [sums["count"] for sums in result.losses.values()] == [count]


def test_the_edit_distance_may_decode_ctc_and_map_labels():
    options = {"ctc_decode": True, "output_in_log_space": True, "label_map": {0: None, 1: 2, 2: 2}}
    net = Net({"output": {"class": "copy", "loss": "edit_distance", "loss_opts": options, "target": "classes"}})
    scores = 30 * np.eye(4, dtype="float32")[[1, 1, 3, 0, 2, 3, 2]]  # 1 0 2 2, which is mapped to 2 2 2
    assert net(data=[scores], classes=[[2, 0, 0, 1]]).losses["output"]["error"] == 1


def test_a_framewise_loss_passes_over_a_spare_axis_of_size_1():
    layer = {"class": "softmax", "loss": "ce", "from": "data"}
    wider = {"wider": {"class": "split_dims", "axis": "F", "dims": (1, 4)}, "output": layer | {"from": "wider"}}
    found, expected = (Net(network)(1e4, data=SEQS, classes=LABELS) for network in (wider, {"output": layer}))
    assert found.padded.ndim == 4
    assert found.losses["output"] == pytest.approx(expected.losses["output"])


@pytest.mark.parametrize("owner", [{"class": "rec"}, {"class": "subnetwork"}], ids=str)
def test_the_loss_scale_of_a_loop_or_subnetwork_scales_the_losses_inside(owner):
    inner = {"output": {"class": "copy", "loss": "as_is", "loss_scale": 3, "from": "data"}}
    layer = owner | {"unit" if owner["class"] == "rec" else "subnetwork": inner, "loss_scale": 0.5, "from": "data"}
    assert_close(Net({"output": layer})(data=SEQS).objective, 1.5 * np.concatenate(SEQS).sum())
