"""Read the rows of a CSV, TSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tfengine.data.file_content import check_line_lengths, read_text
from tfengine.errors import DataError, suggest
from tfengine.limits import LINE_LENGTH

_MOST_TITLE_LINES = 50
_Records = Iterator[tuple[int, list[str]]]


class Row(NamedTuple):
    """`cells` has the wanted columns, under the names that the caller used. `fault` says why the row is bad."""

    path: str
    line: int
    cells: dict[str, Any]
    fault: str = ""


class Table(NamedTuple):
    columns: Collection[str]
    """The wanted columns that the file has."""
    rows: list[Row]
    decimal_comma: bool = False


def read_table(path: str, needed: Collection[str], optional: Collection[str], header: Sequence[str] | None) -> Table:
    """`header` names the columns of a file that does not name them itself."""
    text = read_text(path)
    check_line_lengths(path, text)
    csv.field_size_limit(max(csv.field_size_limit(), min(LINE_LENGTH.value, 2**31 - 1)))
    if not text.strip():
        raise DataError(f"{path}: is empty. Write a header and one row for each sequence.")
    if path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")) or re.match(r'\s*\{\s*"', text):
        if header:
            raise DataError(f'{path}: JSON Lines name their own columns. Remove the option "header".')
        return _json_table(path, text, needed, optional)
    lines = io.StringIO(text).readlines()
    if header and len(header) == 1:  # plain text, whose commas and quotes part nothing
        _require(path, header, needed)
        named = _positions(path, header, [*needed, *optional])
        texts = enumerate(map(str.strip, lines), 1)
        return Table(named, [Row(path, at, dict.fromkeys(named, line)) for at, line in texts if line])
    start, delimiter, names = _find_header(path, lines, needed, header)
    positions = _positions(f"{path}:{start}", names, [*needed, *optional])
    rows, plain_names = [], list(map(plain_name, names))
    for line, cells in _records(path, lines, start, delimiter):
        if not any(cells) or (plain_name(cells[0]) == plain_names[0] and list(map(plain_name, cells)) == plain_names):
            continue  # files that were joined repeat the header
        fault = ""
        if len(cells) < len(names) or any(cells[len(names) :]):
            remedy = "Fill in the rest" if len(cells) < len(names) else f"Put a cell that holds {delimiter!r} in quotes"
            fault = f"the row has {len(cells)} cells, but the header has {len(names)}. {remedy}."
        rows.append(Row(path, line, {name: cells[at] for name, at in positions.items() if at < len(cells)}, fault))
    return Table(positions, rows, decimal_comma=delimiter == ";")


def plain_name(name: str) -> str:
    """A column's name without case, spaces and punctuation between words."""
    return re.sub(r"[\s_\-\u200b]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def _positions(place: str, names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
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
    path: str, lines: list[str], needed: Collection[str], header: Sequence[str] | None
) -> tuple[int, str, Sequence[str]]:
    """The number of lines before the rows, the delimiter, and the names. The header is known by the needed names."""
    delimiters = "\t,;|" if ".tsv" in path.lower() else ",\t;|"
    candidates = [
        (number, delimiter, _trimmed(next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))))
        for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1)
        for delimiter in delimiters
    ]
    if header:
        return 0, next((delimiter for _, delimiter, cells in candidates if len(cells) == len(header)), "\t"), header
    wanted = set(map(plain_name, needed))
    best = max(candidates, key=lambda c: (len(wanted & set(map(plain_name, c[2]))), -c[0] if wanted else 0, len(c[2])))
    if not wanted & set(map(plain_name, best[2])):
        best = max(candidates, key=lambda candidate: len(candidate[2]))
    _require(f"{path}:{best[0]}", best[2], needed, ' If the file has no header, list its columns in "header".')
    return best


def _trimmed(cells: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda cell: not cell, (cell.strip() for cell in reversed(cells))))[::-1]


def _require(place: str, names: Sequence[str], needed: Iterable[str], hint: str = "") -> None:
    for name in needed:
        if plain_name(name) not in map(plain_name, names):
            raise DataError(f'{place}: there is no column "{name}". {suggest(name, [n[:40] for n in names])}{hint}')


def _records(path: str, lines: list[str], start: int, delimiter: str) -> Iterable[tuple[int, list[str]]]:
    """In TSV, spreadsheets put quotes around a cell, but most programs write them only as part of the text."""
    if delimiter != "\t":
        return _quoted_records(path, lines, start, delimiter)
    try:
        records = list(_quoted_records(path, lines, start, delimiter))
        if not any("\t" in cell and "\n" in cell for _, cells in records for cell in cells):
            return records
    except DataError:
        pass
    return ((at, [cell.strip() for cell in line.split("\t")]) for at, line in enumerate(lines[start:], start + 1))


def _quoted_records(path: str, lines: list[str], start: int, delimiter: str) -> _Records:
    """Each record's first line and its cells."""
    # Spaces after a closing quote are no fault.
    after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')
    tidy = (after_quote.sub("", line) if '" ' in line else line for line in lines[start:])
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    first = start + 1
    try:
        for cells in reader:
            yield first, [cell.strip() for cell in cells]
            first = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f'{path}:{first}: a quote is not closed where its cell ends ({error}). Write a quote in a cell as "".'
        ) from None


def _json_table(path: str, text: str, needed: Collection[str], optional: Collection[str]) -> Table:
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
            fault = f'found {reprlib.repr(line)}. Write one whole JSON object on each line, as in {{"text": "a"}}.'
            rows.append(Row(path, number, {}, fault))
            continue
        if (keys := tuple(record)) not in positions:
            positions[keys] = _positions(f"{path}:{number}", keys, [*needed, *optional])
            names.update(dict.fromkeys(keys))
        cells = {name: record[keys[at]] for name, at in positions[keys].items()}
        rows.append(Row(path, number, {k: v.strip() if isinstance(v, str) else v for k, v in cells.items()}))
    if not positions:
        raise DataError(f"{path}:{rows[0].line}: {rows[0].fault}")
    _require(path, list(names), needed)
    return Table({name for found in positions.values() for name in found}, rows)
