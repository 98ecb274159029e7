"""Detect the header of a manifest and the content of its columns, for commands that are not told the columns."""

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
from tfengine.data.corpora.formats import TABLE, corpus_paths, find_format, select_columns
from tfengine.data.corpora.manifest.cells import ArrayCell, AudioCell
from tfengine.data.corpora.manifest.columns import cell_text
from tfengine.data.corpora.manifest.delimited import DELIMITERS, cells_of
from tfengine.data.corpora.manifest.parts import USUAL_PART_COLUMNS
from tfengine.data.corpora.manifest.tables import Row, TableOptions, is_json, plain_name, read_table
from tfengine.data.io.file_content import read_text
from tfengine.errors import DataError, suggest

ContentKind = Literal["audio", "arrays", "numbers", "text"]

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
_SAMPLE_ROWS = 500
_MAX_WORDS_IN_NAME = 4
_SENTENCE = re.compile(r"\s\S+\s.*[.!?]$|[\u3002\uff01\uff1f]$")  # "No." and "Ref. no." are names


@dataclass(frozen=True)
class SurveyedColumn:
    """The name and all cells of one column."""

    name: str
    cells: list[Any]

    @functools.cached_property
    def kind(self) -> ContentKind:
        """The most common kind of content in the first cells."""
        kinds = Counter(_kind_of(cell) for cell in self.cells[:_SAMPLE_ROWS] if cell not in (None, ""))
        return kinds.most_common(1)[0][0] if kinds else "text"

    @functools.cached_property
    def texts(self) -> list[str]:
        """The text of each cell. A cell that holds no text counts as empty here, and the dataset reports it later."""
        texts = [""] * len(self.cells)
        for at, cell in enumerate(self.cells):
            with suppress(DataError):
                texts[at] = cell_text(cell)
        return texts


@dataclass(frozen=True)
class Survey:
    """A table that was read whole, with its detected layout."""

    path: str
    options: TableOptions
    """Its `header` has the names that were given to a file that has none."""
    rows: list[Row]
    columns: dict[str, SurveyedColumn]
    format: str = TABLE
    usual_input: str | None = None
    """The column that models read by the format's convention, if it has one."""
    usual_target: str | None = None

    def named(self, name: str, option: str) -> SurveyedColumn:
        """Return the column with this name, ignoring case and punctuation. `option` is the flag that asked for it."""
        alike = [column for column in self.columns.values() if plain_name(column.name) == plain_name(name)]
        if not alike:
            raise DataError(f'{self.path}: has no column "{name}" for {option}. {suggest(name, self.columns)}')
        return self.columns.get(name, alike[0])


def survey(
    path: str, options: TableOptions, mentioned: Collection[str], flag: str, *, keeps_bad_rows: bool = False
) -> Survey:
    """Read a corpus in any format. Of a table, detect the header.

    A first row with one of the `mentioned` names is always the header. `flag` is the command's flag for naming a
    column. Of several shards, the first decides the layout. A malformed row raises its error or, with
    `keeps_bad_rows`, has no cells in the columns.
    """
    first, *others = corpus_paths(path, options)
    found = _survey_one(first, options, mentioned, flag)
    tables = [found, *(_survey_one(other, found.options, found.columns, flag) for other in others)]
    rows = [row for table in tables for row in table.rows]
    if not keeps_bad_rows and (bad := next((row for row in rows if row.error), None)):
        raise DataError(f"{bad.path}:{bad.line}: {bad.error}")
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    return dataclasses.replace(found, path=path, rows=rows, columns=_columns(names, rows) if others else found.columns)


def _survey_one(path: str, options: TableOptions, mentioned: Collection[str], flag: str) -> Survey:
    if found := find_format(path, options):
        records = found.read(path, options)
        rows = select_columns(path, records, (), [*records.names, *USUAL_PART_COLUMNS]).rows
        columns = _columns(records.names, rows)
        return Survey(path, options, rows, columns, found.name, records.input, records.target)
    text, names = read_text(path), list(options.header or ())
    if not names:
        names, has_header = _detect_names(path, text, set(map(plain_name, mentioned)), options, flag)
        options = options if has_header else dataclasses.replace(options, header=names)
    parts = USUAL_PART_COLUMNS  # under the names by which a dataset looks them up
    rows = read_table(path, () if is_json(path, text) else names, [*names, *parts], options).rows
    if not rows:
        raise DataError(f"{path}: has no rows. Write one for each sequence below the header.")
    return Survey(path, options, rows, _columns(names, rows))


def _columns(names: Sequence[str], rows: Sequence[Row]) -> dict[str, SurveyedColumn]:
    return {name: SurveyedColumn(name, [None if row.error else row.cells.get(name) for row in rows]) for name in names}


def by_name(columns: Sequence[SurveyedColumn], names: Sequence[str]) -> SurveyedColumn | None:
    """Return the column that matches the earliest of `names`, or None."""
    return next((column for name in names for column in columns if plain_name(column.name) == name), None)


def _kind_of(cell: Any) -> ContentKind:
    if isinstance(cell, AudioCell):
        return "audio"
    if isinstance(cell, ArrayCell):
        return "arrays"
    if isinstance(cell, str) and cell.lower().endswith((*ENDINGS, ".npy")):
        return "arrays" if cell.lower().endswith(".npy") else "audio"
    if isinstance(cell, list) and cell and isinstance(cell[0], list):
        return "arrays"
    items = cell if isinstance(cell, list) else str(cell).split()
    is_numeric = all(re.fullmatch(r"[+\-\u2212]?\d*[.,]?\d+([eE][+-]?\d+)?", str(item)) for item in items)
    return "numbers" if items and is_numeric else "text"


def _detect_names(
    path: str, text: str, mentioned: set[str], options: TableOptions, flag: str
) -> tuple[list[str], bool]:
    """Return the names of the columns, and whether the file has a header with them."""
    body = itertools.islice(io.StringIO(text), options.skip_lines, None)
    lines = list(itertools.islice(filter(str.strip, body), _SAMPLE_ROWS))
    if not lines:
        raise DataError(f"{path}: is empty. Write a header and one row for each sequence.")
    if is_json(path, text):
        keys: dict[str, None] = {}
        for line in lines:
            with suppress(ValueError, TypeError, RecursionError):
                keys |= dict.fromkeys(dict(json.loads(line)))
        return list(keys), True
    is_table = bool(options.delimiter or re.search(r"\.[ct]sv(\.gz)?$", path, re.IGNORECASE))
    first, *others = _leading_rows(lines, is_table, _KNOWN_NAMES | mentioned, options)
    if len(first) == 1 and not is_table:
        return ["text"], False
    default_names = [f"column{number}" for number in range(1, len(first) + 1)] if first[1:] else ["text"]
    is_header = not mentioned.isdisjoint(map(plain_name, first)) or _is_header(first, others)
    if is_header is None:
        shown = ", ".join(f'"{cell[:40]}"' for cell in first[:5])
        raise DataError(
            f"{path}: its first row ({shown}) may be a header or data. If it is a header, name a column of it with "
            f"{flag} COLUMN. If it is data, name the columns with --header {','.join(default_names)}."
        )
    return ([name for name in first if name], True) if is_header else (default_names, False)


def _leading_rows(lines: list[str], is_table: bool, known: Collection[str], options: TableOptions) -> list[list[str]]:
    """Split the first lines with the delimiter that fits best, and return the rows of the usual width."""
    best: list[list[str]] = []
    for delimiter in options.delimiter or DELIMITERS:
        rows = [cells_of(line, delimiter, options.quoting) for line in lines]
        rows = [row for row in rows if any(row)]
        headed = [at for at, row in enumerate(rows[:10]) if sum(plain_name(cell) in known for cell in row) > 1]
        rows = rows[headed[0] :] if headed else rows
        if not rows:
            continue
        width = len(rows[0]) if headed else Counter(map(len, rows)).most_common(1)[0][0]
        alike = [row for row in rows if len(row) == width]
        if width > 1 and headed:
            return alike
        if is_table:
            min_fraction = 0.5
        elif delimiter == "\t":
            min_fraction = 0.95
        else:
            min_fraction = math.inf  # running text has commas too
        if width > 1 and len(alike) > len(best) and len(alike) >= min_fraction * len(lines):
            best = alike
    # A title that a spreadsheet has filled up with empty cells.
    best = list(itertools.dropwhile(lambda row: not any(row[1:]), best))
    return best or [cells_of(line, "\t")[:1] for line in lines]


def _is_header(first: list[str], others: list[list[str]]) -> bool | None:
    """Return whether `first` is a header, by its names or by comparing it with the other rows. None if undecided."""
    others = [row for row in others if row != first]  # as in files that were joined
    body = [SurveyedColumn(name, [row[at] for row in others]) for at, name in enumerate(first)]
    if files := [column for column in body if column.kind in ("audio", "arrays")]:
        return _kind_of(files[0].name) != files[0].kind
    if sum(plain_name(name) in _KNOWN_NAMES for name in first) * 2 > len(first):
        return True
    verdicts = {_is_name(column) for column in body if column.name} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None


def _is_name(column: SurveyedColumn) -> bool | None:
    """Return whether the column's first cell, which is its `name`, is a real name rather than data.

    Returns None if undecided: a word or two above running text may be either.
    """
    if column.kind == "numbers":
        return _kind_of(column.name) != "numbers"
    own, words = column.name.split(), Counter(word for text in column.texts for word in text.split())
    if len(own) > _MAX_WORDS_IN_NAME or (_SENTENCE.search(column.name)):
        return False
    has_closed_vocabulary = sum(count == 1 for count in words.values()) < 0.02 * words.total()
    known = {word in words for word in own}
    if known == {True} and len(own) == 1 and column.name not in column.texts:  # as "de" above French
        return None
    return not known.pop() if has_closed_vocabulary and len(known) == 1 else None
