"""The compiled kernels against the plain ops, in values and gradients, at sizes around those of their tiles."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import assert_close
from tfengine.arithmetic import compiling
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights
from tfengine.arithmetic.weights import Weight
from tfengine.errors import UserError


def results(arithmetic, compute, shapes, threads=3):
    compiling.load_kernels(threads)
    random = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes]
        feed = {x: random.standard_normal(shape) for x, shape in zip(inputs, shapes, strict=True)}
        outputs = tf.nest.flatten(compute(arithmetic, *inputs))
        d_outputs = [tf.random.stateless_normal(tf.shape(output), [1, index]) for index, output in enumerate(outputs)]
        return session.run([*outputs, *map(tf.convert_to_tensor, tf.gradients(outputs, inputs, d_outputs))], feed)


def assert_like_plain(compute, *shapes):
    found = results(NativeArithmetic(), compute, shapes)
    for ours, plain in zip(found, results(Arithmetic(), compute, shapes), strict=True):
        assert_close(ours, plain, 5e-5)
    for alone, together in zip(results(NativeArithmetic(), compute, shapes, threads=1), found, strict=True):
        np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(0, 3, 2), (1, 1, 1), (7, 17, 65), (13, 400, 40), (601, 33, 130), (830, 790, 200)]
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


@pytest.mark.parametrize(("sequences", "width", "reverse"), [(1, 3, False), (20, 70, True), (230, 16, False)])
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
