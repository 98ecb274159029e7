"""Words and phrases that a CTC search is to prefer."""

import os
import re
from collections.abc import Sequence

from tfengine.data.io.file_content import read_text, split_lines
from tfengine.errors import DataError
from tfengine.inference.ctc.spelling import Spelling, bare_form

Matches = tuple[str, ...]
"""The beginnings of phrases that a text ends with. Each is whole words, with a space after each."""
_MAX_LENGTH = 200


class BoostedWords:
    """Counts the listed words and phrases in a text, whatever their case and the punctuation around them."""

    def __init__(self, given: str | Sequence[str], spelling: Spelling) -> None:
        """`given` is the phrases, or a file with one on each line."""
        if isinstance(given, str) and not os.path.exists(given):
            raise DataError(f'{given}: there is no such file. Name one, or give a list such as ["a word", "another"].')
        lines = split_lines(given, read_text(given)) if isinstance(given, str) else given
        self._phrases = set[str]()
        for number, line in enumerate(lines, 1):
            if line.strip():
                words = _spelled(f"{given}:{number}: " if isinstance(given, str) else "", line.strip(), spelling)
                self._phrases.add(" ".join(words) + " ")
        if not self._phrases:
            raise DataError(f"{given}: has no words. Add some, or remove the key.")
        self.words = {word for phrase in self._phrases for word in phrase.split()}
        self.least_length = min(map(len, self._phrases))
        self._credits: dict[str, float] = {}
        for phrase in self._phrases:
            for length in range(1, len(phrase)):
                start = phrase[:length]
                self._credits[start] = max(self._credits.get(start, 0.0), length / len(phrase))

    def after(self, matches: Matches, word: str) -> tuple[int, Matches]:
        """Return the number of phrases that `word` completes, and the matches after it."""
        if not (word := bare_form(word)):
            return 0, matches
        longer = [f"{match}{word} " for match in (*matches, "")]
        return len(self._phrases.intersection(longer)), tuple(filter(self._credits.__contains__, longer))

    def credit(self, matches: Matches, letters: str) -> float:
        """Return the share of a phrase that has been spelled so far. It keeps the phrase in the beam until it ends."""
        letters = bare_form(letters)
        return max(self._credits.get(match + letters, 0.0) for match in (*matches, ""))

    def occur_in(self, words: Sequence[str]) -> bool:
        text = f" {' '.join(map(bare_form, words))} "
        return any(f" {phrase}" in text for phrase in self._phrases)


def _spelled(place: str, phrase: str, spelling: Spelling) -> list[str]:
    """Return the `bare_form` of each word of a phrase, or raise if the model could never write it."""
    if len(phrase) > _MAX_LENGTH:
        raise DataError(f'{place}"{phrase[:30]}..." has over {_MAX_LENGTH} characters. Give each phrase on its own.')
    if re.search(r"[,;\t]\s*\S", phrase):
        raise DataError(f'{place}"{phrase}" may be a list. Give each entry on its own, and a phrase without commas.')
    words = spelling.words_of(phrase)
    bare = list(filter(None, map(bare_form, words)))
    if not bare or not all(map(spelling.can_spell, words)):
        raise DataError(f'{place}the vocabulary cannot spell "{phrase}". Write it as the model would, or remove it.')
    return bare
