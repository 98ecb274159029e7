"""Read the rows of a CSV, TSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import io
import itertools
import json
import os
import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from tfengine.data.corpora.manifest.delimited import DELIMITERS, cells_of, find_delimiter, records
from tfengine.data.io.file_content import check_line_lengths, read_text
from tfengine.errors import DataError, OptionError, suggest
from tfengine.limits import LINE_LENGTH
from tfengine.options import check_range

LAYOUT_OPTIONS = ("header", "delimiter", "quoting", "skip_lines", "repeated_header")
"""The fields of `TableOptions` that describe a CSV or TSV file."""
_MAX_TITLE_LINES = 50


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The format and layout of a corpus, where they cannot be detected. The manual explains each option."""

    format: str | None = None
    header: Sequence[str] | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    skip_lines: int = 0
    repeated_header: Literal["skip", "keep"] | None = None
    target_path: str | None = None
    languages: Sequence[str] | None = None
    allow_commands: bool = False

    def __post_init__(self) -> None:
        check_range(self, "skip_lines", least=0)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\n\r '):
            raise OptionError("delimiter", f'found {self.delimiter!r}. Give one character, such as "," or "\\t".')
        if self.languages is not None and not len(self.languages) == len(set(self.languages)) == 2:
            raise OptionError("languages", f'found {self.languages!r}. Give source and target, such as ["en", "de"].')

    def layout(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(TableOptions)}
        return {name: value for name, (value, default) in values.items() if value != default}


class Row(NamedTuple):
    """One row. `cells` has the wanted columns, under the caller's names. `error` says why the row is malformed."""

    path: str
    line: int
    cells: dict[str, Any]
    error: str = ""


def resolve_path(row: Row, cell: Any) -> str:
    """Return the path in a row's cell, resolved relative to its manifest."""
    return os.path.join(os.path.dirname(row.path), os.path.expanduser(str(cell).replace("\\", "/")))


class Table(NamedTuple):
    """The rows of one file, and the names of its columns."""

    columns: Collection[str]
    """The wanted columns that the file has."""
    rows: list[Row]
    names: Sequence[str]
    """All columns of the file, spelled as in its header."""
    decimal_comma: bool = False
    files: Sequence[str] = ()
    """The files that the rows were read from."""


def read_table(path: str, needed: Collection[str], optional: Collection[str] | None, options: TableOptions) -> Table:
    """Read a table's `needed` columns, and those of `optional` that it has. None stands for all columns.

    Names match whatever their case and punctuation. A malformed row is returned with its `error`, not raised.
    """
    text = read_text(path)
    check_line_lengths(path, text)
    csv.field_size_limit(max(csv.field_size_limit(), min(LINE_LENGTH.value, 2**31 - 1)))
    if not text.strip():
        raise DataError(f"{path}: is empty. Write a header and one row for each sequence.")
    if is_json(path, text):
        if unused := options.layout().keys() - {"format"}:
            raise DataError(f'{path}: JSON Lines have one layout. Remove the option "{min(unused)}".')
        return _json_table(path, text, needed, optional)
    lines = io.StringIO(text).readlines()
    start, delimiter, names = _find_header(path, lines, needed, options)
    positions = find_columns(f"{path}:{start}", names, [*needed, *(names if optional is None else optional)])
    # A header in quotes shows how the file was written.
    has_quoted_header = not options.header and lines[start - 1].lstrip().startswith('"')
    quoting = True if options.quoting is None and has_quoted_header else options.quoting
    repeated_header = options.repeated_header
    if not delimiter:  # plain text
        delimiter, quoting, repeated_header = "\0", bool(quoting), repeated_header or "keep"
    rows: list[Row] = []
    for line, cells in records(path, lines, start, delimiter, len(names), quoting):
        if not any(cells):
            continue
        if repeated_header != "keep" and _is_header(cells, names, loosely=bool(options.header) and not rows):
            if repeated_header == "skip":
                continue
            raise DataError(
                f'{path}:{line}: this row reads like the header. Set "repeated_header" (--repeated-header) to "skip" '
                'if it is one, as in files that were joined, or to "keep" if it is data.'
            )
        error = ""
        if len(cells) < len(names) or any(cells[len(names) :]):
            remedy = "Fill in the rest" if len(cells) < len(names) else f"Put a cell that holds {delimiter!r} in quotes"
            error = f"the row has {len(cells)} cells, but the header has {len(names)}. {remedy}."
        rows.append(Row(path, line, {name: cells[at] for name, at in positions.items() if at < len(cells)}, error))
    return Table(positions, rows, names, decimal_comma=delimiter == ";")


def is_json(path: str, text: str) -> bool:
    return bool(re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path, re.IGNORECASE) or re.match(r'\s*\{\s*"', text))


def _is_header(cells: list[str], names: Sequence[str], *, loosely: bool) -> bool:
    """Return whether a row repeats the header. `loosely` ignores case and punctuation, as `plain_name` does."""
    if loosely:
        return list(map(plain_name, _trim_cells(cells))) == list(map(plain_name, names))
    return cells[0] == names[0] and _trim_cells(cells) == list(names)


def plain_name(name: str) -> str:
    """Return a column's name in lower case, without spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\u200b]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def find_columns(place: str, names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """Return the position in `names` of each `wanted` column that is there. An exact match comes first."""
    positions, plain_names = {}, list(map(plain_name, names))
    for name in wanted:
        found = [at for at, other in enumerate(names) if other == name]
        found = found or [at for at, other in enumerate(plain_names) if other == plain_name(name)]
        if len(found) > 1:
            raise DataError(f'{place}: {len(found)} columns are named "{name}". Rename all but one.')
        if found:
            positions[name] = found[0]
    return positions


def _find_header(
    path: str, lines: list[str], needed: Collection[str], options: TableOptions
) -> tuple[int, str, Sequence[str]]:
    """Return the number of lines before the rows, the delimiter, and the names of the columns.

    The header is the first line that has the most of the `needed` names.
    """
    skipped = options.skip_lines
    if not any(map(str.strip, lines[skipped:])):
        raise DataError(f'{path}: has nothing below line {skipped}. Lower "skip_lines".')
    if names := options.header:
        require_columns(path, names, needed)
        delimiter = options.delimiter or (find_delimiter(path, lines[skipped:], len(names)) if names[1:] else "")
        return skipped, delimiter, names
    delimiters = options.delimiter or (DELIMITERS if ".tsv" in path.lower() else ",\t;|")
    candidates = [
        (number, delimiter, _trim_cells(cells_of(line, delimiter, options.quoting)))
        for number, line in enumerate(lines[skipped : skipped + _MAX_TITLE_LINES], skipped + 1)
        for delimiter in delimiters
    ]
    wanted = set(map(plain_name, needed))

    def count_wanted(cells: list[str]) -> int:
        return len(wanted & set(map(plain_name, cells)))

    def preference(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, cells = candidate
        return count_wanted(cells), -number, len(cells)

    best = max(candidates, key=preference)
    if not count_wanted(best[2]):
        best = max(candidates, key=lambda candidate: len(candidate[2]))
    start, delimiter, names = best
    if not names:
        raise DataError(f'{path}: has no header in its first lines. Set "skip_lines" to the number of those above it.')
    require_columns(f"{path}:{start}", names, needed, ' If the file has no header, list its columns in "header".')
    for number, line in enumerate(lines[skipped : start - 1], skipped + 1):
        # A title has fewer cells than a row.
        filled = [cell for cell in cells_of(line, delimiter) if cell]
        if len(filled) >= len(names) and not re.fullmatch(r"sep=.\s*", line):
            raise DataError(
                f'{path}:{number}: this may be a row, but line {start} reads like the header. Set "skip_lines" '
                f'(--skip-lines) to {start - 1} if that is the header, or list the columns in "header" (--header).'
            )
    return best


def _trim_cells(cells: list[str]) -> list[str]:
    """Return the stripped cells, without the empty ones at the end."""
    return list(itertools.dropwhile(lambda cell: not cell, (cell.strip() for cell in reversed(cells))))[::-1]


def require_columns(place: str, names: Sequence[str], needed: Iterable[str], hint: str = "") -> None:
    """Raise a `DataError`, which ends with `hint`, if `names` lack one of the `needed` columns."""
    for name in needed:
        if plain_name(name) not in map(plain_name, names):
            raise DataError(f'{place}: there is no column "{name}". {suggest(name, [n[:40] for n in names])}{hint}')


def _json_table(path: str, text: str, needed: Collection[str], optional: Collection[str] | None) -> Table:
    """Read a JSON Lines file, which has one object on each line."""
    rows, names = [], {}
    positions: dict[tuple[str, ...], dict[str, int]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line.strip())
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            error = f'found {reprlib.repr(line)}. Write one whole JSON object on each line, as in {{"text": "a"}}.'
            rows.append(Row(path, number, {}, error))
            continue
        keys = tuple(record)
        if keys not in positions:
            positions[keys] = find_columns(
                f"{path}:{number}", keys, [*needed, *(keys if optional is None else optional)]
            )
            names.update(dict.fromkeys(keys))
        cells = {name: record[keys[at]] for name, at in positions[keys].items()}
        rows.append(Row(path, number, {k: v.strip() if isinstance(v, str) else v for k, v in cells.items()}))
    if not positions:
        raise DataError(f"{path}:{rows[0].line}: {rows[0].error}")
    require_columns(path, list(names), needed)
    return Table({name for found in positions.values() for name in found}, rows, list(names))
