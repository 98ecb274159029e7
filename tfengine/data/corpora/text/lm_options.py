"""The options of LmDataset, and the vocabulary that they describe."""

import dataclasses
import re
import reprlib
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.data.corpora.corpus import logger
from tfengine.data.corpora.text.orthography import Orthography
from tfengine.data.corpora.vocabularies import Vocabulary, make_vocabulary
from tfengine.data.corpora.vocabularies.files import read_vocabulary
from tfengine.data.corpora.vocabularies.vocabulary import CharacterTargets, Utf8ByteTargets
from tfengine.data.io.file_content import parse_literal, read_text
from tfengine.errors import DataError, OptionError, suggest
from tfengine.options import parse_nested

File = str | Callable[[], Any] | None
_SOURCES = ("orth_vocab", "orth_symbols_file", "orth_symbols_map_file")
_FOR_SYMBOL_FILES = (
    *("orth_replace_map_file", "parse_orth_opts", "auto_replace_unknown_symbol"),
    *("word_based", "word_end_symbol", "seq_end_symbol", "unknown_symbol"),
)


@dataclass(frozen=True, kw_only=True)
class LmOptions:
    """The options of LmDataset. The manual explains each."""

    corpus_file: str | Sequence[str] | Callable[[], Any]
    skip_empty_lines: bool = True
    seq_list_file: str | Sequence[str] | None = None
    tag_prefix: str | None = None
    orth_vocab: Any = None
    orth_symbols_file: File = None
    orth_symbols_map_file: File = None
    orth_replace_map_file: File = None
    orth_post_process: Any = None
    parse_orth_opts: Mapping[str, Any] | None = None
    word_based: bool = False
    word_end_symbol: str | None = None
    seq_end_symbol: str | None = "[END]"
    unknown_symbol: str | None = "[UNKNOWN]"
    auto_replace_unknown_symbol: bool = False
    log_auto_replace_unknown_symbols: bool | int = 10
    error_on_invalid_seq: bool = True
    log_skipped_seqs: bool | int = 10
    add_delayed_seq_data: bool = False
    delayed_seq_data_start_symbol: str = "[START]"
    dtype: Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"] | None = None
    use_cache_manager: bool = False

    @property
    def data_keys(self) -> list[str]:
        return ["data", "delayed"] if self.add_delayed_seq_data else ["data"]

    def vocabulary(self) -> Vocabulary:
        """Make the vocabulary from `orth_vocab` or from a symbol file."""
        if len([name for name in _SOURCES if getattr(self, name)]) != 1:
            raise OptionError("orth_vocab", f"give exactly one of {', '.join(_SOURCES)}.")
        if not self.orth_vocab:
            return SymbolTable(options=self)
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        vocabulary = make_vocabulary(self.orth_vocab, "orth_vocab")
        if not isinstance(vocabulary, CharacterTargets | Utf8ByteTargets):
            defaults["word_based"] = self.word_based  # these vocabularies split at words anyway
        conflicting = [name for name in _FOR_SYMBOL_FILES if getattr(self, name) not in (None, defaults[name])]
        if conflicting:
            raise OptionError(
                conflicting[0],
                'cannot apply, as "orth_vocab" alone tokenises the text. Remove it. '
                'For an end or unknown label, give "orth_vocab" a "seq_postfix" or an "unknown_label".',
            )
        return vocabulary

    def start_label(self, vocabulary: Vocabulary) -> int | None:
        """Return the id that the key "delayed" begins with, or None without that key."""
        symbol, ids = self.delayed_seq_data_start_symbol, vocabulary.ids
        if self.add_delayed_seq_data and symbol not in ids:
            problem = f'"{symbol}" is not in the vocabulary. {suggest(symbol, ids, most=8)}'
            raise OptionError("delayed_seq_data_start_symbol", problem)
        return ids[symbol] if self.add_delayed_seq_data else None


def may_log(limit: bool | int, count: int) -> bool:
    """Return whether an option `log_*`, which is a switch or a limit, allows message number `count`."""
    return limit is True or count <= limit


def _path(file: File) -> str:
    return str(file() if callable(file) else file)


@dataclass(kw_only=True, eq=False, repr=False)
class SymbolTable(Vocabulary):
    """The vocabulary of a symbol file, with the rules that turn a line into its symbols."""

    options: LmOptions

    def _load(self) -> dict[str, int]:
        """Set up the tokenisation, read the symbol file, and check that it has the end and unknown symbols."""
        options = self.options
        self._space = options.word_end_symbol if options.word_end_symbol and not options.word_based else " "
        ends = [symbol for symbol in (self._space.strip(), options.seq_end_symbol) if symbol]
        usual = {"word_based": options.word_based, "postfix": ends}
        self._rules = parse_nested("parse_orth_opts", Orthography, {**usual, **(options.parse_orth_opts or {})})
        self._replacements = self._read_replacements() | ({" ": [self._space]} if self._space != " " else {})
        self._replaced: set[str] = set()

        self.vocab_file = _path(options.orth_symbols_file or options.orth_symbols_map_file)
        ids = read_vocabulary(
            self.vocab_file, has_spaces=not options.word_based, numbered=not options.orth_symbols_file
        )
        self.unknown_label = None
        self.eos_label = options.seq_end_symbol if options.seq_end_symbol in ids else None
        if options.auto_replace_unknown_symbol:
            needed = {"unknown_symbol": options.unknown_symbol}
            self.unknown_label = options.unknown_symbol if options.unknown_symbol in ids else None
        else:
            needed = {"seq_end_symbol": options.seq_end_symbol} if options.seq_end_symbol in self._rules.postfix else {}
        for option, symbol in needed.items():
            if symbol is not None and symbol not in ids and symbol not in self._replacements:
                raise OptionError(option, f'{self.vocab_file} has no "{symbol}". Name one of its symbols, or None.')
        return ids

    def _read_replacements(self) -> dict[str, list[str]]:
        """Read `orth_replace_map_file`, which may have comments, into the symbols that replace each symbol."""
        if not self.options.orth_replace_map_file:
            return {}
        path, example = _path(self.options.orth_replace_map_file), '{"kitten": "small cat"}'
        text = re.sub(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', r"\1", read_text(path), flags=re.DOTALL)
        entries = parse_literal(path, unicodedata.normalize("NFC", text), example)
        if not isinstance(entries, dict) or not all(isinstance(value, str) for value in entries.values()):
            raise DataError(f"{path}: holds {reprlib.repr(entries)}. Write a dict such as {example}.")
        plain = Orthography(word_based=self.options.word_based)
        return {old: plain.split(" ".join(new.split()) if plain.word_based else new) for old, new in entries.items()}

    @property
    def end_label_id(self) -> int | None:
        return self.eos_label_id if self.eos_label in self._rules.postfix else None

    def _symbols(self, text: str) -> Sequence[str]:
        symbols = self._rules.parse(unicodedata.normalize("NFC", text))
        if self._replacements:
            symbols = [new for symbol in symbols for new in self._replacements.get(symbol, (symbol,))]
        return symbols

    def as_reference(self, text: str) -> str:
        return self.join([symbol for symbol in self._symbols(text) if symbol != self.eos_label])

    def split(self, text: str) -> Sequence[str]:
        symbols = self._symbols(text)
        if not all(map(self.ids.__contains__, symbols)):
            if not self._rules.word_based:
                symbols = self.known_characters(symbols)
            replaced = [symbol if symbol in self.ids else self._replace_unknown(symbol) for symbol in symbols]
            symbols = [symbol for symbol in replaced if symbol is not None]
        space = self._space  # repeated spaces are collapsed
        return [now for before, now in zip([None, *symbols], symbols, strict=False) if not before == now == space]

    def _replace_unknown(self, symbol: str) -> str | None:
        """Return the replacement of an unknown symbol, or None to drop it. Raises unless replacing is switched on."""
        options = self.options
        if not options.auto_replace_unknown_symbol:
            raise DataError(
                f'{symbol!r} is not in {self.vocab_file}. Correct the text, or set "auto_replace_unknown_symbol".'
            )
        if symbol not in self._replaced and may_log(options.log_auto_replace_unknown_symbols, len(self._replaced) + 1):
            self._replaced.add(symbol)
            logger.info("%s has no %r, which becomes %r.", self.vocab_file, symbol, options.unknown_symbol or "")
        return options.unknown_symbol

    def join(self, symbols: Sequence[str]) -> str:
        if self._rules.word_based:
            return " ".join(symbols)
        return "".join(" " if symbol == self._space else symbol for symbol in symbols).rstrip()
