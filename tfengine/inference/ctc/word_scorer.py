"""Score the words of a prefix in a CTC search, by an n-gram model and by boosted words."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfengine.inference.ctc.boosting import BoostedWords, Matches
from tfengine.inference.ctc.prefix_search import Pruning
from tfengine.inference.ctc.spelling import bare_form
from tfengine.inference.ctc.word_model import WordModel
from tfengine.ngram import State

_LARGEST_STEP = 200.0  # keeps the search's probabilities within the range of a float
_SPACE = ord(" ")
_PREFIX_MARGIN, _LABEL_MARGIN, _BOOST_MARGIN = 7.0, 6.0, 2.0
_USUAL_GAIN = 4.0
"""How much better than its lookahead a word is expected to score in its context."""


@dataclass(frozen=True, kw_only=True)
class WordScores:
    """What adds to the score of a hypothesis. The weights are named as the config's keys."""

    pieces: Sequence[bytes]
    """See `Spelling.pieces`."""
    model: WordModel | None = None
    boosted: BoostedWords | None = None
    search_lm_weight: float = 0.0
    word_bonus: float = 0.0
    boost_weight: float = 0.0

    @functools.cached_property
    def pruning(self) -> Pruning:
        """Margins that let a boosted word win, and keep the others alive while one that later fails has its credit."""
        prefixes = max(_PREFIX_MARGIN * max(self.search_lm_weight / 0.75, 1.0), self.boost_weight + _BOOST_MARGIN)
        labels = max(_LABEL_MARGIN, self.boost_weight + _BOOST_MARGIN)
        return Pruning(prefixes, labels, frozenset(label for label, piece in enumerate(self.pieces) if _SPACE in piece))

    @functools.cached_property
    def headroom(self) -> list[float]:
        """See `PrefixScorer`."""
        return [math.exp(min(self._most_gain(piece), _LARGEST_STEP)) for piece in self.pieces]

    def _most_gain(self, piece: bytes) -> float:
        """A further letter can only lower the lookahead. The first one brings the bonus, and a space the context."""
        gain = self.boost_weight * min(len(piece) / self.boosted.least_length, 1.0) if self.boosted else 0.0
        if not self.model:
            return gain
        for word in piece.split():
            gain += max(self.word_bonus + self.search_lm_weight * self.model.lookahead(word, True), 0.0)
        return gain + self.search_lm_weight * _USUAL_GAIN if _SPACE in piece else gain


@dataclass(slots=True, eq=False)
class _Text:
    """All of a prefix that its further scores depend on."""

    context: State
    matches: Matches
    letters: bytes
    """The unfinished word."""
    advance: float
    """What the unfinished word and phrase have been given so far. Their true score replaces it."""
    steps: dict[int, tuple[float, "_Text"]]


class WordScorer:
    """A `PrefixScorer` for one search, which computes each step from each state once."""

    def __init__(self, scores: WordScores) -> None:
        self._scores, self._model, self._boosted = scores, scores.model, scores.boosted
        self._word_starts: dict[tuple[State, Matches, bytes], _Text] = {}
        """Prefixes that arrive at the same one of these share their states from there on."""
        self.headroom = scores.headroom
        self.start = self._text(self._model.start() if self._model else None, (), b"")

    def step(self, state: _Text, label: int) -> tuple[float, _Text]:
        if known := state.steps.get(label):
            return known
        total, context, matches = -state.advance, state.context, state.matches
        letters = state.letters + self._scores.pieces[label]
        if _SPACE in letters:
            *words, letters = letters.split(b" ")
            for word in words:
                score, context, matches = self._after_word(context, matches, word)
                total += score
            key = context, matches, letters
            after = self._word_starts.get(key) or self._word_starts.setdefault(key, self._text(*key))
        else:
            after = self._text(context, matches, letters)
        total += after.advance
        if abs(total) > _LARGEST_STEP:
            total = math.copysign(_LARGEST_STEP, total)
        known = state.steps[label] = math.exp(total), after
        return known

    def finish(self, state: _Text) -> float:
        score, context, _ = self._after_word(state.context, state.matches, state.letters)
        if self._model:
            score += self._scores.search_lm_weight * self._model.end_score(context)
        return score - state.advance

    def _after_word(self, context: State, matches: Matches, letters: bytes) -> tuple[float, State, Matches]:
        """Return the score of a finished word, and the context and the matches after it."""
        if not letters:
            return 0.0, context, matches
        scores, word, total, is_expected = self._scores, letters.decode(errors="replace"), 0.0, False
        if self._boosted:
            count, matches = self._boosted.after(matches, word)
            total, is_expected = scores.boost_weight * count, bare_form(word) in self._boosted.words
        if self._model:
            score, context = self._model.score(context, word, is_expected=is_expected)
            total += scores.search_lm_weight * score + scores.word_bonus
        return total, context, matches

    def _text(self, context: State, matches: Matches, letters: bytes) -> _Text:
        scores = self._scores
        credit = self._boosted.credit(matches, letters.decode(errors="ignore")) if self._boosted else 0.0
        advance = scores.boost_weight * credit
        if self._model and letters:
            advance += scores.search_lm_weight * self._model.lookahead(letters, credit > 0) + scores.word_bonus
        return _Text(context, matches, letters, advance, {})
