"""N-gram language models, read by KenLM, and their scores for a text that grows token by token."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.errors import DataError
from tfengine.extras import import_extra

State = Any
"""What a model keeps of the words so far. It is hashable, and equal states give equal scores."""
_CACHED_FLOATS = 1 << 24


class NgramModel:
    """A word-level model from an ARPA file or from KenLM's binary format. Scores are natural logarithms."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._kenlm = import_extra("kenlm", "ngram", "an n-gram model")
        if not os.path.isfile(path):
            raise DataError(f"{path}: there is no such file. Give an n-gram model in ARPA's or KenLM's format.")
        config = self._kenlm.Config()
        config.show_progress, config.arpa_complain = False, self._kenlm.ARPALoadComplain.NONE
        try:
            self._model = self._kenlm.Model(os.fspath(path), config)
        except OSError as error:
            cause = " ".join(str(error.__cause__ or error).rpartition("Exception")[2].split())[:200]
            raise DataError(f"{path}: is no n-gram model in ARPA's or KenLM's format ({cause}).") from None
        self.order: int = self._model.order

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def start(self) -> State:
        """Return the state at the beginning of a sentence."""
        state = self._kenlm.State()
        self._model.BeginSentenceWrite(state)
        return state

    def score(self, state: State, word: str) -> tuple[float, State]:
        """Return the log probability that `word` comes next, and the state after it. "</s>" ends the sentence."""
        after = self._kenlm.State()
        return self._model.BaseScore(state, word, after) * math.log(10), after


class _Scored(NamedTuple):
    """The log probability of a text's finished words, the state after them, and the start of the next word."""

    total: float
    state: State
    unfinished: str


class TextScorer:
    """Scores a text as it grows. A token that ends in `merge_symbol`, such as "@@", is joined to the next one.

    A context is the end of the text so far: as many words as the model needs, and after the last space the pieces of
    an unfinished word. The first context is empty.
    """

    def __init__(self, model: NgramModel, tokens: Sequence[str], merge_symbol: str = "") -> None:
        self._model, self.tokens, self._merge_symbol = model, tokens, merge_symbol
        self.next_token_scores = functools.lru_cache(_CACHED_FLOATS // max(len(tokens), 1))(self._next_token_scores)

    def extend(self, context: str, text: str) -> tuple[float, str]:
        """Return how much `text` adds to the score, and the new context. An unfinished word is scored as it stands."""
        longer = context + text
        if self._merge_symbol:
            longer = longer.replace(f"{self._merge_symbol} ", "")
        *words, unfinished = longer.split(" ")
        needed = [word for word in words if word][-self._model.order :]
        return self._total(longer) - self._total(context), " ".join([*needed, unfinished])

    def _next_token_scores(self, context: str) -> np.ndarray:
        """Return the score of each token after `context`, less that of an unfinished word, which it replaces."""
        _, state, unfinished = self._scored(context)
        scores = np.array([self._model.score(state, unfinished + token)[0] for token in self.tokens], np.float32)
        if unfinished:
            scores -= self._model.score(state, unfinished + self._merge_symbol)[0]
        return scores

    def _scored(self, text: str) -> _Scored:
        *words, unfinished = text.split(" ")
        total, state = 0.0, self._model.start()
        for word in filter(None, words):
            score, state = self._model.score(state, word)
            total += score
        return _Scored(total, state, unfinished)

    def _total(self, text: str) -> float:
        return self._scored(f"{text} ").total


def read_tokens(vocab_file: str, unknown_label: str | None) -> list[str]:
    """Return the tokens of a vocabulary, in the order of their labels."""
    return list(Vocabulary(vocab_file=vocab_file, unknown_label=unknown_label).labels)
