"""The columns of a manifest that name a part of each row's recording."""

import math
import re
import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.audio.recordings import ROUNDING_SECONDS, Part
from tfengine.data.corpora.manifest.tables import Row, plain_name
from tfengine.errors import DataError
from tfengine.options import check_range

_USUAL_NAMES = {
    "offset": ("offset",),
    "duration": ("duration",),
    "start": ("start", "start_time", "begin", "begin_time"),
    "end": ("end", "end_time", "stop"),
    "channel": ("channel",),
}
_CLOCK = re.compile(r"(\d{1,5}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
USUAL_PART_COLUMNS = tuple(name for names in _USUAL_NAMES.values() for name in names)


@dataclass(frozen=True, kw_only=True)
class PartOptions:
    """Names the columns that give a part's times and channel.

    True uses the column with the usual name, if the manifest has one. False uses none.
    """

    offset: str | bool = True
    duration: str | bool = True
    start: str | bool = True
    end: str | bool = True
    channel: str | int | bool = True
    """An integer selects that channel in all rows."""

    def __post_init__(self) -> None:
        check_range(self, "channel", least=0)

    def part_options(self) -> dict[str, Any]:
        return {option: getattr(self, option) for option in _USUAL_NAMES}

    def named_part_columns(self) -> list[str]:
        """Return the columns that the options name explicitly."""
        return [value for value in self.part_options().values() if isinstance(value, str)]

    def implicit_part_columns(self, columns: Collection[str]) -> dict[str, str]:
        """Return those of `columns` that are used only because they have a usual name, each with its option."""
        given = self.part_options()
        # "offset" and "start" mean the same, and either of "duration" and "end" gives the other.
        pairs = (("offset", "start"), ("duration", "end"))
        settled = {option for pair in pairs if any(isinstance(given[name], str) for name in pair) for option in pair}
        options = [option for option, value in given.items() if value is True and option not in settled]
        taken = set(map(plain_name, self.named_part_columns()))
        usual = ((name, option) for option in options for name in _USUAL_NAMES[option])
        return {name: option for name, option in usual if name in columns and plain_name(name) not in taken}

    def part_of(self, row: Row) -> Part:
        """Return the part of the recording that a row names. Raises a `DataError` if its cells disagree."""
        cells = self._cells(row.cells)
        times = {option: _parse_time_or_channel(option, *cell) for option, cell in cells.items()}
        channel = self.channel if type(self.channel) is int else times.get("channel")
        start, duration = times.get("offset", times.get("start", 0.0)), times.get("duration")
        if abs(times.get("start", start) - start) > ROUNDING_SECONDS:
            raise DataError(f'"{cells["offset"][0]}" and "{cells["start"][0]}" differ. {_how_to_ignore("start")}')
        if "end" in times:
            if duration is not None and abs(start + duration - times["end"]) > 2 * ROUNDING_SECONDS:
                raise DataError(
                    f'"{cells["duration"][0]}" and "{cells["end"][0]}" disagree. {_how_to_ignore("duration")}'
                )
            duration = times["end"] - start
        if duration is not None and duration <= 0:
            raise DataError(f"the part from {start:g} to {start + duration:g} s is empty. Correct its times.")
        return Part(start, duration, None if channel is None else int(channel))

    def suffix(self, row: Row) -> str:
        """Return the suffix that makes a part's tag unique, such as "@1.5-2.25#0". A duration alone gives none."""
        try:
            given, (start, duration, channel) = self._cells(row.cells).keys(), self.part_of(row)
        except DataError:  # reported when the row is measured
            return ""
        end = "" if duration is None else f"{round(start + duration, 6):.12g}"
        times = f"@{start:.12g}-{end}" if given - {"duration", "channel"} else ""
        return f"{times}#{channel}" if "channel" in given else times

    def remedy(self, row: Row) -> str:
        """Return the advice for a row whose part lies outside its recording."""
        return _how_to_ignore(*self.implicit_part_columns(row.cells).values())

    def _cells(self, cells: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
        """Return the column and the cell for each option. An empty cell counts as not given."""
        found: dict[str, tuple[str, Any]] = {}
        named = [(value, option) for option, value in self.part_options().items() if isinstance(value, str)]
        for name, option in [*named, *self.implicit_part_columns(cells).items()]:
            if cells.get(name) not in (None, "") and found.setdefault(option, (name, cells[name]))[0] != name:
                raise DataError(f'both "{found[option][0]}" and "{name}" may be the {option}. Name one in "{option}".')
        return found


def _parse_time_or_channel(option: str, column: str, cell: Any) -> float:
    """Parse a cell as a channel number, as seconds, or as hours:minutes:seconds."""
    number = math.nan
    with suppress(ValueError, TypeError, OverflowError):
        # Times have no thousands separator, so a comma is a decimal comma.
        number = float(cell.replace(",", ".") if isinstance(cell, str) else cell)
    if option != "channel" and isinstance(cell, str) and (clock := _CLOCK.fullmatch(cell)):
        number = round(int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", ".")), 9)
    if isinstance(cell, bool) or not 0 <= number < 2**31 or (option == "channel" and not number.is_integer()):
        wanted = "a channel's number, from 0 on" if option == "channel" else "seconds, such as 1.5, or 00:00:01.5"
        raise DataError(f'"{column}" is {reprlib.repr(cell)}. Write {wanted}. {_how_to_ignore(option)}')
    return number


def _how_to_ignore(*options: str) -> str:
    entries = ", ".join(f'"{option}": False' for option in options)
    return f'If that names no part of the recording, set {entries} beside "audio".' if options else ""
