"""Under default settings, a sequence's output and gradient do not depend on what shares its batch."""

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, plan, random_seqs
from tfengine import layers
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.legacy import custom_layers
from tfengine.config import Config
from tfengine.tensor import Dim, batch_dim


def formula(text, **options):
    return {"class": "eval", "eval": text, **options}


def subnetwork(*chain):
    named = {f"step{n}": {"from": f"step{n - 1}" if n else "data", **layer} for n, layer in enumerate(chain)}
    return {"class": "subnetwork", "subnetwork": {**named, "output": {"class": "copy", "from": list(named)[-1]}}}


def loop(hoists, **unit):
    return {"class": "rec", "unit": unit, "optimize_move_layers_out": hoists}


ABS, LINEAR = {"class": "activation", "activation": "abs"}, {"class": "linear", "n_out": 4, "activation": "tanh"}
CONV, POOL = {"class": "conv", "n_out": 4, "with_bias": True}, {"class": "pool", "pool_size": (3,), "padding": "same"}
LOG = formula("tf.math.log(tf.abs(source(0)) + 0.1 * tf.abs(tf.sign(source(0))))")
POOL_OF_LAYERS = [
    {**CONV, "filter_size": (4,), "padding": "same", "strides": 2},
    {**CONV, "filter_size": (3,), "padding": 2, "dilation_rate": 2},
    {**CONV, "filter_size": (2,), "padding": "valid"},
    {**CONV, "filter_size": (3,), "padding": "same_static", "strides": 2},
    {**POOL, "mode": "max", "strides": 2},
    {**POOL, "mode": "avg", "pool_size": (2,)},
    {"class": "transposed_conv", "filter_size": (5,), "strides": (2,), "n_out": 4},
    {"class": "rec", "unit": "lstm", "n_out": 4, "direction": -1},
    {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4},
    {"class": "norm", "axis": "T", "epsilon": 0.1},
    {"class": "batch_norm", "trainable": False, "force_sample": True, "epsilon": 0.1},
    {"class": "cumsum", "reverse": True},
    {"class": "pad", "axes": "T", "padding": (1, 2), "handle_dynamic_dims": False},
    {"class": "shift_axis", "axis": "T", "amount": -1, "adjust_size_info": False},
    {"class": "seq_len_mask", "mask_value": -np.inf},
    {"class": "linear", "n_out": 4, "activation": lambda x: x - tf.reduce_mean(x, [0, 1])},
    formula("tf.reverse(source(0), [0, 1])"),
    formula(lambda source, **_: source(0) * tf.cast(tf.size(source(0)), "float32") / 30),
    subnetwork({"class": "window", "window_size": 3}, {"class": "reduce", "mode": "max", "axis": "dim:3"}),
    subnetwork({"class": "split_dims", "axis": "T", "dims": (2, -1)}, {"class": "merge_dims", "axes": "spatial"}),
    subnetwork(
        {"class": "softmax_over_spatial", "start": 3, "log_space": True}, {"class": "activation", "activation": "exp"}
    ),
    subnetwork({"class": "rec", "unit": "gru", "n_out": 4}, LOG),
    subnetwork(LINEAR, {"class": "activation", "activation": "softplus"}, {**ABS, "activation": "rsqrt"}),
    loop(True, output={**LINEAR, "from": ["data:source", "prev:output"]}),
    loop(False, log={**LOG, "from": "data:source"}, output={**LINEAR, "from": ["log", "prev:output"]}),
]
ROUNDS = 7


def assert_as_if_alone(network, lengths=(7, 12, 1, 0, 4), **settings):
    network = {**network, "loss": {"class": "activation", "activation": "sin", "loss": "as_is", "from": "output"}}
    net, seqs = Net(network, **settings), random_seqs(lengths)
    together, alone = net(data=seqs, fill=1e4), [net(data=[x]) for x in seqs]
    for found, expected in zip(together.seqs, alone, strict=True):
        assert_close(found, expected.seqs[0], 1e-4)
    assert together.gradients
    for name, gradient in together.gradients.items():
        assert_close(gradient, sum(result.gradients[name] for result in alone), 1e-3)
    return together.seqs


@pytest.mark.parametrize("part", range(ROUNDS))
def test_random_chains_of_layers(part):
    """The rounds share one permutation, so each layer occurs."""
    order = np.random.default_rng(0).permutation(len(POOL_OF_LAYERS))[part::ROUNDS]
    chain = subnetwork(LINEAR, *(POOL_OF_LAYERS[index] for index in order), LINEAR)
    assert_as_if_alone({"output": chain}, [*np.random.default_rng(part).integers(2, 15, 3), 1, 0])


def test_a_strided_window_over_two_dynamic_axes():
    network = {
        "hidden": LINEAR,
        "short": {**POOL, "mode": "max", "strides": 2, "from": "hidden"},
        "pairs": {"class": "dot", "red1": "F", "red2": "F", "var1": "T", "var2": "T", "from": ["hidden", "short"]},
        "image": {"class": "expand_dims", "axis": -1, "from": "pairs"},
        "output": {**CONV, "filter_size": (3, 4), "strides": (2, 2), "padding": "same", "from": "image"},
    }
    assert_as_if_alone(network, (7, 12, 1))


@pytest.mark.parametrize("divide", [formula("source(0) / source(1)"), {"class": "combine", "kind": "truediv"}])
def test_a_division_by_padding_spoils_no_gradient(divide):
    network = {
        "numerator": {"class": "variable", "shape": (4,)},
        "lstm": {"class": "rec", "n_out": 4},
        "output": {**divide, "from": ["numerator", "lstm"]},
    }
    assert_as_if_alone(network, (2, 0, 1))


@pytest.mark.parametrize("hoists", [False, True])
def test_a_formula_in_a_loop_sees_one_sequence(hoists):
    step = formula("source(0) + tf.reduce_mean(source(1, auto_convert=False), 1)")
    step |= {"from": ["data:source", "base:hidden"], "out_type": {"shape": (4,), "time_dim_axis": None}}
    assert_as_if_alone({"hidden": LINEAR, "output": {**loop(hoists, output=step), "from": "hidden"}}, (3, 5, 1))


def test_a_function_decides_the_lengths_of_its_own_axis():
    tail = formula(
        "source(0, auto_convert=False)[:, -3:]", out_type={"dims": [batch_dim, Dim.generate("x", "tail", None), Dim(4)]}
    )
    found = assert_as_if_alone({"hidden": LINEAR, "output": {**tail, "from": "hidden"}})
    assert list(map(len, found)) == [3, 3, 1, 0, 3]


def test_what_reads_the_ends_of_positions_gets_a_batch_axis():
    network = {"places": {"class": "range_in_axis", "axis": "T", "dtype": "float32"}}
    network["output"] = {"class": "cumsum", "reverse": True, "from": "places"}
    found = Net(network)(data=random_seqs([2, 4])).seqs
    assert [x.tolist() for x in found] == [[1, 1], [6, 6, 5, 3]]


def test_users_classes_need_not_mask(monkeypatch):
    for name in ("peak", "centred"):
        monkeypatch.setitem(layers.registry.layers, name, None)

    @layers.register_layer_class
    class Peak(layers.Layer):
        layer_class = "peak"

        def infer(self, x, ctx):
            return layers.Plan(output=x, params={"scale": layers.Param([4], 1.0)})

        def emit(self, plan, x, ctx):
            return ctx.params["scale"] * x.raw_tensor / tf.cast(ctx.size(x.time_dim), "float32")

    class Centred(custom_layers._ConcatInputLayer):
        layer_class = "centred"

        def __init__(self, **options):
            super().__init__(**options)
            x = self.input_data.placeholder
            self.output.placeholder = x - tf.reduce_mean(x, 1, True) * tf.compat.v1.get_variable("share", [4])

    custom_layers.register_layer_class(Centred)
    dialect = ReturnnDialect(Config())
    for name in ("peak", "centred"):
        assert plan({"output": {"class": name}}, dialect=dialect).needs_whole_sequences
    assert_as_if_alone({"output": subnetwork({"class": "peak"}, {"class": "centred"})}, (3, 5, 1), dialect=dialect)


@pytest.mark.parametrize(
    ("compute", "is_joined"),
    [
        (lambda x, _: tf.math.log(tf.nn.softmax(x.placeholder)), True),
        (lambda x, _: tf.cumsum(x.placeholder, 1), False),
        (lambda x, _: x.placeholder / tf.cast(x.get_sequence_lengths(), "float32")[:, None, None], False),
        (lambda x, training: x.placeholder if training else tf.reverse(x.placeholder, [1]), False),
    ],
)
def test_the_ops_of_a_class_written_for_returnn_tell_whether_sequences_are_joined(compute, is_joined, monkeypatch):
    monkeypatch.setitem(layers.registry.layers, "own", None)

    class Own(custom_layers._ConcatInputLayer):
        layer_class = "own"

        def __init__(self, **options):
            super().__init__(**options)
            self.output.placeholder = compute(self.input_data, self.network.train_flag)

    custom_layers.register_layer_class(Own)
    assert plan({"output": {"class": "own"}}, dialect=ReturnnDialect(Config())).needs_whole_sequences != is_joined


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("last_only", [False, True])
def test_attention_to_earlier_batches_leaves_out_their_padding(last_only, in_loop):
    options = {"attention_left_only": True, "initial_state": "keep_over_epoch", "restrict_state_to_last_seq": last_only}
    network = {
        "shift": {"class": "relative_positional_encoding", "n_out": 2},
        "output": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "key_shift": "shift"},
    }
    whole = Net({**network, "output": {**network["output"], "attention_left_only": True}}, training=False)
    network["output"] |= options
    if in_loop:
        network = {"output": {"class": "rec", "unit": network, "optimize_move_layers_out": False}}
    kept = Net(network, training=False)
    batches = [random_seqs(lengths, seed=seed) for seed, lengths in enumerate([(2, 5), (4, 1, 2), (3, 3, 3, 3)])]
    found = [kept(data=seqs, fill=1e4).seqs for seqs in batches][-1]
    for row, output in enumerate(found):
        past = np.concatenate([seqs[row] for seqs in batches[last_only:] if row < len(seqs)])
        assert_close(output, whole(data=[past]).seqs[0][-3:])


@pytest.mark.parametrize(
    ("layer", "is_joined"),
    [
        ({"class": "linear", "n_out": 4, "activation": "tf.tanh(x) * 2", "batch_norm": True}, True),
        ({"class": "slice", "axis": "F", "slice_end": 2}, True),
        ({"class": "norm", "axis": "F"}, True),
        ({"class": "norm", "axis": "T"}, False),
        ({"class": "reduce", "mode": "mean", "axis": "T"}, False),
        ({"class": "shift_axis", "axis": "T", "amount": 1, "adjust_size_info": False}, False),
        ({"class": "pad", "axes": "T", "padding": 1}, False),
        ({"class": "length"}, False),
        ({"class": "copy", "batch_norm": {"force_sample": True}}, False),
        ({"class": "combine", "kind": "add", "activation": "softmax * 2"}, True),
        ({"class": "combine", "kind": "add", "activation": "softmax", "from": "level"}, False),
        ({"class": "activation", "activation": "relu[:, ::-1]"}, False),
        ({"class": "activation", "activation": "softmax", "opts": {"axis": 1}}, False),
        ({"class": "linear", "n_out": 4, "activation": "tf.cumsum(x, 1)"}, False),
        ({"class": "gating", "activation": "tanh", "gate_activation": lambda x: x}, False),
    ],
)
def test_sequences_are_joined_only_where_no_layer_works_along_time(layer, is_joined):
    network = {"level": {"class": "reduce", "mode": "sum", "axis": "F"}, "output": layer}
    assert plan(network).needs_whole_sequences != is_joined
    assert not plan(network, batch_invariant=False).needs_whole_sequences
