"""Read the table that the flags of `tfengine init` name."""

import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from tfengine.commands.init.columns import Kind
from tfengine.data.corpora.formats import TABLE, find_format, parallel, probe_of, with_likely_format
from tfengine.data.corpora.manifest.survey import Survey, survey
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.errors import DataError, UserError

_MANY_ROWS = 10_000


@dataclass(frozen=True)
class DataFlags:
    """What the user has said about the data."""

    data: str
    dev: str | None
    layout: TableOptions
    input_column: str | None
    target: str | None
    """A column, or for parallel text a file, as `dev_target` is for `dev`."""
    dev_target: str | None
    segment_columns: Mapping[str, str]
    """The columns that the user has named for "start", "end", "duration" and "channel"."""
    shared_audio: bool

    @property
    def files(self) -> list[str | None]:
        """The files that are read."""
        has_target_file = self.target and os.path.isfile(self.target)
        return [self.data, self.dev, self.dev_target, self.target if has_target_file else None]


def read_table(kind: Kind, flags: DataFlags) -> tuple[Survey, str | None]:
    """Return the training data, and the name of its target column if the user has given one."""
    data, dev, layout, target = flags.data, flags.dev, flags.layout, flags.target
    target_column = target
    if target and _is_target_file(data, target, layout):
        if kind == "lm":
            raise UserError("a language model reads one file. Remove --target.")
        languages = parallel.languages_of(data, target)
        layout = dataclasses.replace(layout, format=parallel.FORMAT.name, target_path=target, languages=languages)
        target_column = None
    elif kind in ("tagger", "lm"):  # for the other kinds, a word and a label on each line are a table
        layout = with_likely_format(data, layout)
    if flags.dev_target and not (dev and layout.target_path):
        raise UserError("--dev-target is for parallel text. Give it with --target FILE and --dev FILE, or remove it.")
    named_columns = [name for name in (flags.input_column, target_column, *flags.segment_columns.values()) if name]
    table = survey(data, layout, named_columns, "--input")
    if kind == "lm" and table.format == TABLE and not layout.format:
        _refuse_token_lines(table)
    data_has_no_header = table.options.header and not layout.header
    if dev and data_has_no_header and not survey(dev, layout, (), "--input").options.header:
        raise DataError(  # the config has one layout for both files
            f"{dev}: seems to have a header, but {data} has none. Give both one, or pass --header A,B if neither has."
        )
    if len(table.rows) >= _MANY_ROWS:
        print(f"checking {len(table.rows):,} rows of {table.path}", file=sys.stderr, flush=True)
    return table, target_column


def _is_target_file(data: str, target: str, layout: TableOptions) -> bool:
    """Return whether --target names the other half of parallel text, rather than a column of `data`."""
    if layout.format:
        return layout.format == parallel.FORMAT.name
    probe = probe_of(data, layout)
    if layout.layout() or probe.has_table_ending or find_format(data, layout):
        return False
    is_in_header = target in re.split(r'[\t,;|"]', probe.first_line)
    return not is_in_header and (os.path.isfile(target) or bool(re.search(r"[./]", target)))


def _refuse_token_lines(table: Survey) -> None:
    """Raise a `DataError` if single words stand in blocks between empty lines, as the tokens of sentences do."""
    if len(table.columns) > 1:
        return
    (column,) = table.columns.values()
    gaps = sum(later.line > row.line + 1 for row, later in itertools.pairwise(table.rows))
    are_single_words = not any(" " in text for text in column.texts)
    if are_single_words and max(2, len(table.rows) / 200) <= gaps < len(table.rows) / 2:
        raise DataError(
            f"{table.path}: has a word on each line, in blocks between empty lines. Pass --data-format conll if each "
            "block is a sentence, or --data-format table if each line is a sequence."
        )
