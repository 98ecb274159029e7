"""Vocabularies of words, characters and bytes, under RETURNN's names and options."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tfengine.data.corpora.vocabularies.files import read_vocabulary
from tfengine.errors import DataError, OptionError, suggest

Label = str | int
"""A symbol, or its id."""
_USUAL_UNKNOWN_LABELS = ("<unk>", "<UNK>", "UNK", "[UNK]", "[UNKNOWN]")
_USUAL_END_LABELS = ("</s>", "</S>", "<eos>", "<EOS>", "[EOS]")
_MAX_LETTERS = 999  # RETURNN's files have spaces between the labels of a larger alphabet


@dataclass(kw_only=True, eq=False, repr=False)
class Vocabulary:
    """Words between white space. The other kinds override `split` and `join`."""

    usual_unknown_label: ClassVar[str] = "UNK"
    has_spaces: ClassVar[bool] = False
    has_pieces: ClassVar[bool] = False
    """Whether the symbols are subword pieces, whose marks `join` removes."""

    vocab_file: str | None = None
    labels: Any = None
    """Given as a list or a function that returns one, in place of the file. Afterwards it is always the list."""
    unknown_label: Label | None = ""
    """By default `usual_unknown_label`, if the vocabulary has that."""
    bos_label: Label | None = None
    eos_label: Label | None = None
    pad_label: Label | None = None
    control_symbols: Mapping[str, Label] | None = None
    user_defined_symbols: Mapping[str, Label] | None = None
    num_labels: int | None = None
    seq_postfix: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self.ids = self._composed(self._load())
        # Of several symbols with one id, the last in the alphabet names it.
        names = {index: symbol for symbol, index in sorted(self.ids.items())}
        self.labels = [names[index] for index in range(len(names))]
        if self.num_labels not in (None, len(names)):
            raise OptionError("num_labels", f"is {self.num_labels}, but there are {len(names)}. Correct or remove it.")
        self.num_labels = len(names)
        if self.unknown_label == "":
            self.unknown_label = self.usual_unknown_label if self.usual_unknown_label in self.ids else None
        self.unknown_label_id = self._find("unknown_label", self.unknown_label)
        self.bos_label_id = self._find("bos_label", self.bos_label)
        self.eos_label_id = self._find("eos_label", self.eos_label)
        self.pad_label_id = self._find("pad_label", self.pad_label)
        self.control_symbol_ids = self._find_all("control_symbols", self.control_symbols)
        self.user_defined_symbol_ids = self._find_all("user_defined_symbols", self.user_defined_symbols)
        self.postfix = [
            index for item in self.seq_postfix or () if (index := self._find("seq_postfix", item)) is not None
        ]

    def _load(self) -> dict[str, int]:
        if self.labels is None:
            if not self.vocab_file:
                raise OptionError("vocab_file", 'missing. Give a file, or a list of symbols as "labels".')
            return read_vocabulary(self.vocab_file, has_spaces=self.has_spaces)
        labels = self.labels() if isinstance(self.labels, Callable) else self.labels  # type: ignore[arg-type]
        is_list = isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)
        if not is_list or not labels or len(set(labels)) != len(labels):
            raise OptionError("labels", "must be a list of strings that has each symbol once.")
        return {symbol: index for index, symbol in enumerate(labels)}

    def _composed(self, ids: dict[str, int]) -> dict[str, int]:
        """Symbols in NFC, as text is looked up. One whose NFC form is taken stays as it is, and keeps its id."""
        composed: dict[str, int] = {}
        for symbol, index in ids.items():
            name = unicodedata.normalize("NFC", symbol)
            composed[symbol if name in ids or name in composed else name] = index
        return composed

    def _find(self, option: str, label: Label | None) -> int | None:
        if isinstance(label, str):
            label = label if label in self.ids else unicodedata.normalize("NFC", label)
            if label not in self.ids:
                raise OptionError(option, f'"{label}" is not in the vocabulary. {suggest(label, self.ids, most=8)}')
            return self.ids[label]
        if label is not None and not -1 <= label < len(self.labels):
            raise OptionError(option, f"{label} is no id. They lie in 0 to {len(self.labels) - 1}.")
        return None if label == -1 else label

    def _find_all(self, option: str, labels: Mapping[str, Label] | None) -> dict[str, int | None]:
        return {name: self._find(option, label) for name, label in (labels or {}).items()}

    def split(self, text: str) -> Sequence[str]:
        return unicodedata.normalize("NFC", text).split()

    def known_characters(self, characters: Sequence[str]) -> Sequence[str]:
        """Respell characters in NFC for a vocabulary that lists a letter and its accent apart, or only together."""
        if all(map(self.ids.__contains__, characters)):
            return characters
        symbols: list[str] = []
        for character in characters:
            parts = unicodedata.normalize("NFD", character)
            if character in self.ids:
                symbols.append(character)
            elif symbols and unicodedata.combining(character[0]) and symbols[-1] + character in self.ids:
                symbols[-1] += character  # NFC keeps some letters in two parts, such as Devanagari's with a nukta
            else:
                symbols += parts if len(character) == 1 and all(part in self.ids for part in parts) else [character]
        return symbols

    def join(self, symbols: Sequence[str]) -> str:
        return " ".join(symbols)

    def get_seq(self, text: str) -> list[int]:
        """The ids of a text, followed by `seq_postfix`."""
        return self.get_seq_indices(self.split(text)) + self.postfix

    def get_seq_indices(self, symbols: Sequence[str]) -> list[int]:
        if (unknown := self.unknown_label_id) is not None:
            return [self.ids.get(symbol, unknown) for symbol in symbols]
        try:
            return [self.ids[symbol] for symbol in symbols]
        except KeyError as error:
            raise DataError(
                f"{error} is not in the vocabulary{f' {self.vocab_file}' if self.vocab_file else ''}. "
                'Correct the text, or give the vocabulary an "unknown_label".'
            ) from None

    @property
    def silent_ids(self) -> set[int | None]:
        return {self.bos_label_id, self.eos_label_id, self.pad_label_id} - {self.unknown_label_id}

    @property
    def end_label_id(self) -> int | None:
        """The label that `get_seq` ends every sequence with."""
        return self.postfix[-1] if self.postfix else None

    @property
    def likely_end_label_id(self) -> int | None:
        """`end_label_id` or, for data that brings its own ends, the `eos_label` or the first label named like one."""
        named = [index for index, name in enumerate(self.labels) if name in _USUAL_END_LABELS]
        return next((index for index in (self.end_label_id, self.eos_label_id, *named) if index is not None), None)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, without `seq_postfix` and the labels for start, end and padding."""
        kept = self.content_ids(ids)
        if wrong := [index for index in kept if not 0 <= index < len(self.labels)]:
            raise DataError(f"{wrong[0]} is no id of a vocabulary of {len(self.labels)}. Remove CTC's blank first.")
        return self.join([self.labels[index] for index in kept])

    def content_ids(self, ids: Iterable[int]) -> list[int]:
        """The ids that stand for text."""
        kept, silent = [int(index) for index in ids], self.silent_ids
        if self.postfix and kept[-len(self.postfix) :] == self.postfix:
            del kept[-len(self.postfix) :]
        return [index for index in kept if index not in silent]

    def as_reference(self, text: str) -> str:
        """The text that a perfect model would give if the vocabulary lacked no symbol."""
        return text


class CharacterTargets(Vocabulary):
    usual_unknown_label = "@"
    has_spaces = True

    def split(self, text: str) -> Sequence[str]:
        return self.known_characters(unicodedata.normalize("NFC", text))

    def join(self, symbols: Sequence[str]) -> str:
        return "".join(symbols)


class Utf8ByteTargets(Vocabulary):
    """The label of a byte is the character with its number."""

    def _load(self) -> dict[str, int]:
        if self.vocab_file or self.labels:
            raise OptionError("vocab_file" if self.vocab_file else "labels", "the 256 bytes need none. Remove it.")
        return {chr(byte): byte for byte in range(256)}

    def split(self, text: str) -> Sequence[str]:
        return text.encode().decode("latin-1")

    def join(self, symbols: Sequence[str]) -> str:
        return "".join(symbols).encode("latin-1").decode(errors="replace")


class NamedLabels(Vocabulary):
    """Labels of which only the names are known, as in an HDF file. Names may repeat."""

    def __init__(self, names: Sequence[str]) -> None:
        unknown = next((name for name in _USUAL_UNKNOWN_LABELS if name in names), None)
        super().__init__(labels=list(dict.fromkeys(names)), unknown_label=unknown)
        self.labels, self.num_labels = list(names), len(names)
        self.ids = self._composed({name: index for index, name in reversed(list(enumerate(names)))})
        self.unknown_label_id = self._find("unknown_label", unknown)
        self._are_letters = len(names) <= _MAX_LETTERS and all(len(name) == 1 for name in names)

    def split(self, text: str) -> Sequence[str]:
        return self.known_characters(unicodedata.normalize("NFC", text)) if self._are_letters else super().split(text)

    def join(self, symbols: Sequence[str]) -> str:
        return ("" if self._are_letters else " ").join(symbols)
