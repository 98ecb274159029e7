"""How the labels of a vocabulary make up words, and how it would write the words of any text."""

import re
import unicodedata

from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.errors import ConfigError

_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
_INNER_APOSTROPHE = re.compile(r"(?<=\w)'(?=\w)")


def is_tag(word: str) -> bool:
    """Return whether a word or label is a mark such as "<unk>" or "[noise]"."""
    return bool(_TAG.fullmatch(word))


def loose_form(word: str) -> str:
    """Return a word without case, accents and punctuation. A start of the word gives a start of the result."""
    word = word.casefold()
    if word.isascii() and word.isalnum():
        return word
    parts = unicodedata.normalize("NFD", word)
    return "".join(x for x in parts if not (unicodedata.combining(x) or unicodedata.category(x).startswith("P")))


def bare_form(word: str) -> str:
    """Return a word without case and without the punctuation around it."""
    if word.isascii() and word.isalnum():
        return word.lower()
    word = unicodedata.normalize("NFC", word.casefold()).replace("\u2019", "'")
    return word.strip("".join(x for x in word if unicodedata.category(x).startswith("P")))


class Spelling:
    """The words of one vocabulary. If no label marks a space, as for Chinese, each label is a word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        if vocabulary.is_reversed:
            raise ConfigError('the vocabulary has "reverse", so its words do not come in order. Use one without.')
        self._vocabulary, silent = vocabulary, vocabulary.special_ids
        pieces = [b"" if index in silent else vocabulary.bytes_of(x) for index, x in enumerate(vocabulary.labels)]
        pieces = [re.sub(rb"\s", b" ", piece) for piece in pieces]
        self._delimiter = "|" if b"|" in pieces and not any(b" " in piece for piece in pieces) else " "
        pieces = [piece.replace(self._delimiter.encode(), b" ") for piece in pieces]
        self._has_spaces = any(b" " in piece for piece in pieces)
        self.pieces = pieces if self._has_spaces else [piece + b" " for piece in pieces]
        """The UTF-8 bytes that each label adds to the text, with a space between words."""
        texts = [x.decode(errors="replace") for i, x in enumerate(self.pieces) if i != vocabulary.unknown_label_id]
        texts = [text for text in texts if text.strip() and not is_tag(text.strip())]
        self.whole_words = {text.strip() for text in texts} if all(text.endswith(" ") for text in texts) else None
        """If each label is a word, those words."""
        letters = "".join(texts)
        self._alphabet, self._has_bytes = set(letters), "\ufffd" in letters
        self._is_upper, self._is_lower = letters.isupper(), letters.islower()

    def words_of(self, text: str) -> list[str]:
        """Return the words of a text in the model's case, and without the accents and punctuation that it lacks.

        Other characters that it lacks, such as digits, stay. See `can_spell`.
        """
        text = self._vocabulary.as_reference(unicodedata.normalize("NFC", text)).replace(self._delimiter, " ")
        words = [part for word in text.split() for part in self._parts_of(word)]
        return words if self._has_spaces else list("".join(words))

    def can_spell(self, word: str) -> bool:
        """Return whether some labels give exactly this word."""
        if self.whole_words is not None:
            return word in self.whole_words
        return self._has_bytes or self._alphabet.issuperset(word)

    def _parts_of(self, word: str) -> list[str]:
        if is_tag(word) or self.can_spell(word):
            return [word]
        if self._is_upper or self._is_lower:
            word = word.upper() if self._is_upper else word.lower()
        if "'" not in self._alphabet:
            word = _INNER_APOSTROPHE.sub("", word.replace("\u2019", "'"))
        return "".join(map(self._nearest, word)).split()

    def _nearest(self, character: str) -> str:
        """Return what the model writes for a character."""
        if character in self._alphabet:
            return character
        if character == "\u2019":
            return "'"
        if unicodedata.category(character).startswith("P"):
            return " "
        parts = unicodedata.normalize("NFD", character)
        known = "".join(part for part in parts if part in self._alphabet or not unicodedata.combining(part))
        return known if self._alphabet.issuperset(known) else character
