"""The layers that give edit distances, against the scorer's plain dynamic program."""

import numpy as np
import pytest

from tests.networks import Net, make_batch, plan, random_seqs
from tfengine.inference.hypotheses import edit_distance

DATA = {"data": {"dim": 4, "sparse": True}, "classes": {"dim": 3, "sparse": True}}
HYPOTHESES, TARGETS = [[0, 3, 1, 1, 2], [2], [1, 0, 3]], [[0, 1, 2], [1, 1, 0, 2, 2], []]
AGAINST = {"target": "layer:base:data:classes", "blank_idx": 3}


def row(labels, target):
    labels = [label for label in labels if label != 3]
    return [edit_distance(labels, target[:end]) for end in range(len(target) + 1)]


def completions(labels, target, classes):
    return [min(row([*labels, label], target)) for label in range(classes)]


def test_edit_distance_broadcasts_other_axes():
    network = {
        "twice": {"class": "stack", "from": ["data", "data"]},
        "output": {"class": "edit_distance", "a": "twice", "b": "data:classes"},
    }
    found = Net(network, DATA)(data=HYPOTHESES, classes=TARGETS).seqs
    assert np.array_equal(found, [[edit_distance(*pair)] * 2 for pair in zip(HYPOTHESES, TARGETS, strict=True)])


@pytest.mark.parametrize("hoists", [False, True])
def test_the_table_and_the_optimal_completions_of_each_step(hoists):
    unit = {
        "table": {"class": "edit_distance_table", "from": "data:source", **AGAINST},
        "best": {"class": "optimal_completions", "from": "prev:table", **AGAINST},
    }
    for name in unit:
        loop = {"class": "rec", "unit": unit | {"output": {"class": "copy", "from": name}}, "from": "data"}
        found = Net({"output": loop}, DATA, optimize_move_layers_out=hoists)(data=HYPOTHESES, classes=TARGETS).seqs
        for labels, target, steps in zip(HYPOTHESES, TARGETS, found, strict=True):
            ends = range(len(labels))
            if name == "table":
                assert steps.tolist() == [row(labels[: end + 1], target) for end in ends]
            else:
                assert steps.tolist() == [completions(labels[:end], target, 4) for end in ends]


def test_they_follow_the_hypotheses_of_a_search():
    against = {"target": "layer:base:data:classes"}
    unit = {
        "prob": {"class": "softmax", "target": "classes", "from": ["data:source"]},
        "output": {"class": "choice", "target": "classes", "beam_size": 3, "initial_output": 0, "from": "prob"},
        "table": {"class": "edit_distance_table", "from": "output", **against},
        "best": {"class": "optimal_completions", "from": "prev:table", **against},
    }
    network = {"loop": {"class": "rec", "unit": unit, "from": "data"}}
    network["labels"] = {"class": "copy", "from": "extra.search:loop", "is_output_layer": True}
    network["output"] = {"class": "copy", "from": "extra.search:loop/best"}
    assert plan(network).outputs["output"].dim == 3
    net, targets = Net(network), TARGETS[:2]
    fetches = [net.emitted.outputs[name].raw_tensor for name in ("labels", "output")]
    labels, best = net.model.run(fetches, make_batch(data=random_seqs([4, 4]), classes=targets), 0)
    assert len({tuple(column) for column in labels.T}) > 3
    for index, hypothesis in enumerate(labels.T.tolist()):
        assert best[:, index].tolist() == [completions(hypothesis[:end], targets[index % 2], 3) for end in range(4)]
