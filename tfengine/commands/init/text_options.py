"""Choose how a column of text becomes symbols: its units, its form and the size of its vocabulary."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.data.corpora.manifest.survey import SurveyedColumn
from tfengine.data.corpora.vocabularies.text_form import Punctuation

Units = Literal["characters", "words", "subwords"]
Vocab = dict[str, Any]
END, UNKNOWN = {"eos_label": "</s>"}, {"unknown_label": "<unk>"}
# The running words from which subwords learn faster than characters. Speech needs more, to hear each piece often.
_SUBWORDS_FROM = {"text": 20_000, "speech": 200_000}
_WORDS_PER_PIECE = {"text": 100, "speech": 1000}
_CLOSED_SET = 1000
_MAX_WORDS, _MAX_SUBWORDS, _MAX_WORD_LENGTH = 50_000, 16_000, 24


@dataclass(frozen=True, kw_only=True)
class TextFlags:
    """What the user has asked for. None leaves the choice to the data."""

    units: Units | None = None
    normalize: Literal["nfc", "nfkc"] | None = None
    case: Literal["keep", "lower"] | None = None
    punctuation: Punctuation | None = None

    def given(self) -> list[str]:
        """Return the flags that are set, as they are typed."""
        return [f"--{name}" for name, value in vars(self).items() if value]

    def form(self, *, normalize: str = "nfc", case: str = "keep", punctuation: str = "keep") -> Vocab:
        """Return the options of a vocabulary for the flags, with these defaults for those that are not set."""
        options: Vocab = {}
        if (self.normalize or normalize) == "nfkc":
            options["normalize"] = "nfkc"
        if (self.case or case) == "lower":
            options["lowercase"] = True
        if (self.punctuation or punctuation) != "keep":
            options["punctuation"] = self.punctuation or punctuation
        return options


def has_phrases(column: SurveyedColumn) -> bool:
    """Return whether most cells contain a space."""
    return sum(1 for text in column.texts if " " in text) > len(column.texts) / 2


def _count_words(column: SurveyedColumn) -> Counter[str]:
    return Counter(word for text in column.texts for word in text.split())


def choose_units(column: SurveyedColumn, *, is_transcript: bool = False) -> Units:
    """Return "words" for a small set such as phones, "subwords" for much running text, or else "characters"."""
    if not has_phrases(column):
        return "characters"
    words = _count_words(column)
    is_short = sum(len(word) * count for word, count in words.items()) < 2.5 * words.total()
    is_closed = sum(1 for count in words.values() if count == 1) < 0.03 * words.total()
    if len(words) < _CLOSED_SET and (is_short or is_closed):
        return "words"
    return "subwords" if words.total() >= _SUBWORDS_FROM["speech" if is_transcript else "text"] else "characters"


def vocab_of_units(column: SurveyedColumn, units: Units, *, is_transcript: bool = False) -> Vocab:
    """Return the options of a vocabulary of `units`, with a size that suits the column, and an unknown label."""
    words, options = _count_words(column), dict[str, Any](build=units)
    if units == "subwords":
        wanted = words.total() / _WORDS_PER_PIECE["speech" if is_transcript else "text"]
        wanted = max(wanted, 1.5 * len(set("".join(words))))  # a large script needs room for merges too
        options["size"] = min(max(round(wanted / 250), 1) * 250, _MAX_SUBWORDS)
    elif units == "words" and len(words) >= _CLOSED_SET:
        options |= _frequent_words(words)
    return options | UNKNOWN


def _frequent_words(words: Counter[str]) -> Vocab:
    """Return the options that make rare words unknown, so that training learns the unknown word from them."""
    if sum(1 for count in words.values() if count > 1) > _MAX_WORDS:
        return {"size": _MAX_WORDS}
    return {"min_count": 2}


def words_and_spellings(column: SurveyedColumn, word_form: Vocab, spelling_form: Vocab) -> tuple[Vocab, Vocab]:
    """Return the options of a vocabulary of words, and of one for their characters."""
    words = _count_words(column)
    word_length = min(max(map(len, words), default=0), _MAX_WORD_LENGTH)
    return (
        {"build": "words", **word_form, **_frequent_words(words), **UNKNOWN},
        {"build": "spellings", **spelling_form, "word_length": max(word_length, 2), "min_count": 2, **UNKNOWN},
    )
