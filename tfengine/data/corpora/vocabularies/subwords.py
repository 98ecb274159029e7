"""Vocabularies of word pieces."""

import itertools
import math
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.data.io.file_content import read_bytes, read_text, split_lines
from tfengine.errors import DataError, OptionError
from tfengine.extras import import_extra

_WORD_END, _CONTINUATION = "</w>", "@@"
_MAX_CACHED_WORDS = 200_000


@dataclass(kw_only=True, eq=False, repr=False)
class BytePairEncoding(Vocabulary):
    """Applies the merges in `bpe_file`, which subword-nmt writes. "@@" marks a piece that does not end its word."""

    has_pieces = writes_pieces = True

    bpe_file: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ranks: dict[tuple[str, str], int] = {}
        self._end_is_attached = False
        for number, line in enumerate(split_lines(self.bpe_file, read_text(self.bpe_file)), 1):
            match line.split():
                case []:
                    pass
                case ["#version:", "0.1" | "0.2" as version]:
                    self._end_is_attached = version == "0.2"
                case [left, right] if left != "#version:":
                    self._ranks.setdefault((left, right), number)
                case _:
                    raise DataError(
                        f"{self.bpe_file}:{number}: found {reprlib.repr(line)}. "
                        "Write two symbols on each line, as versions 0.1 and 0.2 of subword-nmt's codes have them."
                    )
        if not self._ranks:
            raise DataError(f"{self.bpe_file}: holds no merges. Give the codes that subword-nmt has learned.")
        self._halves = {left + right: (left, right) for left, right in reversed(self._ranks)}
        self._cache: dict[str, list[str]] = {}
        # The merges apply to text in the form that they were learned from.
        self._merges_are_composed = all(unicodedata.is_normalized("NFC", merged) for merged in self._halves)

    def split(self, text: str) -> Sequence[str]:
        """Split text into pieces. A class name and its members, as in "$city { new york }", stay whole words."""
        pieces: list[str] = []
        after_class = in_braces = False
        for word in super().split(text):
            is_class = word.startswith("$") and word != "$"
            in_braces = (in_braces and not word.startswith("}")) or (after_class and word.startswith("{"))
            after_class = is_class or in_braces
            pieces += [word] if after_class else self._pieces(word)
        return pieces

    def join(self, symbols: Sequence[str]) -> str:
        return " ".join(symbols).replace(f"{_CONTINUATION} ", "").removesuffix(_CONTINUATION)

    def bytes_of(self, label: str) -> bytes:
        return (label.removesuffix(_CONTINUATION) if label.endswith(_CONTINUATION) else f"{label} ").encode()

    def _pieces(self, word: str) -> list[str]:
        pieces = self._cache.get(word)
        if pieces is None:
            *inner, last = self._apply_merges(word if self._merges_are_composed else unicodedata.normalize("NFD", word))
            pieces = [
                piece for part in inner for piece in self._split_until_known(part, _CONTINUATION)
            ] + self._split_until_known(last, "")
            if len(self._cache) < _MAX_CACHED_WORDS:
                self._cache[word] = pieces
        return pieces

    def _apply_merges(self, word: str) -> list[str]:
        """Split a word into characters, and merge pairs in the order of the codes."""
        parts = [*word[:-1], word[-1] + _WORD_END] if self._end_is_attached else [*word, _WORD_END]
        while len(parts) > 1:
            best = min(itertools.pairwise(parts), key=lambda pair: self._ranks.get(pair, math.inf))
            if best not in self._ranks:
                break
            position = 0
            while position < len(parts) - 1:
                if (parts[position], parts[position + 1]) == best:
                    parts[position : position + 2] = ["".join(best)]
                position += 1
        last = parts.pop().removesuffix(_WORD_END)
        return [*parts, last] if last else parts

    def _split_until_known(self, part: str, mark: str) -> list[str]:
        """Undo merges until the vocabulary has the pieces. `mark` is "@@", or empty at the end of a word."""
        halves = self._halves.get(part if mark else part + _WORD_END)
        piece = unicodedata.normalize("NFC", part + mark)
        if piece in self.ids or not halves:
            return [piece]
        return self._split_until_known(halves[0], _CONTINUATION) + self._split_until_known(
            halves[1].removesuffix(_WORD_END), mark
        )


@dataclass(kw_only=True, eq=False, repr=False)
class SentencePieces(Vocabulary):
    """A SentencePiece model, which also names the special labels."""

    has_pieces = writes_pieces = True

    model_file: str
    add_bos: bool = False
    add_eos: bool = False
    reverse: bool = False
    enable_sampling: bool = False

    def _load(self) -> dict[str, int]:
        """Load the model, take the special labels from it, and return the id of each piece."""
        if self.enable_sampling:
            raise OptionError("enable_sampling", "is not supported: it cannot be seeded for each sequence. Remove it.")
        for name in ("vocab_file", "labels", "unknown_label", "bos_label", "eos_label", "pad_label"):
            if getattr(self, name) not in (None, ""):
                raise OptionError(name, 'comes from "model_file". Remove it.')
        library, content = import_extra("sentencepiece", "sentencepiece"), read_bytes(self.model_file)
        self._model = model = library.SentencePieceProcessor()
        try:
            model.LoadFromSerializedProto(content)
        except RuntimeError:
            raise DataError(f"{self.model_file}: is no SentencePiece model. Give the .model file.") from None
        self.unknown_label, self.pad_label = model.unk_id(), model.pad_id()
        self.bos_label, self.eos_label = model.bos_id(), model.eos_id()
        for name, index in (("add_bos", self.bos_label), ("add_eos", self.eos_label)):
            if getattr(self, name) and index == -1:
                raise OptionError(name, f"{self.model_file} has no such label. Remove the option.")
        return {model.id_to_piece(index): index for index in range(model.vocab_size())}

    def _normalize_symbols(self, ids: dict[str, int]) -> dict[str, int]:
        return ids  # the model has a normalisation of its own

    @property
    def end_label_id(self) -> int | None:
        return self.eos_label_id if self.add_eos and not self.postfix else super().end_label_id

    def split(self, text: str) -> Sequence[str]:
        ids = self._model.encode(text, add_bos=self.add_bos, add_eos=self.add_eos, reverse=self.reverse)
        return [self.labels[index] for index in ids]

    def join(self, symbols: Sequence[str]) -> str:
        ids = [self.ids[symbol] for symbol in symbols]
        return self._model.decode(ids[::-1] if self.reverse else ids)

    @property
    def is_reversed(self) -> bool:
        return self.reverse

    def bytes_of(self, label: str) -> bytes:
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", label):
            return bytes.fromhex(byte[1])
        space = " " if label.startswith("\u2581") else ""
        return (space + self.join([label])).encode()

    @property
    def text_replacements(self) -> list[tuple[str, str]]:
        return [("^ ", "")]
