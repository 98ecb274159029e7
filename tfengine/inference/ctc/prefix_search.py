"""CTC's prefix beam search, which sums over the alignments of each label sequence."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import NetworkError

_MIN_CANDIDATES = 64
_VALUES_PER_BLOCK = 1 << 18


class Hypothesis(NamedTuple):
    """Labels without blanks. `score` is their log probability, plus what a language model and boosted words add."""

    labels: list[int]
    score: float


class Pruning(NamedTuple):
    """What a search leaves out besides what does not fit its beam. Each is a difference of log probabilities."""

    prefixes: float = 14.0
    """How far a prefix may fall behind the best one."""
    labels: float = math.inf
    """How far a label may lie below its frame's best class, to begin there."""
    recombining: frozenset[int] = frozenset()
    """The labels after which prefixes can get the same state. One that would then always stay behind is dropped."""


class PrefixScorer(Protocol):
    """Weights a label sequence as it grows. Its states are hashable, and equal ones give equal scores."""

    @property
    def start(self) -> Any:
        """The state of the empty prefix."""

    @property
    def headroom(self) -> Sequence[float]:
        """For each label, the largest factor to expect of `step`. It is not asked where that would be too little."""

    def step(self, state: Any, label: int) -> tuple[float, Any]:
        """Return the factor by which `label` changes the prefix's probability, and the state after it."""

    def finish(self, state: Any) -> float:
        """Return what is added to the log score of a prefix with which the search ends."""


_Entry = tuple[float, float, float, int, int, int, float, Any]
"""A prefix in the beam, as a plain tuple for speed.

It holds the probability of all its alignments, of those that end in a blank and of the others; its id, the id of its
parent and its last label; and the scorer's factor for that label and its state.
"""


def prefix_search(
    log_probs: Array,
    beam_size: int,
    count: int,
    pruning: Pruning,
    scorer: PrefixScorer | None,
    *,
    merges_repeats: bool,
    space: int | None = None,
) -> list[Hypothesis]:
    """Return the `count` best label sequences for `log_probs` [T, classes], whose last class is the blank.

    The label `space` counts only between words, and only once there.
    """
    search = _Search(log_probs.shape[1], beam_size, pruning, merges_repeats, scorer, space)
    peaks = log_probs.max(-1, keepdims=True)
    if not np.isfinite(peaks).all():
        raise NetworkError("the model's scores are not finite, so they cannot be decoded. Check its input and weights.")
    for probs, candidates in _frames(log_probs, peaks, max(beam_size + 1, _MIN_CANDIDATES), pruning):
        search.advance(probs, candidates)
    offset = search.log_scale + float(peaks.sum(dtype=np.float64))
    ends: dict[int, float] = {}
    for total, _, _, prefix, parent, label, _, state in search.beam:
        score, text = math.log(total) + (scorer.finish(state) if scorer else 0.0), parent if label == space else prefix
        ends[text] = float(np.logaddexp(ends[text], score)) if text in ends else score
    best = heapq.nlargest(count, ends, key=ends.__getitem__)
    return [Hypothesis(search.labels_of(prefix), ends[prefix] + offset) for prefix in best]


def _frames(log_probs: Array, peaks: Array, most: int, pruning: Pruning) -> Iterator[tuple[Any, list[int]]]:
    """Yield each frame's probabilities relative to its best class, and at most `most` labels, the best first."""
    step = max(_VALUES_PER_BLOCK // log_probs.shape[1], 1)
    for start in range(0, len(log_probs), step):
        probs = np.exp(log_probs[start : start + step] - peaks[start : start + step], dtype=np.float64, order="C")
        costs = -probs[:, :-1]
        if costs.shape[1] > most:
            best = np.argpartition(costs, most, -1)[:, :most]
            order = np.take_along_axis(best, np.argsort(np.take_along_axis(costs, best, -1), -1), -1)
        else:
            order = np.argsort(costs, -1)
        counts = np.count_nonzero(costs < -math.exp(-pruning.labels), -1)
        # In a run of frames that have only the blank, all after the first change nothing.
        frames = np.flatnonzero(counts + np.r_[1, counts[:-1]])
        best_first = order[frames, : counts.max()].tolist()
        for frame, labels, count in zip(frames.tolist(), best_first, counts[frames].tolist(), strict=True):
            # A memoryview gives Python's floats, without converting the many that are never read.
            yield probs[frame].data, labels[:count]


def _recombined(entries: list[_Entry]) -> list[_Entry]:
    """Return the entries, which are in descending order, without those that have no future of their own."""
    kept, best_of = [], dict[tuple[Any, int], _Entry]()
    for entry in entries:
        best = best_of.setdefault((entry[7], entry[5]), entry)
        if best is entry or entry[1] > best[1] or entry[2] > best[2]:
            kept.append(entry)
    return kept


class _Search:
    """The beam of one search. It computes in probabilities, which each frame divides by that of the best prefix."""

    def __init__(
        self,
        num_classes: int,
        beam_size: int,
        pruning: Pruning,
        merges_repeats: bool,
        scorer: PrefixScorer | None,
        space: int | None,
    ) -> None:
        self._num_classes, self._beam_size, self._space = num_classes, beam_size, space
        self._margin = math.exp(-pruning.prefixes)
        self._merges_repeats, self._scorer, self._may_recombine = merges_repeats, scorer, pruning.recombining
        self.beam: list[_Entry] = [(1.0, 1.0, 0.0, 0, -1, num_classes - 1, 1.0, scorer.start if scorer else None)]
        self.log_scale = 0.0
        # A prefix's key is `parent id * num_classes + label`. It keeps its id when it leaves the beam and comes back.
        self._keys = [-1]
        self._ids: dict[int, int] = {}

    def labels_of(self, prefix: int) -> list[int]:
        labels = []
        while prefix:
            prefix, label = divmod(self._keys[prefix], self._num_classes)
            labels.append(label)
        return labels[::-1]

    def advance(self, probs: Any, candidates: list[int]) -> None:
        """Read one frame: the probability of each class, and the labels that may begin in it, the best first."""
        by_id, scale = {entry[3]: entry for entry in self.beam}, 1 / self.beam[0][0]
        self.log_scale -= math.log(scale)
        entries = self._continued(by_id, probs, scale)
        if candidates:
            entries += self._extended(by_id, probs, scale, candidates, [entry[0] for entry in entries])
        entries.sort(reverse=True)
        floor = entries[0][0] * self._margin
        while entries[-1][0] <= floor:
            entries.pop()
        if self._may_recombine and not self._may_recombine.isdisjoint(candidates):
            entries = _recombined(entries)
        self.beam = entries[: self._beam_size]

    def _continued(self, by_id: dict[int, _Entry], probs: Any, scale: float) -> list[_Entry]:
        """Return the beam's own prefixes after the frame: by a blank, by a repeat, or from a parent in the beam."""
        entries, blank, merges = [], probs[self._num_classes - 1] * scale, self._merges_repeats
        space = self._space
        for total, _, in_label, prefix, parent, label, factor, state in self.beam:
            if label == space:
                in_label = total
            elif not merges:
                in_label = 0.0
            if source := by_id.get(parent):
                in_label += factor * (source[1] if merges and source[5] == label else source[0])
            in_label *= probs[label] * scale
            in_blank = total * (blank if prefix or space is None else blank + probs[space] * scale)
            entries.append((in_blank + in_label, in_blank, in_label, prefix, parent, label, factor, state))
        return entries

    def _extended(
        self, by_id: dict[int, _Entry], probs: Any, scale: float, candidates: list[int], totals: list[float]
    ) -> list[_Entry]:
        """Return the new prefixes that can compete with those whose probabilities are `totals`."""
        entries: list[_Entry] = []
        scorer, ids, margin, merges = self._scorer, self._ids, self._margin, self._merges_repeats
        kept, beam_size = sorted(totals), self._beam_size  # a heap of the best totals
        floor = max(kept[0] if len(kept) == beam_size else 0.0, kept[-1] * margin)
        for label in candidates:
            prob, is_space = probs[label] * scale, label == self._space
            reach = prob * scorer.headroom[label] if scorer else prob
            if not scorer and self.beam[0][0] * reach <= floor:
                break
            for total, in_blank, _, prefix, _, last, _, state in self.beam:
                if total * reach <= floor:
                    break
                if is_space and (last == label or not prefix):
                    continue
                if merges and label == last and (total := in_blank) * reach <= floor:
                    continue
                factor, after = scorer.step(state, label) if scorer else (1.0, None)
                total *= prob * factor
                key = prefix * self._num_classes + label
                if total <= floor or (child := ids.get(key)) in by_id:
                    continue
                if child is None:
                    child = ids[key] = len(self._keys)
                    self._keys.append(key)
                entries.append((total, 0.0, total, child, prefix, label, factor, after))
                if total * margin > floor:
                    floor = total * margin
                if len(kept) < beam_size:
                    heapq.heappush(kept, total)
                else:
                    heapq.heapreplace(kept, total)
                    floor = max(floor, kept[0])
        return entries
