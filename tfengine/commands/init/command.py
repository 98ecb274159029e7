"""Read a manifest for `tfengine init`, and write a config that fits it."""

import sys
from collections.abc import Mapping
from pathlib import Path

from tfengine.checkpoints.names import list_checkpoints
from tfengine.commands.init.columns import Kind, choose_columns
from tfengine.commands.init.config_text import config_text
from tfengine.commands.init.data_summary import DataSummary, summarize_data
from tfengine.commands.output_file import check_output, write_text
from tfengine.data.corpora.manifest.survey import survey
from tfengine.data.corpora.manifest.tables import TableOptions
from tfengine.errors import DataError

_MANY_ROWS = 10_000


def write_config(
    kind: Kind,
    data: str,
    dev: str | None,
    layout: TableOptions,
    *,
    input_column: str | None,
    target_column: str | None,
    segment_columns: Mapping[str, str],
    shared_audio: bool,
    output: str,
    overwrite: bool,
) -> DataSummary:
    """Write a config for a model of `kind` to `output`, and return what was measured on the data.

    `segment_columns` maps "start", "end", "duration" and "channel" to the columns that the user has named for them.
    """
    check_output(output, overwrite=overwrite, inputs=[data, dev])
    named_columns = [name for name in (input_column, target_column, *segment_columns.values()) if name]
    table = survey(data, layout, named_columns, "--input")
    data_has_no_header = table.options.header and not layout.header
    if dev and data_has_no_header and not survey(dev, layout, (), "--input").options.header:
        raise DataError(  # the config has one layout for both files
            f"{dev}: seems to have a header, but {data} has none. Give both one, or pass --header A,B if neither has."
        )
    if len(table.rows) >= _MANY_ROWS:
        print(f"checking {len(table.rows):,} rows of {table.path}", file=sys.stderr, flush=True)
    columns = choose_columns(kind, table, input_column, target_column, segment_columns)
    summary = summarize_data(kind, table, columns, dev, shared_audio=shared_audio)
    text = config_text(summary, _unused_model_prefix(output))
    check_output(output, overwrite=overwrite, inputs=[data, dev])  # again, since reading may have taken minutes
    write_text(output, text)
    return summary


def _unused_model_prefix(config_path: str) -> str:
    """Return a value for the key `model` that has no checkpoints yet, so that training resumes no other model."""
    name = Path(config_path).stem
    first_choice = "out/model" if name == "config" else f"out/{name}"
    prefix, number = first_choice, 1
    while list_checkpoints(prefix):
        number += 1
        prefix = f"{first_choice}{number}"
    return prefix
