import numpy as np
import pytest

from tests.networks import Net, assert_close, random_seqs, sigmoid


def plain_lstm(x, p, unit):
    """One sequence, frame by frame, in float64."""
    if unit == "lstm":
        kernel, bias, order, forget_bias = np.r_[p["output/rec/W"], p["output/rec/W_re"]], p["output/rec/b"], [0, 1], 0
    else:
        kernel, bias, order, forget_bias = p["output/rec/lstm_cell/kernel"], p["output/rec/lstm_cell/bias"], [1, 0], 1
    output = cell = np.zeros(len(bias) // 4)
    outputs = []
    for frame in x:
        blocks = np.split(np.r_[frame, output] @ kernel + bias, 4)
        cell = np.tanh(blocks[order[0]]) * sigmoid(blocks[order[1]]) + cell * sigmoid(blocks[2] + forget_bias)
        output = np.tanh(cell) * sigmoid(blocks[3])
        outputs.append(output)
    return np.reshape(outputs, (len(x), len(output)))


def lstm_network(unit, direction, width=2, **options):
    return {
        "in": {"class": "linear", "n_out": 2},
        "output": {"class": "rec", "unit": unit, "n_out": width, "direction": direction, "from": "in", **options},
        "cost": {"class": "linear", "activation": "square", "n_out": 1, "loss": "as_is", "from": "output"},
    }


def plain_outputs(seqs, p, unit, direction):
    return [plain_lstm((x @ p["in/W"] + p["in/b"])[::direction], p, unit)[::direction] for x in seqs]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("unit", "native"), [("lstm", True), ("lstm", False), ("standardlstm", True), ("zoneoutlstm", True)]
)
def test_outputs_and_gradients_on_ragged_batches(unit, native, direction):
    net = Net(lstm_network(unit, direction), run={"native_kernels": native})
    params = {name: value.astype("float64") for name, value in net.params.items()}
    for lengths in ([3, 0, 6, 1, 6, 2], [1], [0, 0], [4, 4]):
        seqs = random_seqs(lengths)
        result = net(data=seqs, fill=1e4)
        for row, expected in enumerate(plain_outputs(seqs, params, unit, direction)):
            assert_close(result.seqs[row], expected)
            assert not result.padded[len(expected) :, row].any()
        for name, value in params.items():
            slopes = np.zeros_like(value)
            for index in np.ndindex(value.shape):
                for sign in (1, -1):
                    moved = {**params, name: value.copy()}
                    moved[name][index] += sign * 1e-6
                    frames = np.concatenate(plain_outputs(seqs, moved, unit, direction))
                    slopes[index] += sign * np.sum((frames @ moved["cost/W"] + moved["cost/b"]) ** 2) / 2e-6
            assert_close(result.gradients[name], slopes)


def test_a_width_whose_weights_are_spaced_out():
    net, seqs = (
        Net(lstm_network("lstm", 1, width=256), training=False, run={"native_kernels": False}),
        random_seqs([3, 2]),
    )
    for found, expected in zip(net(data=seqs).seqs, plain_outputs(seqs, net.params, "lstm", 1), strict=True):
        assert_close(found, expected)


def test_zoneout_keeps_old_state_at_random_in_training():
    options = {"zoneout_factor_output": 0.3, "use_zoneout_output": True}
    (outputs,) = Net(lstm_network("zoneoutlstm", 1, width=20, unit_opts=options))(data=random_seqs([200])).seqs
    assert abs((np.abs(np.diff(outputs, axis=0)) < 1e-7).mean() - 0.3) < 0.04


def test_recurrent_weight_dropout_spares_the_first_frame_and_evaluation():
    network, seqs = lstm_network("lstm", 1, width=8, unit_opts={"rec_weight_dropout": 0.5}), random_seqs([5])
    net = Net(network)
    (expected,), (trained,) = plain_outputs(seqs, net.params, "lstm", 1), net(data=seqs).seqs
    assert_close(Net(network, training=False)(data=seqs).seqs[0], expected)
    assert_close(trained[0], expected[0])
    assert np.abs(trained[1:] - expected[1:]).max() > 1e-3
