"""Bring text into the form that a model reads: Unicode normalisation, case and punctuation."""

import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

Punctuation = Literal["keep", "split", "remove"]
QUOTE_PATTERN = r"(^| )'+|'+( |$)"
"""Matches the apostrophes that stand at the edge of a word, and so are quotation marks. Also valid in RE2."""


@dataclass(frozen=True, kw_only=True)
class TextForm:
    """The steps that come before a text is split into symbols, in the order of the fields."""

    normalize: Literal["nfc", "nfkc"] = "nfc"
    lowercase: bool = False
    punctuation: Punctuation = "keep"

    def apply(self, text: str) -> str:
        """Return the text in this form. Only `punctuation` changes its number of words."""
        text = self.normalize_unicode(text)
        if self.lowercase:
            # "İ" is the one letter that lower() would turn into two.
            text = text.replace("İ", "i").lower()
        if self.punctuation == "keep":
            return text
        text = " ".join("".join(replace_punctuation(character, self.punctuation) for character in text).split())
        if self.punctuation == "remove":
            text = " ".join(re.sub(QUOTE_PATTERN, " ", text).split())
        return text

    def normalize_unicode(self, text: str) -> str:
        if self.normalize == "nfkc" and not unicodedata.is_normalized("NFKC", text):
            text = "".join(map(_compatible_form, text))
        return unicodedata.normalize("NFC", text)


def _compatible_form(character: str) -> str:
    """Return a character in NFKC, unless that would put a space into a word, as for an accent that stands alone."""
    form = unicodedata.normalize("NFKC", character)
    return character if " " in form and not character.isspace() else form


@functools.cache
def replace_punctuation(character: str, punctuation: Punctuation) -> str:
    """Return what stands for a character once punctuation is split off or removed.

    Symbols such as "$" are split off too, but never removed. Nor is the apostrophe, which is part of a word's spelling.
    """
    character = character.replace("\u2019", "'")
    category = unicodedata.category(character)[0]
    if punctuation == "split" and category in "PS":
        return f" {character} "
    if punctuation == "remove" and category == "P" and character != "'":
        return " "
    return character
