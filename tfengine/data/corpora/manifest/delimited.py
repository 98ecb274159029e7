"""Cut the lines of a CSV or TSV file into cells. Where a file can be read in two ways, an option has to say which."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfengine.errors import DataError

DELIMITERS = "\t,;|"
_LOOKED_AT = 1000
Record = tuple[int, list[str]]
"""The line on which a row begins, and its cells."""


def cells_of(line: str, delimiter: str, quoting: bool | None = None) -> list[str]:
    """A first look at one line, which forgives an open quote."""
    mode: Any = csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True, quoting=mode))
    return [cell.strip() for cell in cells]


def find_delimiter(path: str, lines: Sequence[str], width: int) -> str:
    """The one that cuts the most lines into `width` cells. It is an error if another may be meant as well."""
    sample = list(itertools.islice(filter(str.strip, lines), _LOOKED_AT))
    if all("\t" in line for line in sample):  # text rarely holds a tab
        return "\t"

    def fits(line: str, mark: str) -> bool:
        readings = (cells_of(line, mark, quoting) for quoting in (True, False))
        return any(len(cells) >= width and not any(cells[width:]) for cells in readings)

    counts = {mark: sum(fits(line, mark) for line in sample) for mark in DELIMITERS}
    everywhere = [mark for mark in DELIMITERS if all(cells_of(line, mark)[1:] for line in sample)]
    likely = [mark for mark in DELIMITERS if mark in everywhere or counts[mark] == max(counts.values()) > 0]
    if len(likely) > 1:
        marks = " and ".join(map(repr, likely))
        raise DataError(f'{path}: each of {marks} could part its cells. Set "delimiter" (--delimiter).')
    return likely[0] if likely else "\t"


def records(
    path: str, lines: Sequence[str], start: int, delimiter: str, width: int, quoting: bool | None
) -> Iterator[Record]:
    """The rows from `lines[start]` on, which should have `width` cells."""
    if quoting is None:
        quoting = delimiter in ",;" or _is_quoted(path, lines, start, delimiter, width)
    for line, cells in (_quoted if quoting else _verbatim)(path, lines, start, delimiter):
        yield line, [cell.strip() for cell in cells]


def _is_quoted(path: str, lines: Sequence[str], start: int, delimiter: str, width: int) -> bool:
    """Between tabs or bars, spreadsheets put quotes around a cell, but most programs write them only as text."""
    opening = re.compile(rf'(?:^|{re.escape(delimiter)}) *"')
    first = next((at for at in range(start, len(lines)) if '"' in lines[at] and opening.search(lines[at])), None)
    if first is None:
        return False
    try:
        quoted = list(_quoted(path, lines, start, delimiter))
    except DataError:
        return False
    if any(delimiter in cell and "\n" in cell for _, cells in quoted for cell in cells):
        return False  # a pair of quotes would swallow a row
    verbatim = dict(_verbatim(path, lines, start, delimiter))
    misfits = [
        sum(len(cells) != width for _, cells in rows if "".join(cells).strip()) for rows in (quoted, verbatim.items())
    ]
    if misfits[0] != misfits[1]:
        return misfits[0] < misfits[1]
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


def _verbatim(path: str, lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    return ((at, line.split(delimiter)) for at, line in enumerate(lines[start:], start + 1))


def _quoted(path: str, lines: Sequence[str], start: int, delimiter: str) -> Iterator[Record]:
    # Spaces after a closing quote are no fault.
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
