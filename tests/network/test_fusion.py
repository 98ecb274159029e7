"""Attention that a network spells out in several layers, fused against layer by layer and against NumPy."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, plan, random_seqs, softmax
from tfengine.network.plan.loops.initial_outputs import reads_zeros_at_first
from tfengine.network.protocol.expressions import constant_factor
from tfengine.tensor import Dim, batch_dim

SOURCES, TARGETS = random_seqs([7, 0, 3]), [[1, 2, 0, 1, 2], [2, 0], [1, 1, 0]]
LINEAR = {"class": "linear", "activation": None}
HEADS = {"class": "split_dims", "axis": "F", "dims": (2, 3)}


def decoder(step, *, recurrent=False, **outside):
    """A loop whose layers `step` lead from "query" to "heads". Only a `recurrent` one stays a loop in training."""
    unit = {
        "output": {"class": "choice", "target": "classes", "beam_size": 3, "from": "prob", "initial_output": 0},
        "end": {"class": "compare", "value": 0, "from": "output"},
        "embed": {**LINEAR, "n_out": 3, "from": "prev:output"},
        "query": {**LINEAR, "n_out": 6, "from": ["embed", "prev:context"] if recurrent else "embed"},
        "context": {"class": "merge_dims", "axes": "static", "n_out": 6, "from": "heads"},
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": ["query", "context"]},
    }
    return {
        "all_keys": {**LINEAR, "n_out": 6, "from": "data"},
        "all_values": {**LINEAR, "n_out": 6, "from": "data"},
        "keys": {**HEADS, "from": "all_keys"},
        "values": {**HEADS, "from": "all_values"},
        "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": unit | step},
        **outside,
    }


AXES = {"red1": "F", "red2": "F", "var1": "T", "var2": "T?"}
DOT = {
    "queries": {**HEADS, "from": "query"},
    "energy": {"class": "dot", "from": ["base:keys", "queries"], **AXES},
    "weights": {"class": "softmax_over_spatial", "energy_factor": 0.7, "from": "energy"},
    "heads": {"class": "generic_attention", "weights": "weights", "base": "base:values"},
}
DROPPED = {
    "dropped": {"class": "dropout", "dropout": 0.4, "dropout_noise_shape": {"*": None}, "from": "weights"},
    "heads": DOT["heads"] | {"weights": "dropped"},
}
ADDITIVE = {
    "sum": {"class": "combine", "kind": "add", "n_out": 6, "from": ["base:all_keys", "query"]},
    "tanh": {"class": "activation", "activation": "tanh", "from": "sum"},
    "energy": {**LINEAR, "n_out": 2, "from": "tanh"},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "heads": DOT["heads"],
}
FEEDBACK = {
    "coverage": {
        "class": "eval",
        "eval": "source(0) + source(1)",
        "out_type": {"dim": 2, "shape": (None, 2)},
        "from": ["prev:coverage", "weights"],
    },
    "feedback": {**LINEAR, "n_out": 6, "use_transposed_weights": True, "from": "prev:coverage"},
    "sum": ADDITIVE["sum"] | {"from": ["base:all_keys", "feedback", "query"]},
}
CELL = {
    "embed": {**LINEAR, "n_out": 3, "from": "output", "initial_output": 0},
    "query": {"class": "rnn_cell", "unit": "LSTMBlock", "n_out": 6, "from": ["prev:embed", "prev:context"]},
}
TIME_FIRST = {
    "lstm": {"class": "rec", "unit": "lstm", "n_out": 6, "from": "all_keys"},
    "keys": {**HEADS, "from": "lstm"},
    "values": {**HEADS, "from": "lstm"},
}

TIME, KEYS, HEAD, KEY, VALUE = (Dim(size, name=name) for name, size in zip("tkhfv", (None, None, 2, 3, 5), strict=True))
NAMED_DATA = {
    "data": {"dim_tags": [batch_dim, TIME, Dim(4, name="input")]},
    "classes": {"dim_tags": [batch_dim, TIME], "sparse_dim": Dim(3, name="labels")},
}


def self_attention(**changes):
    """Attention as RETURNN's front end writes it: named axes, a bias for each pair, and "dot" for the weighted sum."""
    network = {"renamed": {"class": "reinterpret_data", "set_dim_tags": {TIME: KEYS}, "from": "data"}}
    for name, source, size in (("q", "data", KEY), ("k", "renamed", KEY), ("v", "renamed", VALUE)):
        network[f"all_{name}"] = {**LINEAR, "out_dim": HEAD * size, "from": source}
        network[name] = {"class": "split_dims", "axis": "F", "dims": (HEAD, size), "from": f"all_{name}"}
    layers = {
        "product": {"class": "dot", "reduce": KEY, "from": ["q", "k"]},
        "scaled": {"class": "eval", "eval": "source(0) / size ** 0.5", "eval_locals": {"size": 3}, "from": "product"},
        "pairs": {"class": "dot", "reduce": "F", "from": ["data", "renamed"]},
        "by_key": {**LINEAR, "out_dim": HEAD, "from": "renamed"},
        "energy": {"class": "combine", "kind": "add", "from": ["by_key", "scaled", "pairs"]},
        "weights": {"class": "softmax_over_spatial", "axis": KEYS, "energy_factor": 0.5, "from": "energy"},
        "output": {"class": "dot", "reduce": KEYS, "from": ["weights", "v"], "loss": "as_is"},
    }
    return network | layers | changes


def layers_that_run(net, **seqs):
    """Return the result, and the names of the layers whose ops computed it."""
    net.model.traces = []
    result = net(**seqs)
    ops = [op for device in net.model.traces[0].dev_stats for op in device.node_stats]
    return result, {net.model.layer_of(op.node_name).rpartition("/")[2] for op in ops}


def compare_with_unfused(network, *arguments, seqs=None, **options):
    """Compare values and gradients with those of plain ops, layer by layer. Return the layers that ran when fused."""
    seqs = seqs or {"data": SOURCES, "classes": TARGETS}
    found, ran = layers_that_run(Net(network, *arguments, **options), fill=9, **seqs)
    expected = Net(network, *arguments, **options | {"run": {"native_kernels": False}})(fill=9, **seqs)
    for ours, theirs in zip(found.seqs, expected.seqs, strict=True):
        assert_close(ours, theirs)
    assert found.gradients.keys() == expected.gradients.keys()
    for name, gradient in expected.gradients.items():
        assert_close(found.gradients[name], gradient)
    if expected.objective is not None:
        assert_close(found.objective, expected.objective)
        assert np.abs(expected.gradients["all_k/W" if arguments else "all_keys/b"]).max() > 0
    return ran


@pytest.mark.parametrize(
    ("network", "search", "skipped"),
    [
        (decoder(DOT), False, {"energy", "weights"}),
        (decoder(DOT, **TIME_FIRST), True, {"energy", "weights"}),
        (decoder(ADDITIVE), False, {"sum", "tanh"}),
        (decoder(ADDITIVE | FEEDBACK | CELL, recurrent=True), False, {"sum", "tanh", "feedback"}),
        (decoder(ADDITIVE | FEEDBACK, recurrent=True), True, {"sum", "tanh", "feedback"}),
    ],
    ids=["dot", "dot in a search", "additive", "feedback in a loop", "feedback in a search"],
)
def test_a_fused_decoder_gives_the_same_results(network, search, skipped):
    ran = compare_with_unfused(network, training=not search, search=search)
    assert "heads" in ran and not ran & skipped


@pytest.mark.parametrize(
    ("changes", "skips"),
    [
        ({}, True),
        ({"embed": CELL["embed"] | {"initial_output": 1}}, False),
        ({"embed": CELL["embed"] | {"initial_output": "var"}}, False),
        ({"query": CELL["query"] | {"from": ["embed", "prev:context"]}}, False),
        ({"query": CELL["query"] | {"from": ["prev:embed", "prev:query"], "initial_state": 1}}, False),
    ],
)
def test_which_inputs_are_zeros_in_the_first_step(changes, skips):
    nodes = plan(decoder(DOT | CELL | changes)).nodes
    assert reads_zeros_at_first(nodes["output/query"].parsed, nodes) == skips


def test_a_search_does_not_copy_the_keys_and_values_in_its_steps():
    net = Net(decoder(DOT, **TIME_FIRST), training=False, search=True)
    net.model.traces = []
    net.model.run(net.output.raw_tensor, make_batch(data=random_seqs([11, 3]), classes=[[0], [0]]), 0)
    ops = [op for device in net.model.traces[0].dev_stats for op in device.node_stats if "/body/" in op.node_name]
    made = [
        (op.timeline_label, [dim.size for dim in output.tensor_description.shape.dim])
        for op in ops
        for output in op.output
        if "= Identity(" not in op.timeline_label and net.model.layer_of(op.node_name) == "output/heads"
    ]
    assert made and not [
        label for label, shape in made if np.prod(shape) >= 11 * 2 * 6 and shape[-1] == 3 and 11 in shape
    ]


def test_dot_attention_in_a_training_loop_is_left_to_the_layers():
    as_dot = {"class": "dot", "red1": "T", "red2": "T", "var1": None, "var2": "F", "add_var2_if_empty": False}
    energy = DOT["energy"] | {"var2": None, "add_var2_if_empty": False}
    step = DOT | {"energy": energy, "heads": as_dot | {"from": ["weights", "base:values"]}}
    assert "weights" in compare_with_unfused(decoder(step, recurrent=True))


@pytest.mark.parametrize(
    ("noise_shape", "is_fused"), [({"*": None}, True), ({"*": 1, "T": None}, True), ({"*": None, "T": 1}, False)]
)
def test_dropout_on_the_weights_keeps_its_mask(noise_shape, is_fused):
    dropped = DROPPED["dropped"] | {"dropout_noise_shape": noise_shape}
    ran = compare_with_unfused(decoder(DOT | DROPPED | {"dropped": dropped}))
    assert ("weights" not in ran) == is_fused


@pytest.mark.parametrize("is_fused", [True, False])
def test_training_holds_no_array_of_all_queries_and_keys(is_fused):
    net = Net(decoder(DOT | DROPPED), run={"native_kernels": is_fused})
    layers_that_run(net, data=random_seqs([11, 4]), classes=[[1] * 13, [2]])
    ops = [op for device in net.model.traces[0].dev_stats for op in device.node_stats]
    shapes = [{dim.size for dim in output.tensor_description.shape.dim} for op in ops for output in op.output]
    assert any({11, 13} <= shape for shape in shapes) != is_fused


@pytest.mark.parametrize("sources", [["weights", "v"], ["v", "weights"]])
def test_scale_and_biases_against_numpy(sources):
    network = self_attention()
    network["output"] = network["output"] | {"from": sources}
    net = Net(network, NAMED_DATA)
    result, ran = layers_that_run(net, data=SOURCES, fill=9)
    assert not ran & {"product", "scaled", "energy", "weights"}
    for x, found in zip(SOURCES, result.seqs, strict=True):
        q, k, v, by_key = (
            x @ net.params[f"{name}/W"] + net.params[f"{name}/b"] for name in ("all_q", "all_k", "all_v", "by_key")
        )
        scores = np.einsum("qhf,khf->hqk", q.reshape(-1, 2, 3), k.reshape(-1, 2, 3)) / 3**0.5
        weights = softmax(0.5 * (scores + by_key.T[:, None] + x @ x.T))
        letters = "".join({TIME: "q", HEAD: "h", VALUE: "v"}.get(dim, "") for dim in net.output.dims)
        assert_close(found, np.einsum(f"hqk,khv->{letters}", weights, v.reshape(-1, 2, 5)))
    compare_with_unfused(network, NAMED_DATA, seqs={"data": SOURCES})


def test_additive_energies_against_numpy():
    network = {
        "keys": {**LINEAR, "n_out": 6, "from": "data"},
        "query": {"class": "reduce", "mode": "sum", "axis": "T", "from": "keys"},
        "sum": {"class": "combine", "kind": "add", "activation": "tanh", "from": ["query", "keys"]},
        "output": {**LINEAR, "n_out": 2, "from": "sum"},
    }
    net = Net(network)
    result, ran = layers_that_run(net, data=SOURCES, fill=9)
    assert "sum" not in ran
    for x, found in zip(SOURCES, result.seqs, strict=True):
        keys = x @ net.params["keys/W"] + net.params["keys/b"]
        assert_close(found, np.tanh(keys + keys.sum(0)) @ net.params["output/W"] + net.params["output/b"])


@pytest.mark.parametrize(
    "changes",
    [
        {"extra": {"class": "copy", "from": "weights", "loss": "as_is"}},
        {"scaled": {"class": "copy", "from": "product", "loss": "as_is"}},
        {"scaled": {"class": "copy", "from": "product", "dropout": 0.1}},
        {"scaled": {"class": "eval", "eval": "source(0) * source(0)", "from": "product"}},
        {"scaled": {"class": "activation", "activation": "tanh", "from": "product"}},
        {"weights": {"class": "softmax_over_spatial", "axis": KEYS, "start": 1, "from": "energy"}},
        {"weights": {"class": "softmax_over_spatial", "axis": KEYS, "log_space": True, "from": "energy"}},
    ],
)
def test_other_readers_and_other_functions_prevent_a_fusion(changes):
    base = self_attention(energy={"class": "copy", "from": "scaled"})
    assert list(plan(base, NAMED_DATA).fusions) == ["output"]
    assert not plan(base | changes, NAMED_DATA).fusions


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": {"class": "softmax_over_spatial", "axis": TIME, "from": "energy"}},
        {"v": {**LINEAR, "out_dim": VALUE, "from": "renamed"}},  # the heads share it
    ],
)
def test_axes_that_the_back_end_does_not_take_are_left_to_the_layers(changes):
    ran = compare_with_unfused(self_attention(**changes), NAMED_DATA, seqs={"data": SOURCES})
    assert "weights" in ran


def test_a_fused_layer_still_has_its_value():
    net = Net(self_attention(), NAMED_DATA)
    weights = net.emitted.outputs["weights"]
    found = net.model.run(weights.raw_tensor, make_batch(data=SOURCES[::2]), 0)
    assert "weights" in net.model.plan.fused_layers
    assert_close(found.sum(-1), np.ones(found.shape[:-1]))


@pytest.mark.parametrize(
    ("formula", "factor"),
    [
        ("source(0) * 0.5", 0.5),
        ("64 ** -0.5 * source(0)", 0.125),
        ("source(0) / size", 0.25),
        ("2 / source(0)", None),
        ("source(0) / 0", None),
        ("source(0) * array", None),
        ("source(0) * float('2')", None),
        ("source(0) + 1", None),
    ],
)
def test_constant_factors_of_formulas(formula, factor):
    assert constant_factor(formula, "eval", "source(0)", {"size": 4, "array": np.ones(1)}) == factor
