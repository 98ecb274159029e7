"""The compiled kernels against the plain ops, in values and gradients, at sizes around those of their tiles."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.arithmetic.twins import assert_like_plain, results
from tests.networks import assert_close
from tfengine.arithmetic import compiling
from tfengine.arithmetic.activations import ACTIVATIONS
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.weights import Weight
from tfengine.errors import UserError


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "width"),
    [(0, 3, 2), (1, 1, 1), (7, 17, 65), (13, 400, 40), (601, 33, 130), (830, 790, 200), (9, 40, 2100)],
)
def test_matmul_on_some_rows(rows, depth, width, transposed):
    needed = np.random.default_rng(1).random(rows) < 0.7

    def compute(arithmetic, x, weights, bias):
        masked = arithmetic.project(x, Weight(weights, transposed), bias, relu=depth < 100, needed=needed)
        whole = arithmetic.project(x[None], Weight(weights, transposed))
        return whole, masked if arithmetic.skips_rows else masked * needed[:, None]

    assert_like_plain(compute, (rows, depth), (width, depth) if transposed else (depth, width), (width,))


@pytest.mark.parametrize("seed", range(25))
def test_contractions_over_random_axes(seed):
    random = np.random.default_rng(seed)
    roles = random.choice(["lr", "lo", "ro", "lro"], random.integers(2, 6))
    sizes = random.choice([0, 1, 2, 5, 19], len(roles), p=[0.03, 0.17, 0.2, 0.3, 0.3])
    left, right, output = (
        random.permutation([a for a, role in enumerate(roles) if part in role]).tolist() for part in "lro"
    )
    assert_like_plain(
        lambda back_end, a, b: back_end.contract((a, left), (b, right), output), sizes[left], sizes[right]
    )


@pytest.mark.parametrize("shape", [(0, 4), (3, 1), (2, 5, 37), (700, 64)])
def test_layer_norm(shape):
    assert_like_plain(
        lambda back_end, x, scale, bias: back_end.layer_norm(x + 3, scale, bias, 0.01), shape, shape[-1:], shape[-1:]
    )


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("rows", "classes"), [(0, 3), (4, 2), (5, 16), (300, 203)])
def test_cross_entropy_on_some_rows(rows, classes, smoothing):
    random = np.random.default_rng(3)
    chosen = np.flatnonzero(random.random(2 * rows) < 0.7).astype("int32")
    labels = random.integers(classes, size=2 * rows, dtype="int32")

    def compute(back_end, logits):
        some, best = back_end.cross_entropy(logits * 30, tf.constant(chosen), tf.constant(labels[chosen]), smoothing)
        every, _ = back_end.cross_entropy(logits + 1000, None, tf.constant(labels), smoothing)
        return some / 30 + tf.cast(best, tf.float32), every

    assert_like_plain(compute, (2, rows, classes))


def test_cross_entropy_allows_impossible_classes_and_keeps_nan():
    def compute(back_end, logits):
        offsets = np.zeros([2, 20], "float32")
        offsets[0, 1:], offsets[1, 3] = -np.inf, np.nan
        return back_end.cross_entropy(logits + offsets, None, tf.constant([0, 0]), 0)[0]

    losses, gradient = results(NativeArithmetic(), compute, [(2, 20)])
    assert losses[0] == 0 and not gradient[0].any() and np.isnan(losses[1])


@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_step_of_an_lstm(scale):
    assert_like_plain(
        lambda back_end, a, b, c: back_end.lstm_cell(a * scale, b * scale, c), (2, 150, 84), (2, 150, 84), (2, 150, 21)
    )


@pytest.mark.parametrize(
    ("sequences", "width", "reverse"),
    [(1, 3, False), (20, 70, True), (230, 16, False), (5, 131, True), (2, 128, False)],
)
def test_a_whole_lstm(sequences, width, reverse):
    lengths = np.random.default_rng(2).integers(sequences == 1, 8, sequences).astype("int32")

    def compute(back_end, x, for_input, bias, recurrent):
        frames = Frames(x, tf.constant(lengths), time_major=False, reverse=reverse)
        return back_end.lstm(frames, LstmWeights(Weight(for_input), bias, Weight(recurrent / width)), training=True)

    assert_like_plain(compute, (sequences, 7, 5), (5, 4 * width), (4 * width,), (width, 4 * width))


def test_nan_propagates_only_within_its_row():
    def compute(back_end, x, weights):
        x = back_end.project(x * [[np.nan], [1]], Weight(weights), relu=True)
        return x, *back_end.lstm_cell(x, x, tf.ones([2, 1]))

    for value in results(NativeArithmetic(), compute, [(2, 3), (3, 4)])[:3]:
        assert np.isnan(value[0]).all() and np.isfinite(value[1]).all()


@pytest.mark.thorough
@pytest.mark.parametrize("narrower", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors(narrower, tmp_path):
    if os.uname().machine != "x86_64":
        pytest.skip("these are options for x86")
    command = [sys.executable, "-m", "pytest", __file__, "-k", "not narrower and not compiler"]
    environment = {**os.environ, "CXX": f"c++ {narrower}", "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_second_derivatives_name_the_remedy():
    def compute(arithmetic, x, scale):
        return tf.gradients(arithmetic.layer_norm(x, scale, scale, 1e-3) ** 2, x)

    with pytest.raises(UserError, match="native_kernels = False"):
        results(NativeArithmetic(), compute, [(2, 3), (3,)])


@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-compiler", "Install g++"), ("false", "false failed"), ('"c++', "unclosed quote")]
)
def test_training_without_a_compiler(compiler, cause, project, monkeypatch):
    project.run("train", "++model", "native/model", "++learning_rate_file", "None")
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder))
    monkeypatch.setattr(compiling, "_library", compiling._library.__wrapped__)
    assert cause in project.error("train", "++native_kernels", "True")
    assert cause in project.attempt("build-kernels").err
    assert cause in project.run("train").err
    for name, value in project.checkpoint("native/model.002").items():
        assert_close(project.checkpoint("out/model.002")[name], value)
    assert not list(project.folder.glob("tfengine/*"))


def test_matmul_of_rows_with_repeated_parts():
    picks = np.random.default_rng(3).integers(9, size=(2, 40))

    def compute(back_end, labels, contexts, weights, bias):
        x = tf.concat([tf.gather(labels, picks[0]), tf.gather(contexts, picks[1])], 1)
        x += tf.one_hot([289] + [-1] * 39, 290)  # rows that begin alike may still differ
        return back_end.project(x, Weight(weights), bias, relu=True, repeated_parts=[90, 200])

    assert_like_plain(compute, (9, 90), (9, 200), (290, 270), (270,))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    def compute(back_end, x):
        return back_end.activate(name, x * np.geomspace(0.01, 30, 1001).astype("float32")) / 30, back_end.activate(
            name, x
        )

    assert_like_plain(compute, (37, 1001))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_of_extreme_numbers(name):
    x = np.array([-1e10, -100, 0, 100, 1e10, np.nan], "float32")
    value, slope = results(
        NativeArithmetic(), lambda back_end, zero: back_end.activate(name, x + (zero - tf.stop_gradient(zero))), [(6,)]
    )
    np.testing.assert_allclose(value, np.maximum(x, 0), atol=1e-30)
    assert np.isfinite(slope[:5]).all() and not slope[:2].any()


def test_glu():
    assert_like_plain(lambda back_end, x: back_end.glu(3 * x), (2, 700, 42))


@pytest.mark.parametrize("varies", ["111", "101", "001", "110"])
def test_dropout_draws_tensorflows_mask_also_when_it_adds_a_residual(varies):
    def compute(back_end, x, residual):
        dropped = back_end.dropout(
            x, 0.3, tf.constant([-(2**40) - 7, 2**35 + 1], tf.int64), [bit == "1" for bit in varies]
        )
        return dropped, back_end.add(residual, dropped), back_end.add(residual, x)

    assert_like_plain(compute, (3, 211, 37), (3, 211, 37))


@pytest.mark.parametrize(("rows", "classes", "k"), [(0, 9, 2), (3, 5, 5), (70, 1003, 1), (70, 1003, 12)])
def test_the_best_log_probabilities(rows, classes, k):
    logits = np.random.default_rng(0).integers(-200, 200, (rows, classes)).astype("float32") / 8  # with ties
    logits[:, 1] = -np.inf
    compiling.load_kernels(3)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        back_end = NativeArithmetic()
        values, indices = session.run(back_end.top_k(back_end.log_softmax(tf.constant(logits)), k))
    np.testing.assert_array_equal(indices, np.argsort(-logits, -1, kind="stable")[:, :k])
    exact = logits - np.log(np.exp(logits, dtype="float64").sum(-1, keepdims=True))
    np.testing.assert_allclose(values, np.take_along_axis(exact, indices, -1), atol=1e-5)


@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 1), (13, 45, 70), (100, 801, 33)])
@pytest.mark.parametrize("transposed", [False, True])
def test_bfloat16_rounds_the_operands_and_sums_in_float32(rows, depth, width, transposed):
    def rounded(x):
        return tf.grad_pass_through(lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32))(x)

    def compute(back_end, x, weights):
        if back_end.precision == "float32":
            x, weights = rounded(x), rounded(weights)
        y = back_end.project(x, Weight(weights, transposed))
        return tf.custom_gradient(lambda y: (y, rounded))(y) if back_end.precision == "float32" else y

    shapes = [(rows, depth), (width, depth) if transposed else (depth, width)]
    for ours, plain in zip(
        *(results(x, compute, shapes) for x in (NativeArithmetic("bfloat16"), Arithmetic())), strict=True
    ):
        assert_close(ours, plain, 5e-5)


@pytest.mark.parametrize(("sequences", "width"), [(20, 21), (3, 131)])
def test_an_lstm_in_bfloat16(sequences, width):
    def compute(back_end, x, for_input, bias, recurrent):
        frames = Frames(x, tf.fill([sequences], 5), time_major=False, reverse=False)
        return back_end.lstm(
            frames, LstmWeights(Weight(for_input / 3), bias, Weight(recurrent / width**0.5)), training=True
        )

    shapes = [(sequences, 5, 5), (5, 4 * width), (4 * width,), (width, 4 * width)]
    for ours, exact in zip(
        *(results(x, compute, shapes) for x in (NativeArithmetic("bfloat16"), Arithmetic())), strict=True
    ):
        assert 1e-5 < np.abs(ours - exact).max() / np.abs(exact).max() < 0.02
