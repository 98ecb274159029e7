"""The BLEU score of single label sequences, which sequence training takes as a reward."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfengine.backend import tf
from tfengine.network.protocol.arithmetic import Labels
from tfengine.tensor.tensor import Raw

_MAX_ORDER = 4


def sentence_bleu(hypotheses: Labels, references: Labels) -> Raw:
    """Return the score of each pair, [B], from 0 to 1. It is computed on the host."""

    def scores(*arrays: np.ndarray) -> np.ndarray:
        rows = zip(*arrays, strict=True)
        return np.array([_bleu(found[:m].tolist(), wanted[:n].tolist()) for found, m, wanted, n in rows], np.float32)

    return tf.ensure_shape(tf.numpy_function(scores, [*hypotheses, *references], tf.float32, stateful=False), [None])


def _bleu(hypothesis: Sequence[int], reference: Sequence[int]) -> float:
    """Return BLEU with exponential smoothing: the k-th order that has no match counts as 2 ** -k of one."""
    if not hypothesis:
        return 0.0
    log_precisions, smoothed_matches = 0.0, 1.0
    for order in range(1, min(_MAX_ORDER, len(hypothesis)) + 1):
        found = _ngrams(hypothesis, order)
        matches: float = (found & _ngrams(reference, order)).total()
        if not matches:
            matches = smoothed_matches = smoothed_matches / 2
        log_precisions += math.log(matches / found.total())
    return math.exp(log_precisions / _MAX_ORDER + min(1 - len(reference) / len(hypothesis), 0))


def _ngrams(labels: Sequence[int], order: int) -> Counter[tuple[int, ...]]:
    return Counter(tuple(labels[start : start + order]) for start in range(len(labels) - order + 1))
