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
        """The recipe that the value of "vocab" gives, if it gives one."""
        if isinstance(spec, str):
            spec = {"build": spec}
        return parse_nested("vocab", cls, spec) if isinstance(spec, Mapping) and "build" in spec else None

    def split(self, text: str) -> Sequence[str]:
        """An accent counts the same whether it was saved with its letter or after it."""
        text = unicodedata.normalize("NFC", text)
        return text if self.build == "characters" else text.split() if self.build == "words" else [text]

    def vocabulary(self, symbols: Iterable[str]) -> "BuiltVocabulary":
        """The special labels come first, then the symbols in Unicode order."""
        special = [label for label in (self.eos_label, self.unknown_label) if label]
        return self.with_labels(list(dict.fromkeys([*special, *sorted(symbols)])))

    def with_labels(self, labels: Sequence[str], source: str = "") -> "BuiltVocabulary":
        special = {name: label for name, label in dataclasses.asdict(self).items() if name != "build"}
        postfix = [labels.index(self.eos_label)] if self.eos_label and self.build != "labels" else None
        return BuiltVocabulary(recipe=self, labels=labels, seq_postfix=postfix, source=source, **special)


@dataclass(kw_only=True, eq=False, repr=False)
class BuiltVocabulary(Vocabulary):
    recipe: Recipe
    source: str = ""
    """If a training has taken it from a checkpoint: which one, and how to train on other symbols."""

    def get_seq_indices(self, symbols: Sequence[str]) -> list[int]:
        try:
            return super().get_seq_indices(symbols)
        except DataError:
            if not self.source:
                raise
            stranger = next(symbol for symbol in symbols if symbol not in self.ids)
            raise DataError(f"{stranger!r} is not in the vocabulary, which comes from {self.source}") from None

    def split(self, text: str) -> Sequence[str]:
        return self.recipe.split(text)

    def join(self, symbols: Sequence[str]) -> str:
        return ("" if self.recipe.build == "characters" else " ").join(symbols)
