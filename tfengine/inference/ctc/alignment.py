"""Forced alignment of known labels to CTC's frames, for a stream of any length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import DataError

ANY_SOUND = -1
"""A label for speech that the vocabulary cannot spell. It matches any frames, a little worse than their best class."""
_ANY_SOUND_COST = 1.0
_LEAST_LOG_PROB = -1e4  # so that a path through a probability of 0 still beats one that the topology forbids
_BAND = 4096
_LAG = 6000


class LabelFrames(NamedTuple):
    """For each label [labels], its first and last frame, and two log probabilities."""

    first: Array
    last: Array
    peak: Array
    """That of the label in its best frame."""
    gap: Array
    """That the blank frames after it hold no other label than its own or the next."""


class Aligner:
    """Finds the best path of `labels` through frames that arrive in pieces, by the Viterbi algorithm.

    State 2 * n + 1 emits label n, and the even states emit blanks. Only a band of states around the best one is kept,
    and frames are settled once they lie `lag` behind, so memory is bounded. Within these limits the path is exact.
    """

    def __init__(self, labels: Sequence[int], *, merges_repeats: bool, band: int = _BAND, lag: int = _LAG) -> None:
        self._band, self._lag = band, lag
        # A frame's scores are kept only for the classes in use, so labels are numbered among those.
        given = np.array(labels, np.int64)
        self._classes = np.unique(given[given != ANY_SOUND])
        self._labels = np.where(given == ANY_SOUND, ANY_SOUND, np.searchsorted(self._classes, given))
        count = 2 * len(labels) + 1
        self._skip_cost, self._stay_cost = np.full(count, -np.inf), np.zeros(count)
        self._skip_cost[3::2] = 0
        if merges_repeats:
            self._skip_cost[3::2][self._labels[1:] == self._labels[:-1]] = -np.inf
        else:
            self._stay_cost[1::2][self._labels != ANY_SOUND] = -np.inf
        self._low, self._scores = 0, np.full(min(count, band), -np.inf)
        self._scores[0] = 0
        self._pending: list[tuple[int, Array, Array]] = []
        """For each frame that is not settled: the first state of its band, each state's step, and its scores."""
        self._settled = 0
        unseen = np.full(len(labels), -1)
        self._found = LabelFrames(unseen, unseen.copy(), np.full(len(labels), -np.inf), np.zeros(len(labels)))

    def feed(self, log_probs: Array) -> None:
        """Take the next frames [T, classes], whose last class is the blank."""
        if np.isnan(log_probs).any():
            raise DataError("the model's scores are NaN. Check the checkpoint.")
        any_sound = log_probs.max(1, keepdims=True) - _ANY_SOUND_COST  # it goes last, at the index ANY_SOUND
        rows = np.maximum(np.concatenate([log_probs[:, [*self._classes, -1]], any_sound], 1), _LEAST_LOG_PROB)
        classes = np.full(len(self._stay_cost), len(self._classes))
        classes[1::2] = self._labels
        width = len(self._scores)
        choices = np.full((3, width), -np.inf)
        for row in rows:
            self._move_band()
            states = slice(self._low, self._low + width)
            choices[0] = self._scores + self._stay_cost[states]
            choices[1, 1:] = self._scores[:-1]
            choices[2, 2:] = self._scores[:-2] + self._skip_cost[states][2:]
            best = choices.max(0)
            steps = (choices[0] < best).view(np.int8) * ((choices[1] < best).view(np.int8) + 1)
            self._scores = best + row[classes[states]]
            self._pending.append((self._low, steps, row))
            if len(self._pending) >= 2 * self._lag:
                self._settle_older_half()

    def finish(self) -> LabelFrames:
        """Return where the labels lie. Raises a `DataError` if the frames end before the labels do."""
        ends = self._scores[-2:]
        if self._low + len(self._scores) < len(self._stay_cost) or not np.isfinite(ends.max()):
            raise DataError(
                "the transcript is longer than the recording has room for. Check that they belong together."
            )
        self._settle(self._path_to(len(self._stay_cost) - len(ends) + int(ends.argmax())))
        return self._found

    def _move_band(self) -> None:
        """Keep the best state from getting beyond the middle of the band."""
        room = len(self._stay_cost) - self._low - len(self._scores)
        if room and (shift := min(int(self._scores.argmax()) - self._band // 2, room)) > 0:
            self._low += shift
            self._scores = np.concatenate([self._scores[shift:], np.full(shift, -np.inf)])

    def _path_to(self, state: int) -> Array:
        """Return the states [pending frames] of the best path that ends in `state`."""
        path = []
        for low, steps, _ in reversed(self._pending):
            path.append(state)
            state -= int(steps[state - low])
        return np.array(path[::-1], np.int64)

    def _settle_older_half(self) -> None:
        """Settle the best state's path up to `lag` frames ago, and drop the states that came another way."""
        path = self._path_to(self._low + int(self._scores.argmax()))[: self._lag]
        alive = np.flatnonzero(np.isfinite(self._scores))
        origins = alive + self._low
        for low, steps, _ in reversed(self._pending[self._lag :]):
            origins -= steps[origins - low]
        self._scores[alive[origins != path[-1]]] = -np.inf
        self._settle(path)

    def _settle(self, path: Array) -> None:
        """Note where `path`, the states of the oldest pending frames, has its labels."""
        found, labels = self._found, self._labels
        for frame, (state, (_, _, row)) in enumerate(zip(path.tolist(), self._pending, strict=False), self._settled):
            number = (state - 1) // 2
            if state % 2:
                if found.first[number] < 0:
                    found.first[number] = frame
                found.last[number] = frame
                if labels[number] != ANY_SOUND:
                    found.peak[number] = max(found.peak[number], row[labels[number]])
            elif 0 <= number < len(labels) - 1:
                harmless = [row[label] for label in {*labels[number : number + 2].tolist()} - {ANY_SOUND}]
                found.gap[number] += min(np.logaddexp.reduce([row[-2], *harmless]), 0)
        self._settled += len(path)
        del self._pending[: len(path)]


def total_log_probability(log_probs: Array, labels: Sequence[int], *, merges_repeats: bool) -> float:
    """Return the log probability of `labels` under `log_probs` [T, classes], summed over all alignments."""
    classes = np.full(2 * len(labels) + 1, log_probs.shape[1] - 1)
    classes[1::2] = labels
    may_stay, may_skip = np.ones(len(classes), bool), np.zeros(len(classes), bool)
    may_stay[1::2] = merges_repeats
    may_skip[3::2] = (classes[3::2] != classes[1:-2:2]) | (not merges_repeats)
    scores = np.full(len(classes) + 2, -np.inf)  # with two states before the first
    scores[2] = 0
    for row in log_probs:
        moved = np.logaddexp(scores[1:-1], np.where(may_skip, scores[:-2], -np.inf))
        scores[2:] = np.logaddexp(moved, np.where(may_stay, scores[2:], -np.inf)) + row[classes]
    return float(np.logaddexp.reduce(scores[-2:]))
