"""The back end that XLA compiles for a GPU, run on the CPU against the plain ops."""

import math
import re

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import results
from tests.networks import EXTERN_DATA, Net, assert_close, random_seqs
from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.xla import attention, buckets
from tfengine.arithmetic.xla.back_end import XlaArithmetic
from tfengine.blocks import transformer_decoder, transformer_encoder

XLA = XlaArithmetic(for_lstms=GpuArithmetic())
SEED = np.array([-5, 2**40 + 6])


def compiled_calls(graph):
    calls = [op for op in graph.get_operations() if "_XlaMustCompile" in op.node_def.attr]
    assert calls
    return calls


def hidden(x, *axes):
    """Forget the sizes of some axes, as those of a batch are not known."""
    return tf.compat.v1.placeholder_with_default(x, [None if at in axes else size for at, size in enumerate(x.shape)])


def assert_like_plain(compute, *shapes, precision="float32", tolerance=5e-5):
    def compiled(back_end, *inputs):
        outputs = compute(back_end, *inputs)
        compiled_calls(tf.compat.v1.get_default_graph())
        return outputs

    found = results(XlaArithmetic(precision, for_lstms=Arithmetic()), compiled, shapes)
    for ours, plain in zip(found, results(Arithmetic(), compute, shapes), strict=True):
        assert_close(ours, plain, tolerance)


@pytest.mark.parametrize("frames", [7, pytest.param(0, marks=pytest.mark.thorough)])
def test_activations_norms_and_dropout(frames):
    def compute(back_end, x, scale, bias):
        x = hidden(x, 0, 1)
        return [
            *(back_end.activate(name, x) for name in ("gelu", "gelu_tanh", "swish")),
            back_end.glu(x),
            back_end.dropout(x, 0.3, tf.constant(SEED), [True] * 3),
            back_end.layer_norm(x, scale, bias, 1e-12),
            back_end.rms_norm(x, scale, 1e-6),
        ]

    assert_like_plain(compute, (3, frames, 10), (10,), (10,))


@pytest.mark.parametrize(
    ("batch", "num_queries", "num_keys", "options"),
    [
        ((5,), 290, 301, "causal lengths mask bias offsets dropout"),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                ((2, 3), 20, 9, "lengths mask bias rows"),
                ((1,), 513, 35, "bias table"),
                ((2,), 60, 9, "causal lengths"),
                ((2,), 1, 1, "causal offsets bias dropout"),
                ((2,), 3, 0, "lengths"),
                ((2,), 0, 3, "bias"),
                ((), 5, 7, "mask dropout"),
            ]
        ),
    ],
)
def test_attention_and_its_gradients(batch, num_queries, num_keys, options):
    heads, random = 2, np.random.default_rng(0)
    lengths = np.resize([num_keys * 2 // 3, 0, num_keys], batch).astype("int32")
    mask, rows = random.random((*batch, num_keys)) < 0.5, random.integers(9, size=(heads, num_queries), dtype="int32")
    dynamic = range(len(batch) + 1)

    def compute(back_end, queries, keys, values, bias, offsets, table):
        given = {
            "causal": {"causal": True},
            "lengths": {"key_lengths": hidden(tf.constant(lengths), *dynamic)},
            "mask": {"key_mask": hidden(tf.constant(mask), *dynamic)},
            "bias": {"bias": hidden(bias, 1, 2)},
            "offsets": {"offset_bias": hidden(offsets, 1, 2)},
            "table": {"offset_bias": table},
            "dropout": {"dropout": AttentionDropout(0.2, tf.constant(SEED))},
            "rows": {"dropout": AttentionDropout(0.2, tf.constant(SEED), hidden(tf.constant(rows), 1))},
        }
        arguments = {key: value for option in options.split() for key, value in given[option].items()}
        inputs = AttentionInputs(*(hidden(x, *dynamic) for x in (queries, keys, values)))
        return back_end.attention(inputs, scale=0.3, **arguments).output, bias * 1, offsets * 1, table * 1

    shapes = [(*batch, length, heads, size) for length, size in ((num_queries, 6), (num_keys, 6), (num_keys, 5))]
    assert_like_plain(compute, *shapes, (1, num_queries, num_keys), (heads, num_queries, 7), (heads, 1, 9))


@pytest.mark.thorough
def test_attention_in_bfloat16_with_static_sizes():
    def compute(back_end, fused):
        return back_end.attention(AttentionInputs.from_fused(fused, 2, 4, 3), scale=0.5, causal=True).output

    assert_like_plain(compute, (1, 19, 22), precision="bfloat16", tolerance=0.03)


def test_new_lengths_give_few_shapes_to_compile():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, 6])
        XLA.attention(AttentionInputs.from_fused(x, 2, 1, 1), scale=1.0, key_lengths=tf.shape(x)[:1]), XLA.glu(x)
        shapes = [tf.concat([tf.shape(raw) for raw in call.inputs], 0) for call in compiled_calls(graph)]
        seen = [session.run(shapes, {x: np.zeros((3000 // length, length, 6))}) for length in range(100, 400)]
    for_attention, for_glu = ({tuple(shape) for shape in of_call} for of_call in zip(*seen, strict=True))
    assert len(for_attention) <= 10 and len(for_glu) == 1


def test_a_bucket_holds_its_size_and_divides_into_tiles():
    sizes = [0, 16, 17, 24, 25, 1000, 2**20 + 1]
    assert [int(buckets.bucket_of(size, buckets.COARSE)) for size in sizes] == [1, 16, 24, 24, 32, 1024, 3 * 2**19]
    assert not any(size % math.ceil(size / attention._TILE) for size in buckets.COARSE)


def test_the_backward_pass_of_attention_holds_the_scores_of_one_tile():
    length, options = 4096, attention._Options("float32", 1.0, True, 0.0)
    x = tf.zeros([1, 1, length, 8])
    operands = {"queries": x, "keys": x, "values": x, "sizes": tf.constant([length, length])}
    backward = tf.function(lambda given: attention._backward(x, given, options), jit_compile=True, autograph=False)
    shapes = re.findall(r"\w\[([\d,]+)\]", backward.experimental_get_compiler_ir(operands)("hlo"))
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) == 256 * length


def test_a_transformer_trains_as_with_plain_ops(monkeypatch):
    network = transformer_encoder("data", depth=1, width=8, recompute=True)
    network |= transformer_decoder("encoder", depth=1, width=8, heads=2)
    network["output_beam"]["is_output_layer"], network["output"] = True, {"class": "copy", "from": "encoder"}
    batch, found = {"data": random_seqs([5, 2, 7], 8), "classes": [[1, 2, 0], [0], [2, 0]]}, []
    for back_end in (Arithmetic(), XLA):
        monkeypatch.setattr("tfengine.runtime.model.choose_arithmetic", lambda *_, chosen=back_end: chosen)
        net = Net(network, {**EXTERN_DATA, "data": {"dim": 8}})
        found.append(net(**batch))
    compiled_calls(net.model.graph)
    assert_close(found[1].objective, found[0].objective)
    assert found[0].gradients.keys() == found[1].gradients.keys() == net.params.keys()
    for name, gradient in found[0].gradients.items():
        assert_close(found[1].gradients[name], gradient, 1e-4)
