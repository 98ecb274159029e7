"""The options of ManifestDataset, and what follows from them without opening a recording."""

import functools
import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.columns import AudioColumn, Column, ColumnOptions, TextColumn, ValueColumn, cell_text
from tfengine.data.corpora.tables import Row, Table, plain_name, read_table
from tfengine.data.corpora.vocabularies import Vocabulary, make_vocabulary
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary, Recipe
from tfengine.errors import DataError, OptionError
from tfengine.options import parse_options

_USUAL_TAG_COLUMNS = ("seq_tag", "tag", "id")


@dataclass(frozen=True, kw_only=True)
class ManifestOptions:
    """docs/corpora.rst explains each."""

    path: str | Sequence[str]
    columns: Mapping[str, Mapping[str, Any]]
    tag_column: str | None = None
    header: Sequence[str] | None = None
    split: Sequence[float] | None = None
    skip_bad_rows: bool = False
    augment: bool = True
    vocabularies: Mapping[str, Vocabulary] | None = None
    for_inference: bool = False

    def __post_init__(self) -> None:
        if not self.keys:
            raise OptionError("columns", 'is empty. Give a dict such as {"data": {"column": "path", "audio": {}}}.')
        if self.split is not None and not (len(self.split) == 2 and 0 <= self.split[0] < self.split[1] <= 1):
            raise OptionError("split", f"found {self.split}. Give two rising numbers from 0 to 1, such as (0, 0.9).")

    @functools.cached_property
    def keys(self) -> dict[str, ColumnOptions]:
        keys = {}
        for key, options in self.columns.items():
            try:
                keys[key] = parse_options(ColumnOptions, {"column": key, **options})
            except OptionError as error:
                raise OptionError("columns", f'key "{key}", {error}') from None
        return keys

    @property
    def recipes(self) -> dict[str, Recipe]:
        """For the keys whose vocabulary has to be built."""
        unset = {key: column for key, column in self.keys.items() if key not in (self.vocabularies or {})}
        return {key: recipe for key, column in unset.items() if (recipe := Recipe.find(column.vocab))}

    @functools.cached_property
    def tag_columns(self) -> list[str]:
        """The columns that may name the sequences, best first."""
        if self.tag_column:
            return [self.tag_column]
        used = {plain_name(column.column) for column in self.keys.values()}
        recordings = [column.column for column in self.keys.values() if column.audio is not None]
        return [name for name in _USUAL_TAG_COLUMNS if plain_name(name) not in used] + recordings

    def may_lack(self, key: str) -> bool:
        return self.for_inference and not self.keys[key].is_input(key)

    def holds(self, row: Row) -> bool:
        """Whether a row lies in `split`. A faulty one always does, so that it is reported."""
        if self.split is None or row.fault:
            return True
        column = self.keys.get("data", next(iter(self.keys.values()))).column
        return self.split[0] <= place_in_split(row.cells.get(column)) < self.split[1]

    def make_column(self, key: str, tables: Callable[[], Sequence[Table]], built: Mapping[str, Vocabulary]) -> Column:
        """Only a column of numbers asks for the tables, whose cells give its shape."""
        options = self.keys[key]
        if options.audio is not None:
            return AudioColumn(options.column, options.audio, self.augment)
        if options.vocab is not None:
            return TextColumn(options.column, built.get(key) or make_vocabulary(options.vocab))
        read = tables()
        rows = [row for table in read for row in table.rows if not row.fault]
        return ValueColumn(key, options, rows, {t.rows[0].path for t in read if t.rows and t.decimal_comma})

    def read_tables(self) -> list[Table]:
        needed = [column.column for key, column in self.keys.items() if not self.may_lack(key)]
        needed += [self.tag_column] if self.tag_column else []
        optional = [*(column.column for column in self.keys.values()), *self.tag_columns]
        paths = [self.path] if isinstance(self.path, str) else self.path
        tables = [read_table(path, needed, optional, self.header) for path in paths]
        if not any(table.rows for table in tables):
            raise DataError(f"{self.path}: has no rows. Write one for each sequence below the header.")
        return tables


def place_in_split(cell: Any) -> float:
    """From 0 to 1, by the content alone: rows with one input stay together, and new rows move no others."""
    text = unicodedata.normalize("NFC", " ".join(str(cell).replace("\\", "/").split()))
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()) / 2**48


def build_vocabularies(manifests: Iterable[tuple[ManifestOptions, Sequence[Table]]]) -> dict[str, BuiltVocabulary]:
    """One for each key that has a recipe, from the text of all the manifests that have that key."""
    recipes: dict[str, Recipe] = {}
    symbols: dict[str, set[str]] = defaultdict(set)
    for options, tables in manifests:
        for key, recipe in options.recipes.items():
            if recipes.setdefault(key, recipe) != recipe:
                raise DataError(f'two manifests build different vocabularies for the key "{key}". Rename one key.')
            column = options.keys[key].column
            for row in (row for table in tables for row in table.rows if not row.fault):
                with suppress(DataError):  # the dataset reports bad cells
                    symbols[key].update(filter(None, recipe.split(cell_text(row.cells.get(column)))))
            if not symbols[key]:
                faults = (f"{row.path}:{row.line}: {row.fault}" for table in tables for row in table.rows if row.fault)
                empty = f'{options.path}: the column "{column}" has no text to build a vocabulary from. Fill it in.'
                raise DataError(next(faults, empty))
    return {key: recipe.vocabulary(symbols[key]) for key, recipe in recipes.items()}
