"""N-gram language models, read by KenLM, and their scores for a text that grows token by token."""

import contextlib
import functools
import gzip
import math
import mmap
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.data.io.file_content import GZIP_MARK
from tfengine.data.io.unpacking import blocks_of
from tfengine.errors import DataError
from tfengine.extras import import_extra

State = Any
"""What a model keeps of the words so far. It is hashable, and equal states give equal scores."""
_CACHED_FLOATS = 1 << 24
_BINARY_MARK = b"mmap lm "


class NgramModel:
    """A word-level model from an ARPA file, gzipped or not, or KenLM's binary format. Scores are natural logarithms."""

    def __init__(self, path: str | os.PathLike[str], *, lists_words: bool = False) -> None:
        self._kenlm = import_extra("kenlm", "ngram", "an n-gram model")
        if not os.path.isfile(path):
            raise DataError(f"{path}: there is no such file. Give an n-gram model in ARPA's or KenLM's format.")
        config = self._kenlm.Config()
        config.show_progress, config.arpa_complain = False, self._kenlm.ARPALoadComplain.NONE
        try:
            with _as_kenlm_reads(os.fspath(path)) as plain:
                self._model = self._kenlm.Model(plain, config)
                self.words = _read_words(plain) if lists_words else []
                """With `lists_words`, the words that the model knows."""
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            cause = " ".join(str(error.__cause__ or error).rpartition("Exception")[2].split())[:200]
            raise DataError(f"{path}: is no n-gram model in ARPA's or KenLM's format ({cause}).") from None
        if lists_words and not self.words:
            raise DataError(f"{path}: does not list its words. Give the ARPA file, as it is or gzipped.")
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

    def unigram_score(self, word: str) -> float:
        """Return the log probability of a word without any context."""
        state = self._kenlm.State()
        self._model.NullContextWrite(state)
        return self.score(state, word)[0]


@contextlib.contextmanager
def _as_kenlm_reads(path: str) -> Iterator[str]:
    """Yield the path of the model, unpacked. KenLM itself reads gzip only if zlib's headers were there at its build."""
    with open(path, "rb") as file:
        is_packed = file.read(len(GZIP_MARK)) == GZIP_MARK
    if not is_packed:
        yield path
        return
    with gzip.open(path) as packed, tempfile.NamedTemporaryFile() as plain:
        plain.writelines(blocks_of(path, os.path.getsize(path), packed))
        plain.flush()
        yield plain.name


def _read_words(path: str) -> list[str]:
    """Return the words of a file that KenLM has accepted. Its Python module cannot list them."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[: len(_BINARY_MARK)] == _BINARY_MARK:  # the words come last, each with a zero byte
            start = content.rfind(b"<unk>\0")
            words = content[start:].split(b"\0")[:-1] if start >= 0 else []
        else:
            start, end = content.find(b"\\1-grams:"), content.find(b"\n\\2-grams:")
            words = [fields[1] for line in content[start:end].splitlines() if len(fields := line.split()) > 1]
    return [word.decode() for word in words]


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
