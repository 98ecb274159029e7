"""Vocabularies that are built from a manifest's own text."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.errors import DataError
from tfengine.options import parse_nested


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to build a vocabulary. With "labels", a whole cell is one symbol."""

    build: Literal["characters", "words", "labels"]
    eos_label: str | None = None
    unknown_label: str | None = None

    @classmethod
    def find(cls, spec: Any) -> "Recipe | None":
        """Return the recipe that a value of "vocab" describes, or None if it describes a finished vocabulary."""
        if isinstance(spec, str):
            spec = {"build": spec}
        return parse_nested("vocab", cls, spec) if isinstance(spec, Mapping) and "build" in spec else None

    def split(self, text: str) -> Sequence[str]:
        """Split text into symbols. It is normalised to NFC, so that composed and decomposed accents are the same."""
        text = unicodedata.normalize("NFC", text)
        if self.build == "characters":
            return text
        return text.split() if self.build == "words" else [text]

    def vocabulary(self, symbols: Iterable[str]) -> "BuiltVocabulary":
        """Build the vocabulary of these symbols: the special labels first, then the symbols in Unicode order."""
        special = [label for label in (self.eos_label, self.unknown_label) if label]
        return self.with_labels(list(dict.fromkeys([*special, *sorted(symbols)])))

    def with_labels(self, labels: Sequence[str], source: str = "") -> "BuiltVocabulary":
        """Return the vocabulary with exactly these labels, such as those stored with a checkpoint."""
        special = {name: label for name, label in dataclasses.asdict(self).items() if name != "build"}
        postfix = [labels.index(self.eos_label)] if self.eos_label and self.build != "labels" else None
        return BuiltVocabulary(recipe=self, labels=labels, seq_postfix=postfix, source=source, **special)


@dataclass(kw_only=True, eq=False, repr=False)
class BuiltVocabulary(Vocabulary):
    """A vocabulary that was built from the training text by a `Recipe`."""

    recipe: Recipe
    source: str = ""
    """For a vocabulary from a checkpoint, the end of an error message: its file, and how to train on other symbols."""

    def get_seq_indices(self, symbols: Sequence[str]) -> list[int]:
        try:
            return super().get_seq_indices(symbols)
        except DataError:
            if not self.source:
                raise
            unknown = next(symbol for symbol in symbols if symbol not in self.ids)
            raise DataError(f"{unknown!r} is not in the vocabulary, which comes from {self.source}") from None

    def split(self, text: str) -> Sequence[str]:
        return self.recipe.split(text)

    def join(self, symbols: Sequence[str]) -> str:
        return ("" if self.recipe.build == "characters" else " ").join(symbols)
