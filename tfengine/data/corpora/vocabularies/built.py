"""Vocabularies that are built from a manifest's own text. A recipe and the list of labels define one completely."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.data.corpora.vocabularies.pieces import WORD_START, learn_pieces, split_word
from tfengine.data.corpora.vocabularies.text_form import TextForm
from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.errors import DataError, OptionError
from tfengine.options import check_range, parse_nested

NO_CHARACTER = "<pad>"
"""Label 0 of a vocabulary of spellings, which fills a word up to `word_length`."""
_MAX_CACHED_WORDS = 200_000


@dataclass(frozen=True, kw_only=True)
class Recipe(TextForm):
    """How to build a vocabulary. With "labels", a whole cell is one symbol. "spellings" are the characters of words."""

    build: Literal["characters", "words", "subwords", "spellings", "labels"]
    eos_label: str | None = None
    unknown_label: str | None = None
    min_count: int = 1
    size: int | None = None
    word_length: int | None = None

    def __post_init__(self) -> None:
        check_range(self, "min_count", "size", least=1)
        check_range(self, "word_length", least=2)
        if self.build == "subwords":
            if not self.size:
                raise OptionError("size", "missing. Give the number of subwords, such as 4000.")
            if self.min_count > 1:
                raise OptionError("min_count", 'is not for subwords. Remove it, and lower "size".')
        elif (self.min_count > 1 or self.size) and not self.unknown_label:
            raise OptionError("unknown_label", 'missing. It stands for what "min_count" or "size" leaves out.')
        if self.build == "spellings":
            if not self.word_length:
                raise OptionError("word_length", "missing. Give the most characters to keep of a word, such as 20.")
            if self.eos_label:
                raise OptionError("eos_label", "is not for spellings. Remove it.")
        elif self.word_length:
            raise OptionError("word_length", 'is for "build": "spellings" alone. Remove it.')

    @classmethod
    def find(cls, spec: Any) -> "Recipe | None":
        """Return the recipe that a value of "vocab" describes, or None if it describes a finished vocabulary."""
        if isinstance(spec, str):
            spec = {"build": spec}
        return parse_nested("vocab", cls, spec) if isinstance(spec, Mapping) and "build" in spec else None

    def options(self) -> dict[str, Any]:
        """Return the value of "vocab" that gives this recipe, without the defaults."""
        fields = dataclasses.fields(self)
        return {field.name: value for field in fields if (value := getattr(self, field.name)) != field.default}

    def split(self, text: str) -> Sequence[str]:
        """Return the symbols of a text, as they are counted. For subwords, those are the words."""
        text = self.apply(text)
        if self.build == "characters":
            return text
        if self.build == "spellings":
            return "".join(text.split())
        return [text] if self.build == "labels" else text.split()

    def vocabulary(self, counts: Mapping[str, int]) -> "BuiltVocabulary":
        """Build the vocabulary from the counts of what `split` gives. The special labels come first."""
        special = [label for label in (self.eos_label, self.unknown_label) if label]
        if self.build == "spellings":
            special.insert(0, NO_CHARACTER)
        room = max(self.size - len(special), 0) if self.size else None
        if self.build == "subwords":
            symbols = learn_pieces(counts, room or 0)
        else:
            frequent = [symbol for symbol in counts if counts[symbol] >= self.min_count and symbol not in special]
            symbols = sorted(sorted(frequent, key=lambda symbol: (-counts[symbol], symbol))[:room])
        return self.with_labels(list(dict.fromkeys([*special, *symbols])))

    def with_labels(self, labels: Sequence[str], source: str = "") -> "BuiltVocabulary":
        """Return the vocabulary with exactly these labels, such as those stored with a checkpoint."""
        postfix = [labels.index(self.eos_label)] if self.eos_label and self.build != "labels" else None
        return {"subwords": BuiltSubwords, "spellings": BuiltSpellings}.get(self.build, BuiltVocabulary)(
            recipe=self,
            labels=labels,
            seq_postfix=postfix,
            source=source,
            eos_label=self.eos_label,
            unknown_label=self.unknown_label,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class BuiltVocabulary(Vocabulary):
    """A vocabulary that was built from the training text by a `Recipe`."""

    recipe: Recipe
    source: str = ""
    """For a vocabulary from a checkpoint, the end of an error message: its file, and how to train on other symbols."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return () if self.recipe.build == "labels" else (None,)

    @property
    def has_trained_unknown(self) -> bool:
        """Whether the unknown label stands for rare symbols in training, so that the model has learned what it is."""
        return self.recipe.min_count > 1 or bool(self.recipe.size and not self.has_pieces)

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

    def as_reference(self, text: str) -> str:
        return self.recipe.apply(text)


class BuiltSubwords(BuiltVocabulary):
    """Subword pieces. The first piece of a word begins with `WORD_START`."""

    has_pieces = True

    def __post_init__(self) -> None:
        super().__post_init__()
        special = (self.recipe.eos_label, self.recipe.unknown_label)
        self.ranks = {piece: index for piece, index in self.ids.items() if piece not in special}
        self._cache: dict[str, list[str]] = {}

    def split(self, text: str) -> Sequence[str]:
        return [piece for word in self.recipe.split(text) for piece in self._pieces(word)]

    def join(self, symbols: Sequence[str]) -> str:
        return " ".join("".join(symbols).replace(WORD_START, " ").split())

    def bytes_of(self, label: str) -> bytes:
        return label.replace(WORD_START, " ").encode()

    @property
    def text_replacements(self) -> list[tuple[str, str]]:
        return [(" +", " "), ("^ | $", "")]

    def _pieces(self, word: str) -> list[str]:
        pieces = self._cache.get(word) or split_word(word, self.ranks)
        if len(self._cache) < _MAX_CACHED_WORDS:
            self._cache[word] = pieces
        return pieces


class BuiltSpellings(BuiltVocabulary):
    """The characters of each word, [words, word_length]. A longer word keeps its two ends, which have the affixes."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (None, self.word_length)

    @property
    def word_length(self) -> int:
        return self.recipe.word_length or 0

    def split(self, text: str) -> Sequence[str]:
        """Return `word_length` symbols for each word, in one list."""
        length, symbols = self.word_length, list[str]()
        for word in self.recipe.apply(text).split():
            if len(word) > length:
                word = word[: length // 2] + word[length // 2 - length :]
            symbols += word
            symbols += [NO_CHARACTER] * (length - len(word))
        return symbols

    def join(self, symbols: Sequence[str]) -> str:
        words = (symbols[start : start + self.word_length] for start in range(0, len(symbols), self.word_length))
        return " ".join("".join(symbol for symbol in word if symbol != NO_CHARACTER) for word in words)
