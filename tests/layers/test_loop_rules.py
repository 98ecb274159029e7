"""What a loop runs along, and what crosses its border, against NumPy."""

import numpy as np
import pytest

from tests.layers.test_every_layer import sinusoids
from tests.layers.test_loops import linear, loop
from tests.networks import EXTERN_DATA, Net, assert_close, plan, random_seqs, softmax
from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError
from tfengine.layers import registry
from tfengine.network.emit.loops import borders as loop_borders
from tfengine.network.emit.loops import while_loop as loops
from tfengine.network.plan.layer_errors import ErrorCollector
from tfengine.network.plan.planning import plan_network
from tfengine.tensor import Dim, TensorDict, batch_dim, single_step_dim

SEQS = random_seqs([5, 1, 7, 0])
TIME, FEATURE = Dim(None, name="time"), Dim(4, name="feature")
NAMED = {"data": {"dims": [batch_dim, TIME, FEATURE]}}
SUM = {"class": "combine", "kind": "add", "from": ["prev:output", "frame"]}
COUNT = {"class": "eval", "eval": "source(0) + 1", "from": "prev:output", "initial_output": 0}


def check(network, formula, **settings):
    for x, found in zip(SEQS, Net(network, NAMED, **settings)(data=SEQS, fill=1e4).seqs, strict=True):
        assert_close(found, formula(x))


def free_loop(unit, **options):
    return {"class": "rec", "from": [], "unit": unit, **options}


@pytest.mark.parametrize(
    ("unstack", "options"), [({}, {"axis": TIME}), ({"axis": "T", "declare_rec_time": True}, {})], ids=str
)
def test_a_loop_runs_along_the_sequence_that_it_unstacks(unstack, options):
    unit = {"frame": {"class": "rec_unstack", "from": "base:data:data", **unstack}, "output": SUM}
    check({"output": free_loop(unit, **options)}, lambda x: x.cumsum(0))


def test_a_loop_runs_along_a_static_axis():
    unit = {"frame": {"class": "copy", "from": "data:source"}, "output": SUM}
    check(loop(unit, axis=FEATURE), lambda x: x.cumsum(1).T)


@pytest.mark.parametrize("axis", [TIME, Dim(3, name="three")], ids=str)
def test_an_axis_alone_gives_the_number_of_steps(axis):
    check({"output": free_loop({"output": COUNT}, axis=axis)}, lambda x: np.arange(axis.size or len(x)) + 1)


def test_max_seq_len_via_limits_each_sequence_and_the_axis_names_the_result():
    steps = Dim(None, name="steps")
    network = {
        "length": {"class": "length"},
        "output": free_loop({"output": COUNT}, axis=steps, max_seq_len_via="length"),
    }
    assert plan(network).outputs["output"].time_dim == steps
    check(network, lambda x: np.arange(len(x)) + 1)


def test_a_source_that_is_never_read_does_not_limit_a_loop_with_an_end():
    unit = {"output": COUNT, "end": {"class": "compare", "value": 9, "from": "output"}}
    check(loop(unit, max_seq_len=20, include_eos=True), lambda x: np.arange(9) + 1)


@pytest.mark.parametrize(("last", "is_endless"), [(4, False), (-1, True)])
def test_a_loop_with_only_an_end_is_reported_if_that_never_comes(last, is_endless, monkeypatch):
    for module in (loops, loop_borders):
        monkeypatch.setattr(module, "DEFAULT_LIMIT", 20)
    net = Net({"output": free_loop({"output": COUNT, "end": {"class": "compare", "value": last, "from": "output"}})})
    result, (report,) = net(data=SEQS), net.emitted.reports
    assert report.fatal and "max_seq_len" in report.problem
    assert np.all(np.array(result.reports) == is_endless)
    assert len(result.seqs[0]) == (20 if is_endless else 3)


def test_a_loop_with_no_target_runs_along_that_of_its_layers():
    unit = {
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "prev:output"},
        "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
    }
    assert [list(x) for x in Net({"output": free_loop(unit)})(classes=[[1, 2], [2]]).seqs] == [[1, 2], [2]]


@pytest.mark.parametrize("hoists", [False, True])
def test_a_loop_runs_backwards_from_each_sequences_own_end(hoists):
    unit = {"frame": {"class": "cumsum", "from": "data:source"}, "output": SUM}
    network = loop(unit, direction=-1, optimize_move_layers_out=hoists)
    check(network, lambda x: x[::-1].cumsum(0).cumsum(0)[::-1])


@pytest.mark.parametrize("hoists", [False, True])
def test_the_last_output_is_each_sequences_own_or_else_the_initial_one(hoists):
    unit = {"output": {"class": "cumsum", "initial_output": 2.0, "need_last": True, "from": "data:source"}}
    network = {
        "loop": loop(unit, optimize_move_layers_out=hoists)["output"],
        "copy": {"class": "copy", "from": "loop"},
        "output": {"class": "rec_last_output", "rec_layer": "copy", "sub_layer_name": "output"},
    }
    check(network, lambda x: 2 + x.sum(0))


@pytest.mark.parametrize("axis", ["T", TIME, single_step_dim], ids=str)
@pytest.mark.parametrize("hoists", [False, True])
def test_a_sum_over_the_steps_takes_all_its_options(axis, hoists):
    options = {"axis": axis, "initial_output": "base:mean", "additional_left_summand_per_element": 0.5}
    network = {
        "mean": {"class": "reduce", "mode": "sum", "axis": "T"},
        **loop({"output": {"class": "cumsum", "from": "data:source", **options}}, optimize_move_layers_out=hoists),
    }
    check(network, lambda x: x.sum(0) + (x + 0.5).cumsum(0))


@pytest.mark.parametrize("hoists", [None, False, True])
@pytest.mark.parametrize("constant", [-1, 2])
def test_positions_take_an_offset_or_a_constant(constant, hoists):
    layers = {
        "offset": {"class": "reduce", "mode": "argmax", "axis": "F"},
        "output": {"class": "positional_encoding", "n_out": 6, "constant": constant, "offset": "offset"},
    }

    def formula(x):
        return sinusoids(20, 6)[(np.arange(len(x)) if constant < 0 else constant) + x.argmax(1)]

    check(layers if hoists is None else loop(layers, optimize_move_layers_out=hoists), formula)


def test_cum_concat_and_dot_make_a_causal_self_attention():
    past = Dim(None, name="past")
    unit = {
        "past": {"class": "cum_concat", "out_spatial_dim": past},
        "energy": {"class": "dot", "reduce": FEATURE, "from": ["data:source", "past"]},
        "weights": {"class": "softmax_over_spatial", "axis": past, "from": "energy"},
        "output": {"class": "dot", "reduce": past, "from": ["weights", "past"]},
    }
    check(loop(unit), lambda x: softmax(np.where(np.tri(len(x)), x @ x.T, -np.inf)) @ x)


@pytest.mark.parametrize("in_loop", [False, True])
def test_relative_positions_for_each_query_and_key(in_loop):
    keys = Dim(None if in_loop else 5, name="keys")
    vectors = {"class": "relative_positional_encoding", "key_value_spatial_dim": keys, "n_out": 4, "clipping": 2}
    layers = {
        "past": {"class": "cum_concat", "out_spatial_dim": keys} if in_loop else {"class": "copy"},
        "vectors": {**vectors, "fixed": True, "query_spatial_dim": TIME, "from": "past"},
        "shifted": {"class": "eval", "eval": "source(0) + source(1)", "from": ["data", "vectors"]},
        "output": {"class": "reduce", "mode": "sum", "axis": keys, "from": "shifted"},
    }

    def formula(x):
        rows = [sinusoids(5, 4)[np.clip(np.arange(keys.size or t + 1) - t, -2, 2) + 2] + x[t] for t in range(len(x))]
        return np.reshape([row.sum(0) for row in rows], (-1, 4))

    check(loop(layers) if in_loop else layers, formula)


def test_a_counter_that_states_no_axes_is_shared_by_the_batch():
    unit = {
        "one": {"class": "constant", "value": 1},
        "output": {"class": "combine", "kind": "add", "out_shape": (), "from": ["prev:output", "one"]},
        "end": {"class": "compare", "value": 3, "from": "output"},
    }
    last = {"class": "rec_last_output", "rec_layer": "loop", "sub_layer_name": "output"}
    network = {"loop": free_loop(unit, max_seq_len=9, include_eos=True), "output": last}
    assert Net(network)(data=SEQS).padded.tolist() == 3


def test_a_string_starts_empty():
    unit = {"text": {"class": "eval", "eval": "source(0) + 'a'", "from": "prev:text"}}
    unit["text"]["out_type"] = {"dtype": "string", "shape": ()}
    unit["output"] = {"class": "eval", "eval": "tf.strings.length(source(0))", "out_type": {"dtype": "int32"}}
    unit["output"]["from"] = "text"
    check(loop(unit), lambda x: np.arange(len(x)) + 1)


def test_a_loss_in_an_inner_loop_counts_the_steps_of_both():
    inner = {"output": {"class": "eval", "eval": "source(0) ** 2", "loss": "as_is", "from": "data:source"}}
    network = loop({"output": {"class": "rec", "from": "data:source", "axis": FEATURE, "unit": inner}})
    assert_close(Net(network, NAMED)(data=SEQS, fill=1e4).objective, sum((x**2).sum() for x in SEQS))


def test_size_target_gives_lengths_to_a_new_axis():
    layer = {"class": "eval", "eval": "tf.ones([2, 3, 1])", "from": [], "out_type": {"shape": (None, 1)}}
    network = {"output": {**layer, "size_target": "classes"}}
    assert [len(x) for x in Net(network, batch_invariant=False)(classes=[[1, 2, 0], [1]]).seqs] == [3, 1]


def test_a_cycle_of_layers_that_cannot_guess_starts_from_what_they_read():
    unit = {
        "level": {"class": "reduce", "mode": "sum", "axis": "F"},
        "is_high": {"class": "compare", "kind": "greater", "value": 0, "from": "level"},
        "output": {"class": "switch", "condition": "is_high", "true_from": ":i", "false_from": "prev:output"},
    }
    check(loop(unit), lambda x: np.maximum.accumulate(np.arange(len(x)) * (x.sum(1) > 0)))


def test_an_error_before_a_cycle_causes_no_errors_in_it():
    unit = {
        "sum": {"class": "combine", "kind": "add", "from": ["base:keys", "query"]},
        "query": linear("prev:output"),
        "energy": linear("sum", 1),
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "output": {"class": "generic_attention", "weights": "weights", "base": "base:data:data", "n_out": 4},
    }
    network, errors = {"keys": linear("data", bais=True), **loop(unit)}, ErrorCollector(collects=True)
    plan_network(NetworkSettings(network=network), TensorDict(EXTERN_DATA), registry, errors=errors)
    assert [(error.layer, error.option) for error in errors.found] == [("keys", "bais")]


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"output": {"class": "rec_unstack", "from": "data"}}, "only inside the loop"),
        ({"output": free_loop({"output": COUNT}, max_seq_len=3, direction=-1)}, '"direction"'),
        ({"output": free_loop({"output": COUNT}, max_seq_len_via="data")}, '"max_seq_len_via": needs a whole number'),
        ({"output": free_loop({"output": COUNT}, max_seq_len=3, axis="T")}, '"axis": has to be a Dim'),
        ({"output": linear("data", size_target="clases")}, '"size_target".*"clases"'),
    ],
)
def test_bad_loops(network, words):
    with pytest.raises(NetworkError, match=words):
        plan(network)
