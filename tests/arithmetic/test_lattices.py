"""The CTC and the edit distance of a GPU, run on the CPU, against TensorFlow's ops and against Python."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import assert_close
from tfengine.arithmetic.gpu import GpuArithmetic
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.weights import Weight
from tfengine.inference.hypotheses import edit_distance

BACK_ENDS = (GpuArithmetic(), Arithmetic())
CLASSES = 4


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        yield session


def label_placeholders():
    return Labels(tf.compat.v1.placeholder(tf.int32, [None, None]), tf.compat.v1.placeholder(tf.int32, [None]))


def random_labels(random, rows, longest):
    """The padding holds anything."""
    lengths = random.integers(longest + 1, size=rows)
    values = random.integers(CLASSES - 1, size=(rows, lengths.max()))
    return Labels(np.where(np.arange(lengths.max()) < lengths[:, None], values, random.choice([-7, 0, 99])), lengths)


def as_lists(labels):
    return [row[:length].tolist() for row, length in zip(*labels, strict=True)]


@pytest.mark.parametrize("merge", [True, False])
def test_the_ctc_loss_its_gradient_and_greedy_decoding(session, merge):
    logits, labels = tf.compat.v1.placeholder(tf.float32, [None, None, CLASSES]), label_placeholders()
    frames, fetches = tf.compat.v1.placeholder(tf.int32, [None]), []
    for form in BACK_ENDS:
        losses = form.ctc_loss(logits, frames, labels, merge_repeated=merge)
        (gradient,) = tf.gradients(losses, logits, tf.range(1.0, tf.cast(tf.size(frames), tf.float32) + 1) / 4)
        fetches.append([losses, gradient, form.ctc_greedy(logits, frames, merge_repeated=merge)])
    random = np.random.default_rng(0)
    for longest, slack, scale in [*itertools.product([0, 1, 3, 9], [0, 1, 12], [1, 1, 30]), (300, 600, 3)]:
        given = random_labels(random, random.integers(1, 6), longest)
        needed = [len(seq) + merge * sum(a == b for a, b in itertools.pairwise(seq)) for seq in as_lists(given)]
        lengths = needed + random.integers(slack + 1, size=len(needed))
        values = scale * random.standard_normal((lengths.max() + 1, len(needed), CLASSES))
        values[np.arange(len(values))[:, None] >= lengths] = np.nan
        ours, plain = session.run(fetches, {logits: values, frames: lengths, labels: given})
        if scale < 30:  # TensorFlow's op takes the logarithm of a softmax, which underflows
            assert_close(ours[0], plain[0])
            assert_close(ours[1], plain[1], 2e-3 if longest > 9 else 1e-4)
        assert np.isfinite(ours[0]).all() and np.isfinite(ours[1]).all()
        assert as_lists(ours[2]) == as_lists(plain[2])


def test_a_class_that_is_ruled_out(session):
    logits = tf.constant([[[0, -np.inf, 0]], [[-np.inf, -np.inf, 0]], [[0, 0, 0]]], tf.float32)
    labels = Labels(tf.constant([[0]]), tf.constant([1]))
    loss = GpuArithmetic().ctc_loss(logits, tf.constant([2]), labels, merge_repeated=True)
    loss, (gradient,) = session.run([loss, tf.gradients(loss, logits)])
    assert_close(loss, [np.log(2)])
    assert_close(gradient[:, 0], [[-0.5, 0, 0.5], [0, 0, 0], [0, 0, 0]])


def test_the_edit_distance(session):
    hypotheses, references = label_placeholders(), label_placeholders()
    fetches, random = [form.edit_distance(hypotheses, references) for form in BACK_ENDS], np.random.default_rng(0)
    for longest in [*itertools.product([0, 1, 4, 20], repeat=2), (600, 400)]:
        pair = [random_labels(random, 5, most) for most in longest]
        expected = list(map(edit_distance, *map(as_lists, pair)))
        for found in session.run(fetches, {hypotheses: pair[0], references: pair[1]}):
            assert found.tolist() == expected


@pytest.mark.parametrize("label", [-1, 3])
def test_an_embedding_refuses_a_label_outside_it_before_the_gather(session, label):
    labels = tf.compat.v1.placeholder(tf.int32, [None])
    rows = GpuArithmetic().project(labels, Weight(tf.eye(3)))
    assert session.run(rows, {labels: [2]}).tolist() == [[0, 0, 1]]
    assert session.run(rows, {labels: []}).shape == (0, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="labels outside 0 to 2"):
        session.run(rows, {labels: [0, label]})
