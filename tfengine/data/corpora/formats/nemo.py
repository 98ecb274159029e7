"""A NeMo manifest: JSON Lines with "audio_filepath", which may be relative to the working directory."""

import os

from tfengine.data.corpora.formats.base import Format, Probe, Records, find_file, has_json_key
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.tables import TableOptions, read_table

_AUDIO = "audio_filepath"


def _matches(probe: Probe) -> bool:
    return probe.first_line.startswith("{") and has_json_key(probe.first_line, _AUDIO)


def _read(path: str, options: TableOptions) -> Records:
    table = read_table(path, [_AUDIO], None, TableOptions())
    for row in table.rows:
        written = row.cells.get(_AUDIO)
        if written and isinstance(written, str):
            row.cells[_AUDIO] = AudioCell(written, find_file(written, [os.path.dirname(path), ""]))
    return Records(table.names, table.rows, [path], input=_AUDIO)


FORMAT = Format("nemo", _read, _matches)
