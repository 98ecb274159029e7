"""Split the lines of a CSV or TSV file into cells. If a file can be read in two ways, an option has to say which."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfengine.errors import DataError

DELIMITERS = "\t,;|"
_SAMPLE_LINES = 1000
Record = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""


def cells_of(line: str, delimiter: str, quoting: bool | None = None) -> list[str]:
    """Split one line into cells, tolerating an open quote. This serves to detect the layout, not to read rows."""
    mode: Any = csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True, quoting=mode))
    return [cell.strip() for cell in cells]


def find_delimiter(path: str, lines: Sequence[str], width: int) -> str:
    """Return the delimiter that splits the most lines into `width` cells. Raises a `DataError` if that is ambiguous."""
    sample = list(itertools.islice(filter(str.strip, lines), _SAMPLE_LINES))
    if all("\t" in line for line in sample):  # text rarely holds a tab
        return "\t"

    def fits(line: str, candidate: str) -> bool:
        readings = (cells_of(line, candidate, quoting) for quoting in (True, False))
        return any(len(cells) >= width and not any(cells[width:]) for cells in readings)

    counts = {candidate: sum(fits(line, candidate) for line in sample) for candidate in DELIMITERS}
    everywhere = [candidate for candidate in DELIMITERS if all(cells_of(line, candidate)[1:] for line in sample)]
    likely = [
        candidate
        for candidate in DELIMITERS
        if candidate in everywhere or counts[candidate] == max(counts.values()) > 0
    ]
    if len(likely) > 1:
        listed = " and ".join(map(repr, likely))
        raise DataError(f'{path}: each of {listed} could separate its cells. Set "delimiter" (--delimiter).')
    return likely[0] if likely else "\t"


def records(
    path: str, lines: Sequence[str], start: int, delimiter: str, width: int, quoting: bool | None
) -> Iterator[Record]:
    """Yield the rows from `lines[start]` on, which should have `width` cells. If `quoting` is None, it is detected."""
    if quoting is None:
        quoting = delimiter in ",;" or _is_quoted(path, lines, start, delimiter, width)
    read = _read_quoted if quoting else _read_verbatim
    for line, cells in read(path, lines, start, delimiter):
        yield line, [cell.strip() for cell in cells]


def _is_quoted(path: str, lines: Sequence[str], start: int, delimiter: str, width: int) -> bool:
    """Return whether quotes enclose cells, in a file with tabs or bars. Raises a `DataError` if that is ambiguous.

    Spreadsheets put quotes around cells in such files, but most other programs write quotes only as part of the text.
    """
    opening = re.compile(rf'(?:^|{re.escape(delimiter)}) *"')
    first = next((at for at in range(start, len(lines)) if '"' in lines[at] and opening.search(lines[at])), None)
    if first is None:
        return False
    try:
        quoted = list(_read_quoted(path, lines, start, delimiter))
    except DataError:
        return False
    if any(delimiter in cell and "\n" in cell for _, cells in quoted for cell in cells):
        return False  # a pair of quotes would swallow a row
    verbatim = dict(_read_verbatim(path, lines, start, delimiter))
    wrong_widths = [
        sum(len(cells) != width for _, cells in rows if "".join(cells).strip()) for rows in (quoted, verbatim.items())
    ]
    if wrong_widths[0] != wrong_widths[1]:
        return wrong_widths[0] < wrong_widths[1]
    # A spreadsheet doubles each quote of the text, and encloses its cell.
    pairs = [pair for line, cells in quoted for pair in zip(cells, verbatim[line], strict=False)]
    if width > 1 and all(cell.strip() != written.strip() for cell, written in pairs if cell.strip()):
        return True  # some enclose every cell
    is_enclosed = {cell.strip() != written.strip() for cell, written in pairs if '"' in cell}
    if len(is_enclosed) == 1:
        return is_enclosed.pop()
    raise DataError(
        f'{path}:{first + 1}: these quotes may enclose a cell or belong to its text. Set "quoting" to True '
        "(--quoting) if a spreadsheet wrote the file, and else to False (--no-quoting)."
    )


def _read_verbatim(path: str, lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    """Yield each line as one row, with quotes as ordinary text."""
    return ((at, line.split(delimiter)) for at, line in enumerate(lines[start:], start + 1))


def _read_quoted(path: str, lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    """Yield the rows as a spreadsheet writes them: quotes enclose a cell, which may then span lines."""
    # Spaces after a closing quote are tolerated.
    after_quote = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')
    tidy = (after_quote.sub("", line) if '" ' in line else line for line in lines[start:])
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    first = start + 1
    try:
        for cells in reader:
            yield first, cells
            first = start + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f'{path}:{first}: a quote is not closed where its cell ends ({error}). Write a quote in a cell as "", '
            'or set "quoting" to False (--no-quoting) if all quotes are text.'
        ) from None
