"""Vocabularies of pretrained models, through the library `tokenizers`."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.vocabularies.vocabulary import Vocabulary
from tfengine.errors import DataError, OptionError
from tfengine.extras import import_extra
from tfengine.options import check_range, parse_nested

_INVISIBLE_BYTES = [byte for byte in range(256) if chr(byte) == " " or not chr(byte).isprintable()]
_BYTE_OF_CHARACTER = {chr(byte): byte for byte in range(256) if byte not in _INVISIBLE_BYTES}
"""Byte-level tokens spell a byte as its character in Latin-1 or, if that is invisible, as the next from U+0100 on."""
_BYTE_OF_CHARACTER |= {chr(256 + number): byte for number, byte in enumerate(_INVISIBLE_BYTES)}


@dataclass(kw_only=True, eq=False, repr=False)
class Tokenizer(Vocabulary):
    """The tokens of a `tokenizer.json` or, for older models, of a WordPiece `vocab.txt`, as `tokenizer_file`."""

    tokenizer_file: str
    lowercase: bool | None = None
    """For a `vocab.txt` alone, which does not say whether text is put in lower case and loses its accents."""
    add_special_tokens: bool = True
    """Whether texts get the tokens that the file puts around them, such as [CLS] and [SEP]."""
    text_prefix: str = ""
    by_word: bool = False
    """Whether each word between white space is encoded on its own, and gets at least one token."""
    keep_white_space: bool = False
    """Whether line breaks and runs of spaces are part of the text, as for a language model."""
    clean_up_spaces: bool = False
    """Whether decoding removes spaces before punctuation and English endings. Not with BPE, which keeps spaces."""
    max_tokens: int | None = None
    truncate: bool = False
    """Whether a text with more than `max_tokens` loses its end. Otherwise it is an error."""

    def _load(self) -> dict[str, int]:
        for name in ("vocab_file", "labels"):
            if getattr(self, name) is not None:
                raise OptionError(name, 'comes from "tokenizer_file". Remove it.')
        check_range(self, "max_tokens", least=4)
        if self.truncate and (self.by_word or not self.max_tokens):
            raise OptionError("truncate", 'needs "max_tokens", and would drop words with "by_word". Remove it.')
        if (self.lowercase is None) == self.tokenizer_file.endswith(".txt"):
            raise OptionError("lowercase", "set it to True or False for a vocab.txt, and remove it otherwise.")
        try:
            stamp = os.stat(self.tokenizer_file).st_mtime_ns
        except OSError as error:
            raise DataError(f"{self.tokenizer_file}: cannot be read ({error.strerror}). Check the path.") from None
        self.backend, ids = _read_tokenizer(os.path.abspath(self.tokenizer_file), self.lowercase, stamp)
        self.unknown_label = self.unknown_label or None
        # A model's embedding may have spare rows, and a file may skip ids.
        size = max(max(ids.values()) + 1, self.num_labels or 0)
        return ids | {f"<unused id {index}>": index for index in sorted(set(range(size)) - set(ids.values()))}

    def _normalize_symbols(self, ids: dict[str, int]) -> dict[str, int]:
        return ids  # the file has a normalisation of its own

    def get_seq(self, text: str) -> list[int]:
        return self.encode(text).ids + self.postfix

    def prompt_ids(self, text: str) -> list[int]:
        """Return all ids that a language model reads for a prompt: a start token only if the file adds one."""
        return self.backend.encode(self.text_prefix + text).ids

    def split(self, text: str) -> Sequence[str]:
        return [self.labels[index] for index in self.encode(text).ids]

    def join(self, symbols: Sequence[str]) -> str:
        text = self.backend.decode([self.ids[symbol] for symbol in symbols], skip_special_tokens=True)
        for pattern, replacement in self.text_replacements:
            text = re.sub(pattern, replacement, text)
        return text

    @property
    def keeps_lines(self) -> bool:
        return self.keep_white_space

    @property
    def text_replacements(self) -> list[tuple[str, str]]:
        cleans_up = self.clean_up_spaces and type(self.backend.model).__name__ != "BPE"
        replacements = [(" ' ", "'"), (" ([.,?!]|n't|'(m|s|ve|re))", r"\1")] if cleans_up else []
        return replacements if self.keep_white_space else [*replacements, (r"^\s+|\s+$", "")]

    def bytes_of(self, label: str) -> bytes:
        letter = self.backend.encode("a", add_special_tokens=False).ids
        text = self.backend.decode([*letter, self.ids[label]]).removeprefix(self.backend.decode(letter))
        if "\ufffd" not in text:
            return text.encode()
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", label):
            return bytes.fromhex(byte[1])
        is_bytes = type(self.backend.decoder).__name__ == "ByteLevel" and set(label) <= _BYTE_OF_CHARACTER.keys()
        return bytes(map(_BYTE_OF_CHARACTER.__getitem__, label)) if is_bytes else text.encode()

    def encode(self, text: str) -> Any:
        """Return the library's `Encoding` of a text, without `seq_postfix`."""
        try:
            if self.by_word:
                encoding = self._encode_words((self.text_prefix + text).split())
            else:
                encoding = self.backend.encode(self.text_prefix + text, add_special_tokens=False)
        except (TypeError, UnicodeError):
            raise DataError(f"{text[:40]!r} is no valid Unicode text. Correct it.") from None
        added = len(self.postfix) + (self.backend.num_special_tokens_to_add(False) if self.add_special_tokens else 0)
        if self.max_tokens and len(encoding) + added > self.max_tokens:
            if not self.truncate:
                remedy = "Split it." if self.by_word else "Shorten it, or set truncate=True to drop its end."
                raise DataError(f"has {len(encoding) + added} tokens, but the model takes {self.max_tokens}. {remedy}")
            encoding.truncate(self.max_tokens - added)
        return self.backend.post_process(encoding, add_special_tokens=self.add_special_tokens)

    def _encode_words(self, words: list[str]) -> Any:
        """Encode words, each after a space as within a text. One that has no tokens stands as the unknown token."""

        def encode(words: list[str]) -> Any:
            return self.backend.encode([f" {word}" for word in words], is_pretokenized=True, add_special_tokens=False)

        encoding = encode(words)
        if len(found := set(encoding.word_ids)) == len(words):
            return encoding
        unknown = getattr(self.backend.model, "unk_token", None) or "?"
        return encode([word if index in found else unknown for index, word in enumerate(words)])


@dataclass(kw_only=True, eq=False, repr=False)
class WordStarts(Vocabulary):
    """Gives the position of each word's first token among the tokens of `tokenizer`, the options of a `Tokenizer`."""

    tokenizer: Mapping[str, Any]

    def _load(self) -> dict[str, int]:
        options = {name: value for name, value in self.tokenizer.items() if name != "class"}
        self._tokenizer = parse_nested("tokenizer", Tokenizer, options)
        if not (self._tokenizer.by_word and self._tokenizer.max_tokens):
            raise OptionError("tokenizer", 'needs "by_word": True and "max_tokens".')
        return {str(position): position for position in range(self._tokenizer.max_tokens)}

    def split(self, text: str) -> Sequence[str]:
        starts: dict[int, int] = {}
        for position, word in enumerate(self._tokenizer.encode(text).word_ids):
            if word is not None:
                starts.setdefault(word, position)
        return list(map(str, starts.values()))


@functools.lru_cache(maxsize=2)
def _read_tokenizer(path: str, lowercase: bool | None, stamp: int) -> tuple[Any, dict[str, int]]:
    """Return the library's tokenizer and the id of each token. With `stamp`, a changed file is read again."""
    library = import_extra("tokenizers", "pretrained", "a pretrained tokenizer")
    try:
        if lowercase is None:
            tokenizer = library.Tokenizer.from_file(path)
        else:
            tokenizer = library.Tokenizer.from_str(library.BertWordPieceTokenizer(path, lowercase=lowercase).to_str())
    except Exception as error:  # the library raises no narrower class
        raise DataError(f"{path}: is no tokenizer ({error}). Give a tokenizer.json or a vocab.txt.") from None
    # Some files ask to cut and pad every text to a fixed length.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer, tokenizer.get_vocab()
