"""Read a manifest for `tfengine init`, and write a config that fits it."""

from collections.abc import Mapping
from pathlib import Path

from tfengine.checkpoints.names import list_checkpoints
from tfengine.commands.init.columns import Kind, choose_columns
from tfengine.commands.init.config_text import config_text
from tfengine.commands.init.data_flags import DataFlags, read_table
from tfengine.commands.init.data_summary import DataSummary, summarize_data
from tfengine.commands.init.text_options import TextFlags
from tfengine.commands.output_file import check_output, write_text
from tfengine.data.corpora.manifest.tables import TableOptions


def write_config(
    kind: Kind,
    data: str,
    dev: str | None,
    layout: TableOptions,
    *,
    input_column: str | None,
    target: str | None,
    dev_target: str | None,
    segment_columns: Mapping[str, str],
    shared_audio: bool,
    text_flags: TextFlags,
    output: str,
    overwrite: bool,
) -> DataSummary:
    """Write a config for a model of `kind` to `output`, and return what was measured on the data.

    `target` is a column, or for parallel text a file, as `dev_target` is for `dev`.
    `segment_columns` maps "start", "end", "duration" and "channel" to the columns that the user has named for them.
    """
    flags = DataFlags(data, dev, layout, input_column, target, dev_target, segment_columns, shared_audio)
    inputs = flags.files
    check_output(output, overwrite=overwrite, inputs=inputs)
    table, target_column = read_table(kind, flags)
    columns = choose_columns(kind, table, input_column, target_column, segment_columns, text_flags)
    summary = summarize_data(kind, table, columns, dev, dev_target, shared_audio=shared_audio)
    text = config_text(summary, unused_model_prefix(output))
    check_output(output, overwrite=overwrite, inputs=inputs)  # again, since reading may have taken minutes
    write_text(output, text)
    return summary


def unused_model_prefix(config_path: str) -> str:
    """Return a value for the key `model` that has no checkpoints yet, so that training resumes no other model."""
    name = Path(config_path).stem
    first_choice = "out/model" if name == "config" else f"out/{name}"
    prefix, number = first_choice, 1
    while list_checkpoints(prefix):
        number += 1
        prefix = f"{first_choice}{number}"
    return prefix
