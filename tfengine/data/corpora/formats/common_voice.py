"""A table of Common Voice, such as train.tsv, whose recordings are in the folder "clips" beside it."""

import dataclasses
import os
import re

from tfengine.data.corpora.formats.base import Format, Probe, Records, find_file
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.tables import (
    LAYOUT_OPTIONS,
    Row,
    TableOptions,
    find_columns,
    plain_name,
    read_table,
)

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def _matches(probe: Probe) -> bool:
    names = {plain_name(name.strip(' "')) for name in re.split(r"[\t,;]", probe.first_line)}
    return {"clientid", "path", "sentence"} <= names


def _read(path: str, options: TableOptions) -> Records:
    # A release has quotation marks as they were typed, also at the start of a sentence and without a closing one. A
    # header with quotes or without tabs shows that another program has saved the table.
    header = Probe(path).first_line
    is_as_released = options.quoting is None and "\t" in header and '"' not in header
    layout = dataclasses.replace(options, quoting=False) if is_as_released else options
    table = read_table(path, ["path"], None, layout)
    own = {name: table.names[at] for name, at in find_columns(path, table.names, ["path", "sentence"]).items()}
    rows = [_without_quoting(row) for row in table.rows] if is_as_released else table.rows
    folders = [os.path.join(os.path.dirname(path), "clips"), os.path.dirname(path)]
    for row in rows:
        if written := row.cells.get(own["path"]):
            # The earliest releases leave out the ending.
            name = written if os.path.splitext(written)[1] else f"{written}.mp3"
            row.cells[own["path"]] = AudioCell(written, find_file(name, folders))
    return Records(table.names, rows, [path], input=own["path"], target=own.get("sentence", "sentence"))


def _without_quoting(row: Row) -> Row:
    """Unquote each cell that is quoted as in CSV. Releases mix such sentences with others, so no file has one rule."""
    cells, is_open = dict(row.cells), False
    for name, cell in row.cells.items():
        if '"' not in cell:
            continue
        if quoted := _QUOTED.fullmatch(cell):
            cells[name] = quoted[1].replace('""', '"')
        elif is_open and _QUOTED.fullmatch(f'"{cell}'):
            return row._replace(error='a cell in quotes holds a tab. Remove it, or set "quoting" (--quoting) to True.')
        is_open = is_open or bool(_QUOTED.fullmatch(f'{cell}"'))
    return row._replace(cells=cells)


FORMAT = Format("common_voice", _read, _matches, options=LAYOUT_OPTIONS)
