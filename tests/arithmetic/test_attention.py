"""The attention op of each back end against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import assert_like_plain
from tests.networks import assert_close, softmax
from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs
from tfengine.arithmetic.compiling import load_kernels
from tfengine.arithmetic.cudnn import CudnnArithmetic
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import Arithmetic

BATCH, HEADS, KEY_SIZE, VALUE_SIZE, SCALE = 3, 2, 19, 5, 0.3
BACK_ENDS = {
    "plain": Arithmetic,
    "bfloat16": lambda: Arithmetic("bfloat16"),
    "native": NativeArithmetic,
    "gpu": GpuArithmetic,
    "cudnn": CudnnArithmetic,
}


@pytest.fixture(params=BACK_ENDS)
def back_end(request):
    if request.param == "native":
        load_kernels(3)
    with tf.Graph().as_default():
        yield BACK_ENDS[request.param]()


def run(fetches):
    with tf.compat.v1.Session() as session:
        return session.run(fetches)


def tolerance(back_end):
    return 2e-5 if back_end.precision == "float32" else 0.03


def random_inputs(num_queries, num_keys):
    random = np.random.default_rng(0)
    shapes = [(num_queries, HEADS, KEY_SIZE), (num_keys, HEADS, KEY_SIZE), (num_keys, HEADS, VALUE_SIZE)]
    return [random.standard_normal((BATCH, *shape)).astype("float32") for shape in shapes]


def numpy_attention(queries, keys, values, visible=True, bias=0.0, factors=1.0):
    scores = SCALE * np.einsum("bqhf,bkhf->bhqk", queries, keys) + bias
    weights = softmax(np.where(visible, scores, -np.inf))
    output = np.einsum("bhqk,bkhf->bqhf", weights * factors, values)
    return output.reshape(*output.shape[:2], -1), weights


@pytest.mark.parametrize(
    "options", ["", "causal", "lengths", "mask", "bias", "offsets", "dropout", "causal lengths mask bias"]
)
def test_attention_of_four_queries_to_six_keys(back_end, options):
    arrays, random = random_inputs(4, 6), np.random.default_rng(1)
    given, visible, bias, factors = {}, np.ones([BATCH, HEADS, 4, 6], bool), 0.0, 1.0
    if "causal" in options:
        given["causal"] = True
        visible &= np.tri(4, 6, 2, bool)
    if "lengths" in options:
        given["key_lengths"] = tf.constant([6, 1, 4])
        visible[1, ..., 1:] = visible[2, ..., 4:] = False
    if "mask" in options:
        mask = np.array([[1, 0, 1, 1, 0, 1], [1, 1, 0, 0, 0, 0], [0, 1, 1, 1, 1, 1]], bool)
        given["key_mask"] = tf.constant(mask)
        visible &= mask[:, None, None]
    if "bias" in options:
        bias = random.standard_normal([HEADS, 4, 6]).astype("float32")
        given["bias"] = tf.constant(bias)
    if "offsets" in options:
        table = random.standard_normal([HEADS, 4, 5]).astype("float32")
        given["offset_bias"] = tf.constant(table)
        bias = table[:, np.arange(4)[:, None], np.clip(np.arange(6) - np.arange(2, 6)[:, None], -2, 2) + 2]
    if "dropout" in options:
        noise = run(tf.random.stateless_uniform(visible.shape, [3, 4], alg="philox"))
        given["dropout"] = AttentionDropout(0.25, tf.constant([3, 4], tf.int64))
        factors = (noise >= 0.25) / 0.75

    result = back_end.attention(AttentionInputs(*map(tf.constant, arrays)), scale=SCALE, **given)
    expected = numpy_attention(*arrays, visible, bias, factors)
    for found, wanted in zip(run([result.output, result.weights()]), expected, strict=True):
        assert_close(found, wanted, tolerance(back_end))


def test_a_query_without_keys_gets_the_mean_of_the_values(back_end):
    arrays = random_inputs(1, 3)
    inputs = AttentionInputs(*map(tf.constant, arrays))
    output = back_end.attention(inputs, scale=SCALE, key_lengths=tf.zeros([BATCH], tf.int32)).output
    assert_close(run(output), arrays[2].mean(1).reshape(BATCH, 1, -1), tolerance(back_end))


@pytest.mark.parametrize(("shareable", "fused"), [(False, True), (True, True), (True, False)])
def test_decoding_with_a_kv_cache_whose_hypotheses_are_reordered(back_end, shareable, fused):
    steps = 10  # more than the first capacity of a shared cache
    arrays, random = random_inputs(steps, steps), np.random.default_rng(2)
    cache = back_end.empty_kv_cache(BATCH, HEADS, KEY_SIZE, VALUE_SIZE, shareable=shareable)
    assert bool(cache.shared_state) == (shareable and isinstance(back_end, NativeArithmetic))
    past_keys, past_values = arrays[1][:, :0], arrays[2][:, :0]
    outputs, expected = [], []
    for step in range(steps):
        query, key, value = (array[:, step : step + 1] for array in arrays)
        if fused:
            joined = np.concatenate([query, key, value], -1).reshape(BATCH, 1, -1)
            inputs = AttentionInputs.from_fused(tf.constant(joined), HEADS, KEY_SIZE, VALUE_SIZE)
        else:
            inputs = AttentionInputs(*map(tf.constant, (query, key, value)))
        output, _, cache = back_end.attention(inputs, scale=SCALE, causal=True, cache=cache)
        past_keys, past_values = np.concatenate([past_keys, key], 1), np.concatenate([past_values, value], 1)
        outputs.append(output)
        expected.append(numpy_attention(query, past_keys, past_values)[0])

        parents = random.integers(BATCH, size=BATCH)
        cache = cache._replace(state={name: tf.gather(raw, parents) for name, raw in cache.state.items()})
        past_keys, past_values = past_keys[parents], past_values[parents]
    found, length = run([outputs, back_end.kv_cache_length(cache)])
    assert_close(found, expected, tolerance(back_end))
    assert length == steps


def test_a_shared_cache_refuses_a_bias():
    load_kernels(1)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="no mask, lengths, bias or dropout"):
        back_end, inputs = NativeArithmetic(), AttentionInputs(*map(tf.constant, random_inputs(1, 1)))
        cache = back_end.empty_kv_cache(BATCH, HEADS, KEY_SIZE, VALUE_SIZE, shareable=True)
        back_end.attention(inputs, scale=SCALE, bias=tf.zeros([]), cache=cache)


SIZES = {  # batch, queries, keys, heads, key size, value size
    "several tiles": (2, 101, 301, 2, 24, 19),
    "one head": (1, 290, 290, 1, 8, 70),
    "few queries": (3, 7, 290, 3, 19, 32),
    "one query": (2, 1, 37, 2, 16, 16),
    "more queries than keys": (2, 60, 9, 1, 5, 5),
    "no keys": (2, 3, 0, 2, 4, 16),
    "no queries": (2, 0, 3, 2, 4, 4),
}


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("options", ["", "causal offsets dropout", "lengths bias rows", "causal lengths mask bias"])
def test_the_tiled_kernel_and_its_gradients(sizes, options):
    batch, num_queries, num_keys, heads, key_size, value_size = SIZES[sizes]
    random, seed = np.random.default_rng(0), np.array([5, 6])
    lengths, mask = np.array([num_keys * 2 // 3, 0, num_keys][:batch], "int32"), random.random((batch, num_keys)) < 0.5
    noise_rows = np.arange(batch * heads * num_queries, dtype="int32").reshape(num_queries, batch, heads)

    def compute(back_end, queries, keys, values, bias, table):
        given = {
            "causal": {"causal": True},
            "lengths": {"key_lengths": tf.constant(lengths)},
            "mask": {"key_mask": tf.constant(mask)},
            "bias": {"bias": bias},
            "offsets": {"offset_bias": table},
            "dropout": {"dropout": AttentionDropout(0.2, tf.constant(seed))},
            "rows": {"dropout": AttentionDropout(0.2, tf.constant(seed), tf.constant(noise_rows.transpose(1, 2, 0)))},
        }
        arguments = {key: value for option in options.split() for key, value in given[option].items()}
        output = back_end.attention(AttentionInputs(queries, keys, values), scale=SCALE, **arguments).output
        return output, bias * 1, table * 1

    shapes = [
        (batch, num_queries, heads, key_size),
        *((batch, num_keys, heads, size) for size in (key_size, value_size)),
    ]
    assert_like_plain(compute, *shapes, (batch, 1, num_queries, num_keys), (heads, 1, 41), threads=7)


def test_the_tiled_kernel_reads_fused_inputs_with_several_batch_axes():
    def compute(back_end, fused):
        lengths = tf.constant([[50, 3, 49]])
        return back_end.attention(AttentionInputs.from_fused(fused, 2, 9, 5), scale=SCALE, key_lengths=lengths).output

    assert_like_plain(compute, (2, 3, 50, 2 * 23))
