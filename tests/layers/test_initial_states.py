"""The forms of "initial_output", "initial_state" and "state", against NumPy."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, plan, random_seqs, sigmoid
from tfengine.errors import UserError

LENGTHS = [3, 0, 5]
hoisting = pytest.mark.parametrize("hoists", [False, True])


def lstm(x, p, prefix, cell, output):
    """Return the outputs and the last state."""
    outputs = []
    for frame in x:
        summed = frame @ p[prefix + "W"] + output @ p[prefix + "W_re"] + p[prefix + "b"]
        candidate, input_gate, forget_gate, output_gate = np.split(summed, 4)
        cell = np.tanh(candidate) * sigmoid(input_gate) + cell * sigmoid(forget_gate)
        output = np.tanh(cell) * sigmoid(output_gate)
        outputs.append(output)
    return np.reshape(outputs, (-1, len(output))), cell, output


def shifted(first, steps):
    return np.r_[first[None], steps][: len(steps)]


def previous(layer, **others):
    unit = {"inner": {"from": "data:source", **layer}, "output": {"class": "copy", "from": "prev:inner"}, **others}
    return {"output": {"class": "rec", "from": "data", "unit": unit}}


@hoisting
@pytest.mark.parametrize("given", ["var", "apply(0)"])
def test_learned_and_computed_initial_outputs(given, hoists):
    layer = {"class": "linear", "activation": "tanh", "n_out": 2, "initial_output": given}
    net, seqs = Net(previous(layer), optimize_move_layers_out=hoists), random_seqs(LENGTHS)
    p = {name.removeprefix("output/rec/inner/"): value for name, value in net.params.items()}
    first = p["init_inner_var"] if given == "var" else np.tanh(p["b"])
    for found, x in zip(net(data=seqs).seqs, seqs, strict=True):
        assert_close(found, shifted(first, np.tanh(x @ p["W"] + p["b"])))


def test_a_subnetwork_is_applied_to_zeros_as_a_whole():
    layers = {"a": {"class": "linear", "n_out": 2}, "output": {"class": "linear", "n_out": 3, "from": "a"}}
    net = Net(previous({"class": "subnetwork", "subnetwork": layers, "initial_output": "apply(0)"}))
    p = {name.removeprefix("output/rec/inner/"): value for name, value in net.params.items()}
    assert_close(net(data=random_seqs([2])).seqs[0][0], p["a/b"] @ p["output/W"] + p["output/b"])


def test_an_initial_output_that_nothing_reads_has_no_variable():
    unit = {"output": {"class": "linear", "n_out": 2, "initial_output": "var", "from": "data:source"}}
    assert len(plan({"output": {"class": "rec", "from": "data", "unit": unit}}).variables) == 2


@pytest.mark.parametrize("given", ["var", "ones", (0.5, "start"), {"c": "var", "h": None}, ["constant", "zeros"]])
def test_forms_of_the_initial_state(given):
    network = {
        "start": {"class": "reduce", "mode": "sum", "axes": "T", "from": "data"},
        "constant": {"class": "constant", "value": 2.0},
        "output": {"class": "rec", "unit": "lstm", "n_out": 4, "initial_state": given, "from": "data"},
    }
    net, seqs = Net(network), random_seqs(LENGTHS)
    parts = [given] * 2 if isinstance(given, str) else given.values() if isinstance(given, dict) else given
    for found, x in zip(net(data=seqs).seqs, seqs, strict=True):
        values = {"ones": 1, 0.5: 0.5, "start": x.sum(0), None: 0, "zeros": 0, "constant": 2}
        state = [
            net.params[f"output/rec/initial_{name}"] if part == "var" else np.zeros(4) + values[part]
            for name, part in zip("ch", parts, strict=True)
        ]
        assert_close(found, lstm(x, net.params, "output/rec/", *state)[0])


@hoisting
def test_prev_of_a_cell_starts_from_its_initial_state(hoists):
    layer = {"class": "rec", "unit": "lstm", "n_out": 2, "initial_state": "var"}
    net, seqs = Net(previous(layer), optimize_move_layers_out=hoists), random_seqs(LENGTHS)
    cell, output = (net.params[f"output/rec/inner/initial_{name}"] for name in "ch")
    for found, x in zip(net(data=seqs).seqs, seqs, strict=True):
        assert_close(found, shifted(output, lstm(x, net.params, "output/rec/inner/rec/", cell, output)[0]))


def test_a_recurrent_layer_as_initial_state_gives_its_last_state():
    encoder = {"class": "rec", "unit": "gru", "n_out": 3, "direction": -1, "from": "data"}
    last = {"class": "get_last_hidden_state", "n_out": 3, "key": None, "from": "encoder"}
    decoder, seqs = {"class": "rec", "unit": "gru", "n_out": 3, "from": "data"}, random_seqs(LENGTHS)
    direct, selected = (
        Net({"encoder": encoder, "last": last, "output": {**decoder, "initial_state": name}})(data=seqs).padded
        for name in ("encoder", "last")
    )
    assert_close(direct, selected)


@hoisting
def test_an_explicit_state_makes_one_step(hoists):
    cell = {"class": "rec", "unit": "lstm", "n_out": 2, "state": {"c": "base:prev:c", "h": "base:prev:output"}}
    unit = {
        "sub": {"class": "subnetwork", "from": "data:source", "subnetwork": {"output": {**cell, "from": "data"}}},
        "c": {"class": "get_last_hidden_state", "key": "c", "n_out": 2, "initial_output": 0.5, "from": "sub"},
        "output": {"class": "get_last_hidden_state", "key": 1, "n_out": 2, "from": "sub"},
    }
    net = Net({"output": {"class": "rec", "from": "data", "unit": unit}}, optimize_move_layers_out=hoists)
    seqs = random_seqs(LENGTHS)
    for found, x in zip(net(data=seqs).seqs, seqs, strict=True):
        assert_close(found, lstm(x, net.params, "output/rec/sub/output/rec/", np.full(2, 0.5), np.zeros(2))[0])


@pytest.mark.parametrize("place", ["alone", "hoisted", "in the loop"])
def test_a_part_of_the_state_passes_to_the_next_batch(place):
    layer = {"class": "rec", "unit": "lstm", "n_out": 2, "initial_state": {"c": "keep_over_epoch", "h": 1}}
    network, prefix = {"output": layer}, "output/rec/"
    if place != "alone":
        network, prefix = {"output": {"class": "rec", "unit": network}}, "output/rec/output/rec/"
    net, cells = Net(network, optimize_move_layers_out=place == "hoisted"), np.zeros((3, 2))
    for seed in range(3):
        seqs = random_seqs(np.roll(LENGTHS, seed), seed=seed)
        for row, found in enumerate(net(data=seqs, fill=5).seqs):
            expected, cells[row], _ = lstm(seqs[row], net.params, prefix, cells[row], np.ones(2))
            assert_close(found, expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"initial_state": "data"}, "for each of c, h"),
        ({"initial_state": [0, 0, 0]}, "for each of c, h"),
        ({"initial_state": "placeholder"}, "nothing would feed it"),
        ({"initial_state": ["data", 0]}, r'"c" has to be \[B, 2\]'),
        ({"initial_state": "keep_over_epoch_no_init"}, "not supported in training"),
        ({"initial_state": 1, "state": ["data", "data"]}, "Keep one"),
        ({"unroll": True}, "max_seq_len"),
        ({"input_projection": False}, "8 features"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(UserError, match=words):
        Net({"output": {"class": "rec", "unit": "lstm", "n_out": 2, **options}})
