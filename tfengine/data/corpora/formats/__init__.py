"""Readers that present a published corpus as the rows of a manifest. A new format is a file, listed in `FORMATS`."""

import dataclasses
import os
from collections.abc import Collection

from tfengine.data.corpora.formats import (
    common_voice,
    conll,
    conllu,
    kaldi,
    lhotse,
    librispeech,
    nemo,
    parallel,
    parquet,
)
from tfengine.data.corpora.formats.base import Format, Probe, Records
from tfengine.data.corpora.manifest.tables import (
    LAYOUT_OPTIONS,
    Table,
    TableOptions,
    find_columns,
    read_table,
    require_columns,
)
from tfengine.errors import DataError, suggest

# In the order of detection. Those that look only at a path come before those that read it as text.
FORMATS = {
    module.FORMAT.name: module.FORMAT
    for module in (kaldi, parquet, librispeech, conllu, conll, lhotse, nemo, common_voice, parallel)
}
TABLE = "table"
"""The name for CSV, TSV and JSON Lines."""


def find_format(path: str, options: TableOptions) -> Format | None:
    """Return the format that `options` name or that `path` certainly has, or None for a table."""
    given = options.layout().keys() - {"format"}
    if options.format in (None, TABLE):
        found = None if options.format else _detect(path, given)
    elif options.format in FORMATS:
        found = FORMATS[options.format]
    else:
        raise DataError(f'{path}: there is no format "{options.format}". {suggest(options.format, [*FORMATS, TABLE])}')
    if unused := given - set(found.options if found else LAYOUT_OPTIONS):
        name = found.name if found else TABLE
        raise DataError(
            f'{path}: has the format "{name}", to which the option "{min(unused)}" does not apply. Remove it.'
        )
    return found


def _detect(path: str, given: set[str]) -> Format | None:
    """Return the format of `path`, given the names of the options that are set."""
    if not given.isdisjoint(parallel.FORMAT.options):
        return parallel.FORMAT
    probe = Probe(path)
    for candidate in FORMATS.values():
        if candidate.matches and candidate.matches(probe):
            return candidate
    if os.path.isdir(path):
        raise DataError(
            f"{path}: is a folder with no wav.scp or feats.scp (Kaldi), no .trans.txt files (LibriSpeech) and no "
            ".parquet files. Name such a folder, or a file, such as train.tsv of Common Voice."
        )
    return None


def with_likely_format(path: str, options: TableOptions) -> TableOptions:
    """Return `options` with the format that `path` resembles, if there is one and nothing settles the format."""
    if options.format or find_format(path, options):
        return options
    probe = Probe(path)
    for candidate in FORMATS.values():
        if options.layout().keys() <= set(candidate.options) and candidate.resembles and candidate.resembles(probe):
            return dataclasses.replace(options, format=candidate.name)
    return options


def read_corpus(path: str, needed: Collection[str], optional: Collection[str], options: TableOptions) -> Table:
    """Read the `needed` columns of a corpus in any format, and those of `optional` that it has."""
    found = find_format(path, options)
    if found is None:
        return read_table(path, needed, optional, options)
    return select_columns(path, found.read(path, options), needed, optional)


def select_columns(path: str, records: Records, needed: Collection[str], optional: Collection[str]) -> Table:
    """Return the records as a table with the wanted columns, under the caller's spelling of their names."""
    if not records.rows:
        raise DataError(f"{path}: has no sequences. Check the path, or write the file again.")
    require_columns(path, records.names, needed, records.hint)
    positions = find_columns(path, records.names, [*needed, *optional])
    own_names = {name: records.names[at] for name, at in positions.items()}
    rows = [
        row._replace(cells={name: row.cells[own] for name, own in own_names.items() if own in row.cells})
        for row in records.rows
    ]
    return Table(positions, rows, records.names, files=records.files)
