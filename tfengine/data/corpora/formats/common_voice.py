"""A table of Common Voice, such as train.tsv, whose recordings are in the folder "clips" beside it."""

import dataclasses
import os

from tfengine.data.corpora.formats.base import Format, Probe, Records, find_file
from tfengine.data.corpora.manifest.cells import AudioCell
from tfengine.data.corpora.manifest.tables import LAYOUT_OPTIONS, TableOptions, read_table


def _matches(probe: Probe) -> bool:
    return {"client_id", "path", "sentence"} <= {name.strip() for name in probe.first_line.split("\t")}


def _read(path: str, options: TableOptions) -> Records:
    # Its sentences have quotation marks as they were typed, also at the start and without a closing one.
    layout = dataclasses.replace(options, delimiter=options.delimiter or "\t", quoting=bool(options.quoting))
    table = read_table(path, ["path"], None, layout)
    folders = [os.path.join(os.path.dirname(path), "clips"), os.path.dirname(path)]
    for row in table.rows:
        if written := row.cells.get("path"):
            # The earliest releases leave out the ending.
            name = written if os.path.splitext(written)[1] else f"{written}.mp3"
            row.cells["path"] = AudioCell(written, find_file(name, folders))
    return Records(table.names, table.rows, [path], input="path", target="sentence")


FORMAT = Format("common_voice", _read, _matches, options=LAYOUT_OPTIONS)
