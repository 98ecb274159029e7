"""The CTC decoder, against a sum over all alignments and against TensorFlow's search."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

from tfengine.backend import tf
from tfengine.errors import NetworkError
from tfengine.inference.ctc.decoder import CtcDecoder


def random_log_probs(seed, frames, classes, sharpness=2.0):
    logits = np.random.default_rng(seed).normal(size=(frames, classes)) * sharpness
    return (logits - np.logaddexp.reduce(logits, -1, keepdims=True)).astype(np.float32)


def sum_over_alignments(log_probs, merges_repeats=True):
    frames, classes = log_probs.shape
    totals = defaultdict(lambda: -np.inf)
    for path in itertools.product(range(classes), repeat=frames):
        merged = [label for label, _ in itertools.groupby(path)] if merges_repeats else path
        labels = tuple(label for label in merged if label != classes - 1)
        totals[labels] = np.logaddexp(totals[labels], log_probs[range(frames), path].sum())
    return totals


@pytest.mark.parametrize("merges_repeats", [True, False])
def test_a_wide_beam_gives_the_most_probable_label_sequences(merges_repeats):
    for seed in range(5):
        log_probs = random_log_probs(seed, 6, 3)
        expected = sorted(sum_over_alignments(log_probs, merges_repeats).items(), key=lambda item: -item[1])[:7]
        found = CtcDecoder(200, merges_repeats=merges_repeats).decode(log_probs, 7)
        assert [tuple(labels) for labels, _ in found] == [labels for labels, _ in expected]
        assert [score for _, score in found] == pytest.approx([score for _, score in expected], abs=1e-4)


def search_without_shortcuts(log_probs, beam_size):
    beam = {(): np.array([1.0, 0.0])}  # the alignments that end in a blank, and the others
    for *probs, blank in np.exp(log_probs.astype(np.float64)):
        grown = defaultdict(lambda: np.zeros(2))
        for labels, ends in beam.items():
            grown[labels] += [ends.sum() * blank, ends[1] * probs[labels[-1]] if labels else 0]
            for label, prob in enumerate(probs):
                grown[*labels, label][1] += prob * (ends[0] if labels[-1:] == (label,) else ends.sum())
        beam = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:beam_size])
    labels, ends = next(iter(beam.items()))
    return list(labels), pytest.approx(np.log(ends.sum()), abs=1e-4)


def test_skipping_candidates_does_not_change_a_narrow_search():
    for seed in range(5):
        log_probs = random_log_probs(seed, 25, 6, 1.0)
        assert CtcDecoder(10).decode(log_probs) == [search_without_shortcuts(log_probs, 10)]


@pytest.mark.parametrize(("classes", "beam_size", "sharpness"), [(30, 100, 5.0), (200, 20, 6.0)])
def test_the_best_hypothesis_is_that_of_the_graph(classes, beam_size, sharpness):
    batch = np.stack([random_log_probs(seed, 25, classes, sharpness) for seed in range(8)], 1)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        decoded = tf.nn.ctc_beam_search_decoder(batch, [25] * 8, beam_size)[0][0]
        rows = session.run(tf.sparse.to_dense(decoded, -1))
    for number, row in enumerate(rows):
        assert CtcDecoder(beam_size).decode(batch[:, number])[0].labels == row[row >= 0].tolist()


def test_a_beam_of_one_is_greedy_and_is_widened_for_a_list():
    log_probs = np.log([[0.4, 0.6], [0.4, 0.6]])
    assert CtcDecoder(1).decode(log_probs) == [([], pytest.approx(np.log(0.36)))]
    assert CtcDecoder(1).decode(log_probs, 5) == [([0], pytest.approx(np.log(0.64))), ([], pytest.approx(np.log(0.36)))]
    repeats = np.log(np.eye(3)[[0, 0, 2, 0, 1, 1]] * 0.97 + 0.01)
    assert CtcDecoder(1).decode(repeats)[0].labels == [0, 0, 1]
    assert CtcDecoder(1, merges_repeats=False).decode(repeats)[0].labels == [0, 0, 0, 1, 1]


def test_no_frames_sure_frames_and_thousands_of_frames():
    for beam_size in (1, 8):
        assert CtcDecoder(beam_size).decode(np.zeros((0, 4), np.float32)) == [([], 0.0)]
    assert CtcDecoder(8).decode(np.where(np.eye(3), 0.0, -np.inf), 4) == [([0, 1], 0.0)]
    (found,) = CtcDecoder(4).decode(random_log_probs(0, 3000, 5, 1.0))
    assert -3000 * np.log(5) < found.score < -750  # a probability below the range of float64


def test_scores_that_are_not_finite_are_refused():
    with pytest.raises(NetworkError, match="not finite"):
        CtcDecoder(4).decode(np.full((2, 3), np.nan))
