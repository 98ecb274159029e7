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
    """Maps text to label ids and back. This class splits text at white space; subclasses override that.

    Text is normalised to NFC before it is looked up. Each special label is given as a symbol or as an id, and its id is
    available as ``unknown_label_id``, ``bos_label_id``, ``eos_label_id`` or ``pad_label_id``. ``ids`` maps each symbol
    to its id.

    :param vocab_file: A file with one symbol on each line, or a Python, JSON or pickled (``.pkl``) dict from symbol to
        id.
    :param labels: A list of the symbols, or a function that returns one, in place of ``vocab_file``.
    :param unknown_label: The label for symbols that the vocabulary lacks. The default is ``UNK``, or ``@`` for
        characters, if the vocabulary has that. Without one, an unknown symbol is an error.
    :param bos_label: The label for the beginning of a sequence.
    :param eos_label: The label for the end of a sequence.
    :param pad_label: The label for padding.
    :param control_symbols: Further special labels, by name.
    :param user_defined_symbols: Further special labels, by name.
    :param num_labels: The expected size, which is checked.
    :param seq_postfix: Ids that :meth:`get_seq` appends to every sequence.
    :raises OptionError: If a special label is not in the vocabulary, or ``num_labels`` is wrong.
    :raises DataError: If the file cannot be read or is malformed.
    """

    usual_unknown_label: ClassVar[str] = "UNK"
    has_spaces: ClassVar[bool] = False
    has_pieces: ClassVar[bool] = False  # whether the symbols are subword pieces, whose marks `join` removes
    writes_pieces: ClassVar[bool] = False  # whether RETURNN's file formats keep those marks

    vocab_file: str | None = None
    labels: Any = None
    """The list of symbols, by id."""
    unknown_label: Label | None = ""  # "" means `usual_unknown_label`, if the vocabulary has that
    bos_label: Label | None = None
    eos_label: Label | None = None
    pad_label: Label | None = None
    control_symbols: Mapping[str, Label] | None = None
    user_defined_symbols: Mapping[str, Label] | None = None
    num_labels: int | None = None
    seq_postfix: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self.ids = self._normalize_symbols(self._load())
        names = {index: symbol for symbol, index in self.ids.items()}
        if len(names) < len(self.ids):  # of several symbols with one id, the last in the alphabet names it
            names = {index: symbol for symbol, index in sorted(self.ids.items())}
        self.labels = [names[index] for index in range(len(names))]
        if self.num_labels not in (None, len(names)):
            raise OptionError("num_labels", f"is {self.num_labels}, but there are {len(names)}. Correct or remove it.")
        self.num_labels = len(names)
        if self.unknown_label == "":
            self.unknown_label = self.usual_unknown_label if self.usual_unknown_label in self.ids else None
        self.unknown_label_id = self._id_of("unknown_label", self.unknown_label)
        self.bos_label_id = self._id_of("bos_label", self.bos_label)
        self.eos_label_id = self._id_of("eos_label", self.eos_label)
        self.pad_label_id = self._id_of("pad_label", self.pad_label)
        self.control_symbol_ids = self._ids_of("control_symbols", self.control_symbols)
        self.user_defined_symbol_ids = self._ids_of("user_defined_symbols", self.user_defined_symbols)
        postfix = [self._id_of("seq_postfix", label) for label in self.seq_postfix or ()]
        self.postfix = [index for index in postfix if index is not None]

    def _load(self) -> dict[str, int]:
        """Return the id of each symbol."""
        if self.labels is None:
            if not self.vocab_file:
                raise OptionError("vocab_file", 'missing. Give a file, or a list of symbols as "labels".')
            return read_vocabulary(self.vocab_file, has_spaces=self.has_spaces)
        labels = self.labels() if isinstance(self.labels, Callable) else self.labels  # type: ignore[arg-type]
        is_list = isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)
        if not is_list or not labels or len(set(labels)) != len(labels):
            raise OptionError("labels", "must be a list of strings that has each symbol once.")
        return {symbol: index for index, symbol in enumerate(labels)}

    def _normalize_symbols(self, ids: dict[str, int]) -> dict[str, int]:
        """Convert the symbols to NFC, in which text is looked up. A symbol whose NFC form is taken stays as it is."""
        composed: dict[str, int] = {}
        for symbol, index in ids.items():
            name = unicodedata.normalize("NFC", symbol)
            composed[symbol if name in ids or name in composed else name] = index
        return composed

    def _id_of(self, option: str, label: Label | None) -> int | None:
        """Return the validated id of a special label, or None for None and -1."""
        if isinstance(label, str):
            label = label if label in self.ids else unicodedata.normalize("NFC", label)
            if label not in self.ids:
                raise OptionError(option, f'"{label}" is not in the vocabulary. {suggest(label, self.ids, most=8)}')
            return self.ids[label]
        if label is not None and not -1 <= label < len(self.labels):
            raise OptionError(option, f"{label} is no id. They lie in 0 to {len(self.labels) - 1}.")
        return None if label == -1 else label

    def _ids_of(self, option: str, labels: Mapping[str, Label] | None) -> dict[str, int | None]:
        return {name: self._id_of(option, label) for name, label in (labels or {}).items()}

    def split(self, text: str) -> Sequence[str]:
        """Split a text into symbols."""
        return unicodedata.normalize("NFC", text).split()

    def known_characters(self, characters: Sequence[str]) -> Sequence[str]:
        """Compose or decompose accented characters, so that they match the form that the vocabulary lists.

        :meta private:
        """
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
        """Join symbols into a text. This is the inverse of :meth:`split`."""
        return " ".join(symbols)

    def get_seq(self, text: str) -> list[int]:
        """Return the ids of a text, followed by ``seq_postfix``.

        :raises DataError: If a symbol is unknown and there is no ``unknown_label``.
        """
        return self.get_seq_indices(self.split(text)) + self.postfix

    def get_seq_indices(self, symbols: Sequence[str]) -> list[int]:
        """Return the id of each symbol, without ``seq_postfix``.

        :raises DataError: If a symbol is unknown and there is no ``unknown_label``.
        """
        unknown = self.unknown_label_id
        if unknown is not None:
            return [self.ids.get(symbol, unknown) for symbol in symbols]
        try:
            return [self.ids[symbol] for symbol in symbols]
        except KeyError as error:
            raise DataError(
                f"{error} is not in the vocabulary{f' {self.vocab_file}' if self.vocab_file else ''}. "
                'Correct the text, or give the vocabulary an "unknown_label".'
            ) from None

    @property
    def special_ids(self) -> set[int | None]:
        """The ids for start, end and padding, which decoding leaves out.

        :meta private:
        """
        return {self.bos_label_id, self.eos_label_id, self.pad_label_id} - {self.unknown_label_id}

    @property
    def end_label_id(self) -> int | None:
        """The id that :meth:`get_seq` ends every sequence with, or None."""
        return self.postfix[-1] if self.postfix else None

    @property
    def likely_end_label_id(self) -> int | None:
        """``end_label_id`` or, for data with its own end labels, ``eos_label`` or the first label named like one.

        :meta private:
        """
        named = [index for index, name in enumerate(self.labels) if name in _USUAL_END_LABELS]
        return next((index for index in (self.end_label_id, self.eos_label_id, *named) if index is not None), None)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of some ids, without ``seq_postfix`` and the labels for start, end and padding.

        :raises DataError: If an id lies outside the vocabulary, as CTC's blank does.
        """
        kept = self.content_ids(ids)
        if wrong := [index for index in kept if not 0 <= index < len(self.labels)]:
            raise DataError(f"{wrong[0]} is no id of a vocabulary of {len(self.labels)}. Remove CTC's blank first.")
        return self.join([self.labels[index] for index in kept])

    def content_ids(self, ids: Iterable[int]) -> list[int]:
        """Return the ids without ``seq_postfix`` and the labels for start, end and padding.

        :meta private:
        """
        kept, special = [int(index) for index in ids], self.special_ids
        if self.postfix and kept[-len(self.postfix) :] == self.postfix:
            del kept[-len(self.postfix) :]
        return [index for index in kept if index not in special]

    def as_reference(self, text: str) -> str:
        """Return the text that a perfect model would give if the vocabulary lacked no symbol.

        :meta private:
        """
        return text

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of a text's ids, where None is the time axis.

        :meta private:
        """
        return (None,)

    @property
    def keeps_lines(self) -> bool:
        """Whether line breaks and runs of spaces are part of a text.

        :meta private:
        """
        return False

    @property
    def is_reversed(self) -> bool:
        """Whether the ids run from the end of the text to its start.

        :meta private:
        """
        return False

    def bytes_of(self, label: str) -> bytes:
        """Return the bytes that a label adds within a text. They may be only a part of a character.

        :meta private:
        """
        # Joining the label with a letter shows its separator, or that it stands for a space.
        return self.join([label, "x"]).removesuffix("x").encode()

    @property
    def text_replacements(self) -> list[tuple[str, str]]:
        """The regular expressions, each with its replacement, that turn the labels' `bytes_of` into their text.

        :meta private:
        """
        label = min(self.labels, key=lambda label: not label.isalnum())
        return [(" $", "")] if self.join([label, label]) == f"{label} {label}" else []


class CharacterTargets(Vocabulary):
    """A vocabulary of characters."""

    usual_unknown_label = "@"
    has_spaces = True

    def split(self, text: str) -> Sequence[str]:
        return self.known_characters(unicodedata.normalize("NFC", text))

    def join(self, symbols: Sequence[str]) -> str:
        return "".join(symbols)


class Utf8ByteTargets(Vocabulary):
    """A vocabulary of the 256 bytes of UTF-8. The label of a byte is the character with that code."""

    def _load(self) -> dict[str, int]:
        if self.vocab_file or self.labels:
            raise OptionError("vocab_file" if self.vocab_file else "labels", "the 256 bytes need none. Remove it.")
        return {chr(byte): byte for byte in range(256)}

    def split(self, text: str) -> Sequence[str]:
        return text.encode().decode("latin-1")

    def join(self, symbols: Sequence[str]) -> str:
        return "".join(symbols).encode("latin-1").decode(errors="replace")

    def bytes_of(self, label: str) -> bytes:
        return label.encode("latin-1")


class NamedLabels(Vocabulary):
    """A vocabulary for labels of which only the names are known, as in an HDF file. Names may repeat."""

    def __init__(self, names: Sequence[str]) -> None:
        unknown = next((name for name in _USUAL_UNKNOWN_LABELS if name in names), None)
        super().__init__(labels=list(dict.fromkeys(names)), unknown_label=unknown)
        self.labels, self.num_labels = list(names), len(names)
        self.ids = self._normalize_symbols({name: index for index, name in reversed(list(enumerate(names)))})
        self.unknown_label_id = self._id_of("unknown_label", unknown)
        self._are_letters = len(names) <= _MAX_LETTERS and all(len(name) == 1 for name in names)

    def split(self, text: str) -> Sequence[str]:
        return self.known_characters(unicodedata.normalize("NFC", text)) if self._are_letters else super().split(text)

    def join(self, symbols: Sequence[str]) -> str:
        return ("" if self._are_letters else " ").join(symbols)
