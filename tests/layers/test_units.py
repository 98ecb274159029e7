"""The recurrent units and their options against NumPy: along time, unrolled, and step by step in a loop."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, random_seqs, sigmoid

WIDTH = 3


def native(x, cell, output, p):
    kernel = np.r_[p["W"], p["W_re"]] if "W_re" in p else p["W"]
    candidate, input_gate, forget_gate, output_gate = np.split(np.r_[x, output] @ kernel + p["b"], 4)
    cell = np.tanh(candidate) * sigmoid(input_gate) + cell * sigmoid(forget_gate)
    return cell, np.tanh(cell) * sigmoid(output_gate)


def peephole(x, old, output, p):
    p = {name.removeprefix("lstm_cell/"): value for name, value in p.items()}
    input_gate, candidate, forget_gate, output_gate = np.split(np.r_[x, output] @ p["kernel"] + p["bias"], 4)
    cell = sigmoid(forget_gate + 1 + p["w_f_diag"] * old) * old
    cell = np.clip(cell + sigmoid(input_gate + p["w_i_diag"] * old) * np.tanh(candidate), -0.3, 0.3)
    output = sigmoid(output_gate + p["w_o_diag"] * cell) * np.tanh(cell)
    return cell, np.clip(output @ p["projection/kernel"], -0.05, 0.05)


def elman(x, _, output, p):
    return None, np.maximum(np.r_[x, output] @ p["basic_rnn_cell/kernel"] + p["basic_rnn_cell/bias"], 0)


def highway(x, _, output, p):
    for level, from_input in enumerate([x @ p["W"] + p["b"], 0]):
        candidate, gate = np.split(from_input + output @ p[f"rhn_cell/depth_{level}/W"], 2)
        output = sigmoid(gate) * np.tanh(candidate) + (1 - sigmoid(gate)) * output
    return None, output


def one_matrix(x, cell, output, p):
    input_gate, candidate, forget_gate, output_gate = np.split(np.r_[x, output] @ p["W_ff_re"] + p["bias_ff_re"], 4)
    cell = np.tanh(candidate) * sigmoid(input_gate) + cell * sigmoid(forget_gate)
    return cell, np.tanh(cell) * sigmoid(output_gate)


UNITS = [
    ("vanillalstm", {}, native),
    ("nativelstmlowmem", {}, native),
    ("standardlstm", {"use_peepholes": True, "cell_clip": 0.3, "num_proj": WIDTH, "proj_clip": 0.05}, peephole),
    ("basicrnn", {"activation": "relu"}, elman),
    ("rhn", {"depth": 2, "dropout": 0.5}, highway),
    ("layernormvariantslstm", {"with_concat": True, "global_norm": False, "cell_norm": False}, one_matrix),
]


def run(step, x, params):
    p = {name.rpartition("rec/")[2]: value for name, value in params.items()}
    cell, outputs = np.zeros(WIDTH), [np.zeros(WIDTH)]
    for frame in x:
        cell, output = step(frame, cell, outputs[-1], p)
        outputs.append(output)
    return np.array(outputs)[1:]


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(("unit", "options", "step"), UNITS, ids=[unit for unit, *_ in UNITS])
def test_unit_follows_its_formula(unit, options, step, in_loop):
    network = {"output": {"class": "rec", "unit": unit, "unit_opts": options, "n_out": WIDTH}}
    if in_loop:
        network = {"output": {"class": "rec", "unit": network, "optimize_move_layers_out": False}}
    net, seqs = Net(network, training=False), random_seqs([4, 0, 6])
    for found, x in zip(net(data=seqs, fill=1e4).seqs, seqs, strict=True):
        assert_close(found, run(step, x, net.params))


@pytest.mark.parametrize("direction", [1, -1])
def test_an_unrolled_layer_gives_the_same_and_reports_longer_sequences(direction):
    layer = {"class": "rec", "n_out": WIDTH, "direction": direction, "unroll": True, "max_seq_len": 5}
    net, seqs = Net({"output": layer}), random_seqs([4, 0, 2])
    for found, x in zip(net(data=seqs, fill=1e4).seqs, seqs, strict=True):
        assert_close(found, run(native, x[::direction], net.params)[::direction])
    assert list(net(data=random_seqs([5, 6])).reports[0]) == [False, True]


def test_each_position_of_a_further_axis_is_a_sequence():
    split = {"class": "split_dims", "axis": "F", "dims": (2, 2)}
    net = Net({"split": split, "output": {"class": "rec", "n_out": WIDTH, "direction": -1, "from": "split"}})
    seqs = random_seqs([4, 0, 6])
    for found, x in zip(net(data=seqs, fill=1e4).seqs, seqs, strict=True):
        for index, part in enumerate(np.split(x, 2, 1)):
            assert_close(found[:, index], run(native, part[::-1], net.params)[::-1])


def test_without_input_projection_the_input_is_the_gates():
    net = Net({"output": {"class": "rec", "n_out": WIDTH, "input_projection": False}}, {"data": {"dim": 4 * WIDTH}})
    (x,) = random_seqs([4], 4 * WIDTH)
    assert_close(net(data=[x]).seqs[0], run(native, x, {**net.params, "W": np.eye(4 * WIDTH), "b": 0}))


def test_dropout_in_a_unit_has_one_mask_for_each_sequence():
    options = {"dropout": 0.3, "global_norm": False, "cell_norm": False}
    net = Net({"output": {"class": "rec", "unit": "layernormvariantslstm", "unit_opts": options, "n_out": 100}})
    dropped = [outputs == 0 for outputs in net(data=random_seqs([3, 9, 6])).seqs]  # a dropped cell stays empty
    assert all((rows == rows[0]).all() for rows in dropped)
    assert abs(np.mean([rows[0] for rows in dropped]) - 0.3) < 0.1
    assert (dropped[0][0] != dropped[1][0]).any()
