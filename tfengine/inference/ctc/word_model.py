"""An n-gram model for the words of one vocabulary, which may write them in another case or without punctuation."""

import bisect
import functools
import math
import re
from collections import defaultdict

import numpy as np

from tfengine.errors import DataError
from tfengine.inference.ctc.spelling import Spelling, bare_form, is_tag, loose_form
from tfengine.ngram import NgramModel, State

_UNKNOWN = "<unk>"
_LEAST_UNKNOWN_SCORE = math.log(1e-9)  # KenLM gives 1e-100 if a file has no <unk>
LETTER_SCORE = -1.25
"""What each letter adds to the log probability of a word that the model lacks. Without it, words would merge."""
_CACHED_LOOKAHEADS = 1 << 16
_PIECE = re.compile(r"\u2581.*|.+@@|##.+")
_SPACES = {"|", "<space>", "\u2581"}


class WordModel:
    """Scores whole words in their context, and the beginnings of words without one. Scores are natural logarithms."""

    def __init__(self, path: str, spelling: Spelling) -> None:
        self._model, self._spelling = NgramModel(path, lists_words=True), spelling
        words = [word for word in self._model.words if not is_tag(word)]
        probs = {word: math.exp(self._model.unigram_score(word)) for word in words}
        self._check_fit(path, probs)
        variants = defaultdict(list)
        for word in words:
            variants[loose_form(word)].append(word)
        self._variants = dict(variants)
        self._forms = sorted(variants)
        self._mass_before = np.cumsum([0.0, *(sum(map(probs.__getitem__, variants[form])) for form in self._forms)])
        self._unknown_score = max(self._model.unigram_score(_UNKNOWN), _LEAST_UNKNOWN_SCORE)
        self.lookahead = functools.lru_cache(_CACHED_LOOKAHEADS)(self._lookahead)

    def _check_fit(self, path: str, probs: dict[str, float]) -> None:
        """Raise if the model is of other words than the vocabulary's, so that it could only do harm."""
        spelling, total = self._spelling, sum(probs.values())
        pieces = sum(prob for word, prob in probs.items() if word in _SPACES or _PIECE.fullmatch(word))
        if spelling.whole_words is None and pieces > 0.1 * total:
            raise DataError(f"{path}: is a model of characters or subwords. Give one of words, as by tfengine ngram.")
        frequent = sorted(probs, key=probs.__getitem__, reverse=True)[:10_000]
        missing = [word for word in frequent if not all(map(spelling.can_spell, spelling.words_of(word)))]
        if probs and sum(map(probs.__getitem__, missing)) <= sum(map(probs.__getitem__, frequent)) / 2:
            return
        own = set(map(loose_form, spelling.whole_words or ()))
        if len(own.intersection(map(loose_form, probs))) <= len(own) / 2:
            example = f', such as "{missing[0]}"' if missing else ""
            raise DataError(
                f"{path}: the vocabulary cannot spell most of its words{example}. "
                "Give a model for this language and script, as by tfengine ngram."
            )

    def start(self) -> State:
        return self._model.start()

    def end_score(self, context: State) -> float:
        return self._model.score(context, "</s>")[0]

    def score(self, context: State, word: str, *, is_expected: bool = False) -> tuple[float, State]:
        """Return the log probability of `word` and the next context. One that `is_expected` pays for no letters."""
        form = loose_form(word)
        variants = self._variants.get(form, [])
        if variants == [word]:
            return self._model.score(context, word)
        if alike := [other for other in variants if other == word or self._spelling.words_of(other) == [word]]:
            found = [self._model.score(context, other) for other in alike]
            best, after = max(found, key=lambda pair: pair[0])
            return best + math.log(sum(math.exp(score - best) for score, _ in found)), after
        if not form:  # punctuation that the model does not know
            return 0.0, context
        if variants := [other for other in variants if bare_form(other) == bare_form(word)]:
            # The vocabulary has case or punctuation that the model has not seen here. What it has seen stays ahead.
            return min((self._model.score(context, other) for other in variants), key=lambda pair: pair[0])
        score, after = self._model.score(context, _UNKNOWN)
        return max(score, _LEAST_UNKNOWN_SCORE) + (0.0 if is_expected else LETTER_SCORE * len(form)), after

    def _lookahead(self, letters: bytes, is_expected: bool) -> float:
        """Return the log probability that a word begins with these bytes."""
        form = loose_form(letters.decode(errors="ignore"))
        first, last = bisect.bisect_left(self._forms, form), bisect.bisect_left(self._forms, form + "\U0010ffff")
        unknown = self._unknown_score + (0.0 if is_expected else LETTER_SCORE * len(form))
        known = self._mass_before.item(last) - self._mass_before.item(first)
        return math.log(known + math.exp(unknown)) if known > 0 else unknown
