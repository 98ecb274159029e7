"""Read a manifest for `tfengine init`, and write a config that fits it."""

from pathlib import Path

from tfengine.checkpoints.names import list_checkpoints
from tfengine.commands.init.columns import Kind, choose_columns
from tfengine.commands.init.config_text import config_text
from tfengine.commands.init.data_flags import DataFlags, read_table
from tfengine.commands.init.data_summary import DataSummary, summarize_data
from tfengine.commands.init.stored_vocabulary import target_vocabulary
from tfengine.commands.init.text_options import TextFlags
from tfengine.commands.output_file import check_output, write_text


def write_config(
    kind: Kind, flags: DataFlags, *, text_flags: TextFlags, output: str, overwrite: bool, vocab_from: str | None = None
) -> DataSummary:
    """Write a config for a model of `kind` to `output`, and return what was measured on the data."""
    inputs = flags.files
    check_output(output, overwrite=overwrite, inputs=inputs)
    stored = target_vocabulary(vocab_from) if vocab_from else None
    table, target_column = read_table(kind, flags)
    columns = choose_columns(kind, table, flags.input_column, target_column, flags.segment_columns, text_flags)
    if stored:
        columns["data"]["vocab"] = stored.vocabulary.recipe.options()
    vocabularies = {"data": stored.vocabulary} if stored else None
    summary = summarize_data(
        kind, table, columns, flags.dev, flags.dev_target, shared_audio=flags.shared_audio, vocabularies=vocabularies
    )
    text = config_text(summary, unused_model_prefix(output), stored.config_lines(output) if stored else ())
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
