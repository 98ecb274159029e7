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
from tfengine.data.io.shards import TABLE_ENDINGS, expand_pattern, files_in, refuse_mixed_kinds, with_gzip
from tfengine.errors import DataError, suggest

# In the order of detection. Those that look only at a path come before those that read it as text.
FORMATS = {
    module.FORMAT.name: module.FORMAT
    for module in (kaldi, parquet, librispeech, conllu, conll, lhotse, nemo, common_voice, parallel)
}
TABLE = "table"
"""The name for CSV, TSV and JSON Lines."""

_SHARD_ENDINGS = with_gzip([*TABLE_ENDINGS, ".conllu", ".conll"])


def corpus_paths(path: str, options: TableOptions) -> list[str]:
    """Return the corpora that a path, a pattern or a folder of files stands for. Each of them is read by itself."""
    paths = _shards(path, options)
    if len(paths) > 1 and options.target_path:
        raise DataError(f'{path}: names several files, but "target_path" belongs to one. Give "languages" instead.')
    # What Parquet's columns mean is decided over all shards.
    return [path] if all(shard.endswith(parquet.ENDING) and os.path.isfile(shard) for shard in paths) else paths


def _shards(path: str, options: TableOptions) -> list[str]:
    if not os.path.isdir(path):
        return expand_pattern(path, takes_folder=lambda folder: "**" not in path and is_corpus(folder))
    if options.format in (kaldi.FORMAT.name, librispeech.FORMAT.name, parquet.FORMAT.name) or is_corpus(path):
        return [path]
    files = files_in(path, _SHARD_ENDINGS)
    if not files:
        raise DataError(
            f"{path}: is a folder with no wav.scp or feats.scp (Kaldi), no .trans.txt files (LibriSpeech), and no "
            "tables, .conllu or .parquet files. Name such a folder, a file, or a pattern such as 'train-*.txt'."
        )
    refuse_mixed_kinds(path, files)
    return files


def is_corpus(folder: str) -> bool:
    """Return whether a folder as a whole has one of the formats, as Kaldi's do."""
    return any(candidate.matches and candidate.matches(Probe(folder)) for candidate in FORMATS.values())


def probe_of(path: str, options: TableOptions) -> Probe:
    """Return a probe of `path` or, for a pattern or a folder of files, of the first."""
    return Probe(_shards(path, options)[0])


def find_format(path: str, options: TableOptions) -> Format | None:
    """Return the format that `options` name or that `path` certainly has, or None for a table."""
    given = options.layout().keys() - {"format"}
    if options.format in (None, TABLE):
        found = None if options.format else _detect(probe_of(path, options), given)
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


def _detect(probe: Probe, given: set[str]) -> Format | None:
    """Return the format of a corpus, given the names of the options that are set."""
    if not given.isdisjoint(parallel.FORMAT.options):
        return parallel.FORMAT
    return next((candidate for candidate in FORMATS.values() if candidate.matches and candidate.matches(probe)), None)


def with_likely_format(path: str, options: TableOptions) -> TableOptions:
    """Return `options` with the format that `path` resembles, if there is one and nothing settles the format."""
    if options.format or find_format(path, options):
        return options
    probe = probe_of(path, options)
    for candidate in FORMATS.values():
        if options.layout().keys() <= set(candidate.options) and candidate.resembles and candidate.resembles(probe):
            return dataclasses.replace(options, format=candidate.name)
    return options


def read_corpus(path: str, needed: Collection[str], optional: Collection[str], options: TableOptions) -> Table:
    """Read the `needed` columns of one of `corpus_paths`, and those of `optional` that it has."""
    found = find_format(path, options)
    if found is None:
        return read_table(path, needed, optional, options)._replace(files=[path])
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
