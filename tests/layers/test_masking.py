"""A masked computation gives what its unit gives on the selected frames alone, in a loop or outside."""

import numpy as np
import pytest

from tests.layers.test_loops import ATTENTION, linear, loop
from tests.networks import Net, assert_close, plan, random_seqs
from tfengine.errors import NetworkError
from tfengine.tensor import Dim

SEQS = random_seqs([9, 1, 6, 0])
MASK = {
    "level": {"class": "reduce", "mode": "sum", "axis": "F"},
    "is_high": {"class": "compare", "kind": "greater", "value": 0, "from": "level"},
}


def masked(unit, **options):
    return {"class": "masked_computation", "mask": "is_high", "unit": unit, **options}


def subnetwork(**layers):
    return {"class": "subnetwork", "subnetwork": layers}


def is_high(x):
    return x.sum(1) > 0


def held(selected, mask, initial=0.0):
    """Repeat each row of `selected` until the mask is true again."""
    return np.r_[np.full((1, *selected.shape[1:]), initial), selected][np.cumsum(mask)]


def check(network, formula):
    for x, found in zip(SEQS, Net(network)(data=SEQS, fill=1e4).seqs, strict=True):
        assert_close(found, formula(x))


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_masked_sum_starts_from_its_initial_output(in_loop):
    layers = MASK | {
        "sum": masked({"class": "cumsum", "initial_output": 3.0}),
        "output": {"class": "unmask", "mask": "is_high", "from": "sum"},
    }
    check(loop(layers) if in_loop else layers, lambda x: 3 + (x * is_high(x)[:, None]).cumsum(0))


def test_a_layer_inside_a_masked_subnetwork_is_held_for_readers_outside():
    double = {"class": "eval", "eval": "2 * source(0)", "initial_output": 7.0, "from": "data"}
    layers = MASK | {
        "unit": masked(subnetwork(double=double, output={"class": "copy", "from": "double"})),
        "output": {"class": "copy", "from": "unit/double"},
    }
    check(loop(layers), lambda x: held(2 * x[is_high(x)], is_high(x), 7))


def test_a_mask_inside_a_masked_subnetwork_obeys_both():
    first = {"class": "gather", "axis": "F", "position": 0, "from": "data"}
    is_positive = {"class": "compare", "kind": "greater", "value": 0, "from": "first"}
    inner = subnetwork(first=first, is_high=is_positive, output=masked({"class": "cumsum"}))
    check(loop(MASK | {"output": masked(inner)}), lambda x: (x * (is_high(x) & (x[:, 0] > 0))[:, None]).cumsum(0))


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(
    "unit",
    [
        {
            "class": "combine",
            "kind": "eval",
            "eval": "source(0) * source(1) * source(2)",
            "from": ["data", "sum", "two"],
        },
        subnetwork(output={"class": "combine", "kind": "mul", "from": ["data", "base:sum", "base:two"]}),
    ],
    ids=["sources", "base"],
)
def test_a_unit_reads_the_selected_frames_of_other_layers(unit, in_loop):
    layers = MASK | {
        "sum": {"class": "cumsum"},
        "two": {"class": "constant", "value": 2.0},
        "product": masked(unit),
        "output": {"class": "unmask", "mask": "is_high", "from": "product"},
    }
    check(loop(layers) if in_loop else layers, lambda x: held((2 * x * x.cumsum(0))[is_high(x)], is_high(x)))


@pytest.mark.parametrize("key_shift", [None, "shifts"])
def test_a_masked_self_attention_sees_only_its_own_steps(key_shift):
    shifts = {"class": "relative_positional_encoding", "n_out": 3, "clipping": 2}
    layers = MASK | {
        "unit": masked(subnetwork(shifts=shifts, output={**ATTENTION, "key_shift": key_shift})),
        "held": {"class": "unmask", "mask": "is_high", "from": "unit"},
        "output": {"class": "activation", "activation": "square", "loss": "as_is", "from": "held"},
    }
    whole, stepwise = Net(layers), Net(loop(layers))
    params = {f"output/rec/{name}": value for name, value in whole.params.items()}
    stepwise.model.variables.write(stepwise.model.session, params)
    expected, found = whole(data=SEQS), stepwise(data=SEQS, fill=1e4)
    for one, other in zip(found.seqs, expected.seqs, strict=True):
        assert_close(one, other)
    for name, gradient in expected.gradients.items():
        assert np.abs(gradient).sum() > 0
        assert_close(found.gradients[f"output/rec/{name}"], gradient, 1e-4)


def test_two_selections_share_the_named_axis():
    frames = Dim(None, name="frames")
    network = MASK | {
        "sum": masked({"class": "cumsum"}, out_spatial_dim=frames),
        "plain": masked({"class": "copy"}, out_spatial_dim=frames),
        "output": {"class": "combine", "kind": "sub", "from": ["sum", "plain"]},
    }
    assert frames in plan(network).outputs["output"].dims
    check(network, lambda x: x[is_high(x)].cumsum(0) - x[is_high(x)])


@pytest.mark.parametrize("hoists", [False, True])
@pytest.mark.parametrize("skip_initial", [False, True])
def test_masked_from_runs_once_and_unmask_picks_its_frames(skip_initial, hoists):
    step = MASK | {
        "sum": masked({"class": "cumsum"}, masked_from="base:padded" if skip_initial else "base:chosen"),
        "output": {"class": "unmask", "mask": "is_high", "skip_initial": skip_initial, "from": "sum"},
    }
    network = MASK | {
        "chosen": masked({"class": "copy"}),
        "padded": {"class": "prefix_in_time", "prefix": 5, "from": "chosen"},
        **loop(step, optimize_move_layers_out=hoists),
    }
    assert not plan(network).nodes["output/sum"].parsed.loops
    check(network, lambda x: 5 * skip_initial + (x * is_high(x)[:, None]).cumsum(0))


def test_masked_from_steps_if_its_unit_reads_the_loop():
    unit = {"class": "combine", "kind": "add", "from": ["data", "level"]}
    step = MASK | {"output": masked(unit, masked_from="base:chosen")}
    network = MASK | {"chosen": masked({"class": "copy"}), **loop(step)}
    check(network, lambda x: held((x + x.sum(1, keepdims=True))[is_high(x)], is_high(x)))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"class": "masked_computation", "unit": {"class": "copy"}}, '"mask": missing'),
        (masked({"class": "copy"}, mask=""), '"mask": missing'),
        ({"class": "unmask", "mask": ""}, 'no layer ""'),
        (masked(linear("data"), masked_from="level"), '"masked_from": needs a whole sequence'),
        (masked({"class": "cum_concat", "out_spatial_dim": Dim(None, name="past")}), "past"),
    ],
)
def test_bad_masks(layer, words):
    with pytest.raises(NetworkError, match=words):
        Net(loop(MASK | {"output": layer}))
