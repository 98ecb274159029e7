"""The options of ManifestDataset, and what follows from them without opening a recording."""

import functools
import hashlib
import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.formats import corpus_paths, read_corpus
from tfengine.data.corpora.manifest.columns import (
    AudioColumn,
    Column,
    ColumnOptions,
    TextColumn,
    ValueColumn,
    cell_text,
)
from tfengine.data.corpora.manifest.parts import USUAL_PART_COLUMNS
from tfengine.data.corpora.manifest.shared_audio import refuse_shared_audio
from tfengine.data.corpora.manifest.tables import Row, Table, TableOptions, plain_name
from tfengine.data.corpora.memory.table import MemoryTable
from tfengine.data.corpora.vocabularies import Vocabulary, make_vocabulary
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary, Recipe
from tfengine.errors import DataError, OptionError
from tfengine.options import parse_options

_USUAL_TAG_COLUMNS = ("seq_tag", "tag", "id")


@dataclass(frozen=True, kw_only=True)
class ManifestOptions(TableOptions):
    """The options of ManifestDataset. The manual explains each."""

    path: str | Sequence[str]
    columns: Mapping[str, Mapping[str, Any]]
    tag_column: str | None = None
    split: Sequence[float] | None = None
    skip_bad_rows: bool = False
    shared_audio: bool = False
    augment: bool = True
    vocabularies: Mapping[str, Vocabulary] | None = None
    for_inference: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.keys:
            raise OptionError("columns", 'is empty. Give a dict such as {"data": {"column": "path", "audio": {}}}.')
        if self.target_path and not isinstance(self.path, str):
            raise OptionError("target_path", 'belongs to a single "path". For a list of files, give "languages".')
        if self.split is not None and not (len(self.split) == 2 and 0 <= self.split[0] < self.split[1] <= 1):
            raise OptionError("split", f"found {self.split}. Give two rising numbers from 0 to 1, such as (0, 0.9).")
        self._check_spellings_pair_with_words()

    def _check_spellings_pair_with_words(self) -> None:
        """Raise if the words and the spellings of one column would be sequences of different lengths."""
        recipes = [(key, options.column, Recipe.find(options.vocab)) for key, options in self.keys.items()]
        for (key, column, spellings), (other, same, words) in itertools.permutations(recipes, 2):
            if not (spellings and words and column == same) or (spellings.build, words.build) != ("spellings", "words"):
                continue
            if self.keys[other].is_input(other) and (spellings.punctuation != words.punctuation or words.eos_label):
                raise OptionError(
                    "columns",
                    f'the keys "{key}" and "{other}" have different words. Give both the same "punctuation", and no '
                    '"eos_label".',
                )

    @functools.cached_property
    def keys(self) -> dict[str, ColumnOptions]:
        """The parsed entry of `columns` for each key."""
        keys = {}
        for key, options in self.columns.items():
            try:
                keys[key] = parse_options(ColumnOptions, {"column": key, **options})
            except OptionError as error:
                raise OptionError("columns", f'key "{key}", {error}') from None
        return keys

    @property
    def recipes(self) -> dict[str, Recipe]:
        """The recipe of each key whose vocabulary has to be built."""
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
        """Return whether the key may be missing, as a target may in data for inference."""
        return self.for_inference and not self.keys[key].is_input(key)

    def tagged_rows(self, tables: Sequence[Table]) -> Iterator[tuple[str, Row]]:
        """Yield the tag and row of each row in `split`. A malformed row is always yielded, so that it gets reported."""
        recordings = {column.column: column for column in reversed(self.keys.values()) if column.audio is not None}
        data, numbers = self.keys.get("data", next(iter(self.keys.values()))), itertools.count()
        for table in tables:
            name = next((name for name in self.tag_columns if name in table.columns), None)
            for row, number in zip(table.rows, numbers, strict=False):
                if self.split and not row.error and not self.split[0] <= place_in_split(row, data) < self.split[1]:
                    continue
                cell = row.cells.get(name) if name else f"row-{number}"
                if cell in (None, ""):
                    yield "", row
                else:
                    suffix = recordings[name].suffix(row) if name in recordings else ""
                    yield str(cell).replace("\\", "/") + suffix, row

    def make_column(self, key: str, tables: Callable[[], Sequence[Table]], built: Mapping[str, Vocabulary]) -> Column:
        """Make the reader of a key's column. Only a column of numbers calls `tables`, to infer its shape."""
        options = self.keys[key]
        if options.audio is not None:
            return AudioColumn(options, self.augment)
        if options.vocab is not None:
            return TextColumn(options.column, built.get(key) or make_vocabulary(options.vocab))
        read = tables()
        rows = [row for table in read for row in table.rows if not row.error]
        return ValueColumn(key, options, rows, {t.rows[0].path for t in read if t.rows and t.decimal_comma})

    def read_tables(self) -> list[Table]:
        """Read the columns in use from each manifest, and validate those that name parts of recordings."""
        needed = [column.column for key, column in self.keys.items() if not self.may_lack(key)]
        if self.tag_column:
            needed.append(self.tag_column)
        needed += [name for column in self.keys.values() for name in column.named_part_columns()]
        optional = [*(column.column for column in self.keys.values()), *self.tag_columns]
        if any(column.audio is not None for column in self.keys.values()):
            optional += USUAL_PART_COLUMNS
        if isinstance(self.path, MemoryTable):
            table = self.path.read(needed, optional)
            self._check_part_columns(self.path, table)
            return [table]
        written = [self.path] if isinstance(self.path, str) else self.path
        paths = [path for entry in written for path in corpus_paths(entry, self)]
        tables = [read_corpus(path, needed, optional, self) for path in paths]
        for path, table in zip(paths, tables, strict=True):
            self._check_part_columns(path, table)
            if not self.shared_audio:
                self._check_audio_is_unshared(path, needed, table)
        if not any(table.rows for table in tables):
            raise DataError(f"{self.path}: has no rows. Write one for each sequence below the header.")
        return tables

    def unused_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of a table's column `names` that give no key, no tag and no part of a recording."""
        present = set(map(plain_name, names))
        usual = [name for name in USUAL_PART_COLUMNS if plain_name(name) in present]
        used = [name for name in self.tag_columns if plain_name(name) in present][:1]
        for column in self.keys.values():
            used += [column.column, *column.named_part_columns()]
            if column.audio is not None:
                used += column.implicit_part_columns(usual)
        return [name for name in names if name and plain_name(name) not in map(plain_name, used)]

    def _check_audio_is_unshared(self, path: str, needed: Sequence[str], table: Table) -> None:
        """Raise a `DataError` if rows share their audio while unused columns hold numbers, which may be times."""
        recordings = [column for column in self.keys.values() if column.audio is not None]
        # With several columns of recordings, rows are combinations, in which each file recurs.
        if len({column.column for column in recordings}) != 1:
            return
        # A column that is switched off is known to name no part.
        known = set(map(plain_name, USUAL_PART_COLUMNS))
        unused = [
            n for n in self.unused_columns(table.names) if plain_name(n) not in known and table.names.count(n) == 1
        ]
        others = [column.column for column in self.keys.values() if column.audio is None]
        if not unused:
            return
        for column in recordings:
            refuse_shared_audio(
                table.rows, column, others, lambda: _keep_cells(unused, read_corpus(path, needed, unused, self))
            )

    def _check_part_columns(self, path: str, table: Table) -> None:
        """Raise a `DataError` if a column has the usual name for a time or channel, but may mean something else."""
        recordings = {key: column for key, column in self.keys.items() if column.audio is not None}
        files, read = {c.column for c in recordings.values()}, {plain_name(c.column) for c in self.keys.values()}
        for key, column in recordings.items():
            for name, option in column.implicit_part_columns(table.columns).items():
                if len(files) > 1 or (plain_name(name) in read and option != "duration"):
                    raise DataError(
                        f'{path}: the column "{name}" may name a part of the recordings of the key "{key}". '
                        f'Set "{option}" beside its "audio" to "{name}" if it does, and else to False.'
                    )


def _keep_cells(names: Sequence[str], table: Table) -> list[Row]:
    return [row._replace(cells={name: row.cells[name] for name in names if name in row.cells}) for row in table.rows]


def place_in_split(row: Row, data: ColumnOptions) -> float:
    """Return a hash of the row's input, from 0 to 1. Rows with the same input stay together as the table grows."""
    cell = str(row.cells.get(data.column)) + ("" if data.audio is None else data.suffix(row))
    text = unicodedata.normalize("NFC", " ".join(cell.replace("\\", "/").split()))
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()) / 2**48


def build_vocabularies(manifests: Iterable[tuple[ManifestOptions, Sequence[Row]]]) -> dict[str, BuiltVocabulary]:
    """Build a vocabulary for each key that has a recipe, from the given rows of all manifests with that key."""
    recipes: dict[str, Recipe] = {}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    errors: dict[str, str] = {}
    for options, rows in manifests:
        for key, recipe in options.recipes.items():
            if recipes.setdefault(key, recipe) != recipe:
                raise DataError(f'two manifests build different vocabularies for the key "{key}". Rename one key.')
            column = options.keys[key].column
            for row in rows:
                if row.error:
                    continue
                with suppress(DataError):  # the dataset reports bad cells
                    counts[key].update(filter(None, recipe.split(cell_text(row.cells.get(column)))))
            row_errors = (f"{row.path}:{row.line}: {row.error}" for row in rows if row.error)
            empty = f'the column "{column}" has no text to build a vocabulary from. Fill it in.'
            unused = 'its "split" or filter leaves no row to build a vocabulary from. Widen it.'
            errors.setdefault(key, next(row_errors, f"{options.path}: {empty if rows else unused}"))
    for key in recipes:
        if not counts[key]:
            raise DataError(errors[key])
    return {key: recipe.vocabulary(counts[key]) for key, recipe in recipes.items()}
