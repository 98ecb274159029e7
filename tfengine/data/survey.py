"""Find out what a manifest holds, when nobody has named its columns."""

import dataclasses
import functools
import io
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.data.corpora.audio.recordings import ENDINGS
from tfengine.data.corpora.columns import cell_text
from tfengine.data.corpora.delimited import DELIMITERS, cells_of
from tfengine.data.corpora.parts import USUAL_PART_COLUMNS
from tfengine.data.corpora.tables import Row, TableOptions, is_json, plain_name, read_table
from tfengine.data.file_content import read_text
from tfengine.errors import DataError, suggest

Sort = Literal["audio", "arrays", "numbers", "text"]

# The names that columns usually have, the likeliest first.
INPUT_NAMES = ("source", "src", "input", "word", "words", "tokens", "graphemes", "spelling", "text", "sentence")
TEXT_NAMES = (
    *("target", "tgt", "reference", "ref", "transcript", "transcription", "translation", "output"),
    *("pronunciation", "phones", "phonemes", "ipa", "text", "sentence"),
)
LABEL_NAMES = ("label", "labels", "tags", "class", "classes", "category", "intent", "sentiment", "nertags", "pos")
ASIDE_NAMES: tuple[str, ...] = (
    "id",
    "seqtag",
    "tag",
    "index",
    "speaker",
    "speakerid",
    "clientid",
    "split",
    "samplerate",
)
_KNOWN_NAMES = {*INPUT_NAMES, *TEXT_NAMES, *LABEL_NAMES, *ASIDE_NAMES, "path", "audio", "file", "filename", "duration"}
ASIDE_NAMES += tuple(map(plain_name, USUAL_PART_COLUMNS))
_LOOKED_AT = 500


@dataclass(frozen=True)
class SurveyedColumn:
    name: str
    cells: list[Any]

    @functools.cached_property
    def sort(self) -> Sort:
        sorts = Counter(_sort_of(cell) for cell in self.cells[:_LOOKED_AT] if cell not in (None, ""))
        return sorts.most_common(1)[0][0] if sorts else "text"

    @functools.cached_property
    def texts(self) -> list[str]:
        """A cell that holds no text counts as empty. The dataset reports it."""
        texts = [""] * len(self.cells)
        for at, cell in enumerate(self.cells):
            with suppress(DataError):
                texts[at] = cell_text(cell)
        return texts


@dataclass(frozen=True)
class Survey:
    path: str
    options: TableOptions
    """Its `header` has the names that were given to a file that has none."""
    rows: list[Row]
    columns: dict[str, SurveyedColumn]

    def named(self, name: str, option: str) -> SurveyedColumn:
        alike = [column for column in self.columns.values() if plain_name(column.name) == plain_name(name)]
        if not alike:
            raise DataError(f'{self.path}: has no column "{name}" for {option}. {suggest(name, self.columns)}')
        return self.columns.get(name, alike[0])


def survey(path: str, options: TableOptions, mentioned: Collection[str] = ()) -> Survey:
    """A row that has one of the `mentioned` names is the header, whatever it looks like."""
    text, names = read_text(path), list(options.header or ())
    if not names:
        names, has_header = _names(path, text, {*_KNOWN_NAMES, *map(plain_name, mentioned)}, options)
        options = options if has_header else dataclasses.replace(options, header=names)
    parts = USUAL_PART_COLUMNS  # under the names by which a dataset looks them up
    rows = read_table(path, () if is_json(path, text) else names, [*names, *parts], options).rows
    if not rows:
        raise DataError(f"{path}: has no rows. Write one for each sequence below the header.")
    for row in (row for row in rows if row.fault):
        raise DataError(f"{path}:{row.line}: {row.fault}")
    columns = {name: SurveyedColumn(name, [row.cells.get(name) for row in rows]) for name in names}
    return Survey(path, options, rows, columns)


def by_name(columns: Sequence[SurveyedColumn], names: Sequence[str]) -> SurveyedColumn | None:
    return next((column for name in names for column in columns if plain_name(column.name) == name), None)


def _sort_of(cell: Any) -> Sort:
    if isinstance(cell, str) and cell.lower().endswith((*ENDINGS, ".npy")):
        return "arrays" if cell.lower().endswith(".npy") else "audio"
    if isinstance(cell, list) and cell and isinstance(cell[0], list):
        return "arrays"
    items = cell if isinstance(cell, list) else str(cell).split()
    is_numeric = all(re.fullmatch(r"[+\-\u2212]?\d*[.,]?\d+([eE][+-]?\d+)?", str(item)) for item in items)
    return "numbers" if items and is_numeric else "text"


def _names(path: str, text: str, known: Collection[str], options: TableOptions) -> tuple[list[str], bool]:
    """The names of the columns, and whether the file states them."""
    below = itertools.islice(io.StringIO(text), options.skip_lines, None)
    lines = list(itertools.islice(filter(str.strip, below), _LOOKED_AT))
    if not lines:
        raise DataError(f"{path}: is empty. Write a header and one row for each sequence.")
    if is_json(path, text):
        keys: dict[str, None] = {}
        for line in lines:
            with suppress(ValueError, TypeError, RecursionError):
                keys |= dict.fromkeys(dict(json.loads(line)))
        return list(keys), True
    is_table = bool(options.delimiter or re.search(r"\.[ct]sv(\.gz)?$", path, re.IGNORECASE))
    first, *others = _leading_rows(lines, is_table, known, options)
    if len(first) == 1:
        return (first, True) if is_table and plain_name(first[0]) in known else (["text"], False)
    if _is_header(first, others, known):
        return [name for name in first if name], True
    return [f"column{number}" for number in range(1, len(first) + 1)], False


def _leading_rows(lines: list[str], is_table: bool, known: Collection[str], options: TableOptions) -> list[list[str]]:
    """The rows of the usual width, by the delimiter that cuts the most lines alike. That leaves titles out."""
    best: list[list[str]] = []
    for delimiter in options.delimiter or DELIMITERS:
        rows = [cells_of(line, delimiter, options.quoting) for line in lines]
        rows = [row for row in rows if any(row)]
        headed = [at for at, row in enumerate(rows[:10]) if sum(plain_name(cell) in known for cell in row) > 1]
        rows = rows[headed[0] :] if headed else rows
        width = len(rows[0]) if headed else Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        alike = [row for row in rows if len(row) == width]
        if width > 1 and headed:
            return alike
        least_share = 0.5 if is_table else 0.95 if delimiter == "\t" else math.inf  # running text has commas too
        if width > 1 and len(alike) > len(best) and len(alike) >= least_share * len(lines):
            best = alike
    # A title that a spreadsheet has filled up with empty cells.
    best = list(itertools.dropwhile(lambda row: not any(row[1:]), best))
    return best or [[cells_of(lines[0], "\t")[0]]]


def _is_header(first: list[str], others: list[list[str]], known: Collection[str]) -> bool:
    """By its names or, failing that, by a cell that is unlike those below it."""
    below = [SurveyedColumn(name, [row[at] for row in others]) for at, name in enumerate(first)]
    if files := [column for column in below if column.sort in ("audio", "arrays")]:
        return _sort_of(files[0].name) != files[0].sort
    if sum(plain_name(name) in known for name in first) * 2 > len(first):
        return True
    return any(_is_unlike(column) for column in below if column.name)


def _is_unlike(column: SurveyedColumn) -> bool:
    words = Counter(word for text in column.texts for word in text.split())
    is_closed = sum(count == 1 for count in words.values()) < 0.02 * words.total()
    if is_closed or column.sort == "numbers":
        return _sort_of(column.name) != column.sort or (is_closed and words.keys().isdisjoint(column.name.split()))
    letters = {letter for word in words for letter in word}
    return 2 * sum(letter not in letters for letter in column.name.replace(" ", "")) > len(column.name)
