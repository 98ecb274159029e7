"""Full-sum transducer training, written as the published recipes write it."""

import itertools

import numpy as np
import pytest

from tests.layers.test_search import hypotheses
from tests.networks import Net, assert_close, plan, random_seqs, softmax
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.legacy.data import Data
from tfengine.compat.legacy.transducer import rnnt_loss
from tfengine.config import Config
from tfengine.network.plan.loops.scheduling import LoopBody

BLANK = 3
EXTERN_DATA = {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}, "alignment": {"dim": 4, "sparse": True}}
SETTINGS = {"extern_data": EXTERN_DATA, "dialect": ReturnnDialect(Config())}


def full_sum(source, **_):
    log_probs, labels, encoder = (source(index, as_data=True, auto_convert=False) for index in range(3))
    arrays = [x.get_placeholder_as_batch_major() for x in (log_probs, labels)]
    return rnnt_loss(*arrays, encoder.get_sequence_lengths(), labels.get_sequence_lengths(), blank_label=BLANK)


def transducer(*, training, out_type=lambda **_: Data("loss", shape=()), **loop):
    """The label model is a sum of embeddings, so that NumPy can follow it."""
    embed = {"class": "linear", "n_out": 8, "with_bias": False, "from": "data"}
    label_model = {
        "class": "subnetwork",
        "subnetwork": {"embed": embed, "output": {"class": "cumsum", "from": "embed"}},
    }
    step = {
        "frame": {"class": "copy", "from": "data:source"},
        "label": {"class": "reinterpret_data", "set_sparse_dim": 3, "from": "prev:output"},
        "history": {"class": "masked_computation", "mask": "prev:emits", "unit": label_model, "from": "label"},
        "joint": {"class": "linear", "activation": "tanh", "n_out": 16, "from": ["frame", "history"]},
        "log_prob": {"class": "linear", "activation": "log_softmax", "n_out": 4, "from": "joint"},
        "output": {
            "class": "choice",
            "input_type": "log_prob",
            "beam_size": 4,
            "initial_output": 0,
            "from": "log_prob",
        },
        "emits": {"class": "compare", "kind": "not_equal", "value": BLANK, "initial_output": True, "from": "output"},
    }
    step["output"] |= {"target": "classes" if training else "alignment", "length_normalization": False}
    if training:
        step["history"]["masked_from"] = "base:labels"
        step["loss"] = {"class": "eval", "eval": full_sum, "out_type": out_type, "loss": "as_is"}
        step["loss"]["from"] = ["log_prob", "base:data:classes", "base:data:data"]
    else:  # a blank moves on to the next frame
        step["frame"] = {"class": "gather_nd", "position": "prev:t", "from": "base:data:data"}
        step["move"] = {"class": "switch", "condition": "emits", "true_from": 0, "false_from": 1}
        step["t"] = {"class": "cumsum", "from": "move"}
        step["end"] = {"class": "compare", "kind": "greater_equal", "from": ["t", "base:length"]}
        loop |= {"max_seq_len": "max_len_from('base:data') * 3", "include_eos": True}
    return {
        "labels": {"class": "prefix_in_time", "prefix": 0, "from": "data:classes"},
        "length": {"class": "length"},
        "output": {"class": "rec", "from": "data", "unit": step, **loop},
    }


def sum_over_alignments(x, labels, params):
    params = {name.removeprefix("output/rec/"): value.astype("float64") for name, value in params.items()}
    histories, total = params["history/embed/W"][[0, *labels]].cumsum(0), 0.0
    for places in itertools.combinations(range(len(x) + len(labels) - 1), len(labels)):
        t, u, probability = 0, 0, 1.0
        for step in range(len(x) + len(labels)):
            joint = np.tanh(np.r_[x[t], histories[u]] @ params["joint/W"] + params["joint/b"])
            probs = softmax(joint @ params["log_prob/W"] + params["log_prob/b"])
            probability *= probs[labels[u] if step in places else BLANK]
            t, u = (t, u + 1) if step in places else (t + 1, u)
        total += probability
    return -np.log(total)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {}),
        ({"out_type": {"shape": ()}}, {"batch_invariant": False}),
        ({"optimize_move_layers_out": False}, {}),
    ],
    ids=str,
)
def test_the_loss_and_its_gradient_are_those_of_the_sum_over_all_alignments(options, settings):
    net = Net(transducer(training=True, **options), **SETTINGS, **settings)
    seqs, targets = random_seqs([4, 2, 1]), [[1, 2], [2, 0, 1], []]

    def objective(params):
        return sum(sum_over_alignments(x, labels, params) for x, labels in zip(seqs, targets, strict=True))

    result = net(data=seqs, classes=targets, fill=50)
    assert_close(result.objective, objective(net.params))
    for name, gradient in result.gradients.items():
        direction = np.sign(gradient).astype("float64")
        above, below = (objective(net.params | {name: net.params[name] + h * direction}) for h in (1e-5, -1e-5))
        assert_close(np.abs(gradient).sum(), (above - below) / 2e-5, 1e-3)
    assert result.gradients.keys() == net.params.keys()


def test_training_needs_no_loop():
    assert not any(isinstance(item, LoopBody) for item in plan(transducer(training=True), **SETTINGS).order)


def test_a_tiny_model_learns_and_its_search_finds_more_labels_than_frames():
    targets = [[1, 2, 1], [2, 2], [0, 1, 2, 0]]
    net, seqs = Net(transducer(training=True), **SETTINGS), random_seqs([2, 3, 3])
    params, first = net.params, net(data=seqs, classes=targets).objective
    for _ in range(150):
        result = net(data=seqs, classes=targets)
        params = {name: value - 0.01 * np.sign(result.gradients[name]) for name, value in params.items()}
        net.model.variables.write(net.model.session, params)
    assert result.objective < 0.05 * first
    search = Net(transducer(training=False), training=False, search=True, **SETTINGS)
    search.model.variables.write(search.model.session, params)
    best = [next(iter(found)) for found in hypotheses(search, seqs)]
    assert [[label for label in path if label != BLANK] for path in best] == targets
