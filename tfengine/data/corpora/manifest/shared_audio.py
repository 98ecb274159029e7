"""Detect times or channels in columns that nothing reads, which make rows use the same audio for different texts."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from tfengine.data.corpora.manifest.columns import ColumnOptions
from tfengine.data.corpora.manifest.tables import Row
from tfengine.errors import DataError

_NUMBER_OR_TIME = re.compile(r"\.?\d[\d.,:]*(e[+-]?\d+)? ?(m?s|sec)?", re.IGNORECASE)
PART_REMEDY = (
    'If columns hold times or a channel, name them as "start", "end", "duration" or "channel" beside "audio" '
    "(--start COLUMN and so on)."
)


def refuse_shared_audio(
    rows: Sequence[Row], audio: ColumnOptions, others: Sequence[str], read_unused: Callable[[], Sequence[Row]]
) -> None:
    """Raise a `DataError` if two rows share audio, differ in their other keys, and have unused numeric cells.

    `others` are the columns of the other keys. `read_unused` reads the rows again, with the unused cells.
    """
    pairs = [pair for pair in _overlapping_rows(rows, audio) if not _have_same_cells(*pair, others)]
    unused = {row.line: row.cells for row in read_unused()} if pairs else {}
    for one, other in pairs:
        cells = [cell for row in (one, other) for cell in unused.get(row.line, {}).items()]
        numeric = dict.fromkeys(name for name, cell in cells if _NUMBER_OR_TIME.fullmatch(str(cell)))
        if numeric:
            names = ", ".join(f'"{name}"' for name in numeric)
            raise DataError(
                f"{one.path}:{one.line}: this row and line {other.line} name the same audio of "
                f"{one.cells[audio.column]}, and have numbers that nothing reads: {names}. {PART_REMEDY} "
                'If rows are meant to share their audio, set "shared_audio" to True (--shared-audio).'
            )


def _have_same_cells(one: Row, other: Row, columns: Sequence[str]) -> bool:
    cells = [[row.cells.get(name) for name in columns] for row in (one, other)]
    return cells[0] == cells[1] and any(cell not in (None, "") for cell in cells[0])


def _overlapping_rows(rows: Sequence[Row], audio: ColumnOptions) -> Iterator[tuple[Row, Row]]:
    """Yield neighbouring rows of one file and channel that overlap in more than half of the shorter part."""
    by_file: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if not row.error and row.cells.get(audio.column):
            by_file[str(row.cells[audio.column]).replace("\\", "/")].append(row)
    for rows_of_file in by_file.values():
        if len(rows_of_file) < 2:
            continue
        by_channel: dict[int | None, list[tuple[float, float, Row]]] = defaultdict(list)
        for row in rows_of_file:
            with suppress(DataError):  # reported when the row is measured
                start, duration, channel = audio.part_of(row)
                by_channel[channel].append((start, start + (duration or math.inf), row))
        for spans in by_channel.values():
            spans.sort(key=lambda span: span[:2])
            for (start, end, one), (later, later_end, other) in itertools.pairwise(spans):
                common = min(end, later_end) - later
                if common == math.inf or 2 * common > min(end - start, later_end - later):
                    yield one, other
