"""A loop gives what the same layers give on whole sequences, whether or not they leave it."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, plan, random_seqs
from tfengine.errors import NetworkError
from tfengine.layers.elementwise import CombineLayer
from tfengine.network.plan.loops.scheduling import LoopBody

LENGTHS = [5, 1, 7, 0]
ATTENTION = {"class": "self_attention", "num_heads": 2, "total_key_dim": 6, "n_out": 4, "attention_left_only": True}
STATEFUL = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "n_out": 3},
    "gru": {"class": "rec", "unit": "gru", "n_out": 3, "initial_state": 0.5},
    "lstmblock": {"class": "rnn_cell", "unit": "lstmblock", "n_out": 3},
    "self_attention": ATTENTION,
    "key_shift": {**ATTENTION, "key_shift": "shifts"},
    "positional_encoding": {"class": "positional_encoding", "add_to_input": True},
    "cumsum": {"class": "cumsum"},
    "window": {"class": "window", "window_size": 3, "window_right": 0},
}


def loop(unit, **options):
    return {"output": {"class": "rec", "from": "data", "unit": unit, **options}}


def linear(source, size=3, **options):
    return {"class": "linear", "activation": "tanh", "n_out": size, "from": source, **options}


def with_params_of(net, other):
    """Gives `net` the parameters of `other`, whose names differ by the loop's prefix."""
    by_short_name = {name.removeprefix("output/rec/"): value for name, value in other.params.items()}
    params = {name: by_short_name[name.removeprefix("output/rec/")] for name in net.params}
    net.model.variables.write(net.model.session, params)
    return net


@pytest.mark.parametrize("hoists", [False, True])
@pytest.mark.parametrize("name", STATEFUL)
def test_step_by_step_equals_the_whole_sequence(name, hoists):
    layers = {
        "in": linear("data", 4),
        "shifts": {"class": "relative_positional_encoding", "n_out": 3, "clipping": 2},
        "layer": {**STATEFUL[name], "from": "in"},
        "output": {"class": "activation", "activation": "square", "loss": "as_is", "from": "layer"},
    }
    whole, seqs = Net(layers), random_seqs(LENGTHS)
    stepwise = with_params_of(Net(loop(layers), optimize_move_layers_out=hoists), whole)
    assert any(isinstance(item, LoopBody) for item in stepwise.model.plan.order) != hoists
    expected, found = whole(data=seqs), stepwise(data=seqs, fill=1e4)
    for one, other in zip(found.seqs, expected.seqs, strict=True):
        assert_close(one, other)
    assert len(found.gradients) == len(expected.gradients) > 1
    for key, gradient in expected.gradients.items():
        assert_close(found.gradients[f"output/rec/{key}"], gradient, 1e-4)


def test_a_cycle_follows_its_formula():
    net = Net(loop({"output": linear(["data:source", "prev:output"], initial_output=1.0)}))
    weights, bias, seqs = net.params["output/rec/output/W"], net.params["output/rec/output/b"], random_seqs(LENGTHS)
    for x, found in zip(seqs, net(data=seqs).seqs, strict=True):
        states = [np.ones(3)]
        for frame in x:
            states.append(np.tanh(np.r_[frame, states[-1]] @ weights + bias))
        assert_close(found, np.reshape(states[1:], (-1, 3)))


@pytest.mark.parametrize("hoists", [False, True])
def test_the_state_and_the_number_of_the_previous_step(hoists):
    unit = {
        "gru": {**STATEFUL["gru"], "from": "data:source"},
        "state": {"class": "get_last_hidden_state", "n_out": 3, "from": "prev:gru"},
        "number": {"class": "cast", "dtype": "float32", "from": ":i"},
        "output": {
            "class": "eval",
            "eval": "source(0) - source(1) + source(2)",
            "from": ["state", "prev:gru", "number"],
        },
    }
    for found in Net(loop(unit), optimize_move_layers_out=hoists)(data=random_seqs(LENGTHS)).seqs:
        assert_close(found, np.tile(np.arange(len(found))[:, None], 3))


def test_a_masked_computation_holds_its_output_and_its_state():
    unit = {
        "level": {"class": "reduce", "mode": "sum", "axis": "F"},
        "is_high": {"class": "compare", "kind": "greater", "value": 0, "from": "level"},
        "sum": {"class": "masked_computation", "mask": "is_high", "unit": {"class": "cumsum"}},
        "output": {"class": "unmask", "mask": "is_high", "from": "sum"},
    }
    seqs = random_seqs(LENGTHS)
    for x, found in zip(seqs, Net(loop(unit))(data=seqs).seqs, strict=True):
        assert_close(found, (x * (x.sum(1, keepdims=True) > 0)).cumsum(0))


@pytest.mark.parametrize("seed", range(4))
def test_moving_layers_out_of_a_random_loop_changes_nothing(seed):
    random, names = np.random.default_rng(seed), [f"layer{number}" for number in range(5)]
    kinds = [linear([]), *(STATEFUL[name] for name in ("lstm", "gru", "self_attention"))]
    unit = {"output": linear(names, loss="as_is")}
    for number, name in enumerate(names):
        sources = [random.choice(["data:source", *names[:number]]), *[f"prev:{random.choice(names)}"] * (number % 2)]
        unit[name] = {**kinds[random.integers(len(kinds))], "from": list(map(str, sources))}
    inside, seqs = Net(loop(unit), optimize_move_layers_out=False), random_seqs(LENGTHS)
    expected, found = inside(data=seqs), with_params_of(Net(loop(unit)), inside)(data=seqs)
    assert_close(found.objective, expected.objective)
    for name in inside.params:
        assert_close(found.gradients[name], expected.gradients[name], 1e-4)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (loop({"output": linear("prev:output")}, **{"from": []}), '"max_seq_len": missing'),
        (loop({"output": linear("prev:ouput")}), 'no layer "ouput"'),
        (loop({"output": linear("output")}), '"prev:"'),
        (loop({"a": {"class": "copy", "from": "prev:output"}, "output": {"class": "copy", "from": "a"}}), "cycle"),
        (loop({"output": {**ATTENTION, "attention_left_only": False}}), "attention_left_only"),
        ({"output": linear("prev:output")}, "only inside the loop"),
    ],
)
def test_bad_loops(network, words):
    with pytest.raises(NetworkError) as caught:
        plan(network)
    assert words in str(caught.value)


def diamonds(first):
    unit, below = {}, first
    for number in range(40):
        unit |= {f"{side}{number}": {"class": "activation", "activation": "tanh", "from": below} for side in "ab"}
        unit[below := f"sum{number}"] = {"class": "combine", "kind": "add", "from": [f"a{number}", f"b{number}"]}
    return unit | {"output": linear(["data:source", below])}


def test_stacked_diamonds_are_planned_in_a_few_sweeps(monkeypatch):
    """Planning must not follow each path through the diamonds, as their number grows exponentially."""
    calls, infer = [], CombineLayer.infer
    monkeypatch.setattr(CombineLayer, "infer", lambda *arguments: calls.append(1) or infer(*arguments))
    plan(loop(diamonds("prev:output")))
    assert 40 <= len(calls) <= 4 * 40
    with pytest.raises(NetworkError, match=r'"output/a0".*"tanhh"'):
        plan(loop(diamonds("prev:output") | {"a0": {"class": "activation", "activation": "tanhh"}}))
    with pytest.raises(NetworkError, match='cycle "output/output" -> "output/sum39" -> '):
        plan(loop(diamonds("output")))


STRETCHES = {
    "size": {"class": "eval", "eval": "source(0) + 1", "from": ":i"},
    "stretch": {"class": "slice_nd", "start": 1, "size": "size", "from": "base:data:data"},
    "scaled": {"class": "eval", "eval": "2 * source(0)", "from": "stretch"},
    "output": {"class": "reduce", "mode": "mean", "axis": "stag:slice", "from": "scaled"},
}


def test_what_reads_an_axis_that_changes_with_each_step_stays_in_the_loop():
    seqs = random_seqs([4, 2])
    for x, found in zip(seqs, Net({"output": {"class": "rec", "unit": STRETCHES}})(data=seqs).seqs, strict=True):
        assert_close(found, np.array([2 * x[1 : size + 1].sum(0) / size for size in range(1, len(x) + 1)]))


def test_such_an_axis_cannot_be_read_outside():
    with pytest.raises(NetworkError, match=r'"loop/scaled" is read outside the loop.*changes with each step'):
        Net({"loop": {"class": "rec", "unit": STRETCHES}, "output": {"class": "copy", "from": "loop/scaled"}})
