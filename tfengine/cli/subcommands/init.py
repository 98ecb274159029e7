"""Arguments and output of `tfengine init`."""

import argparse
import dataclasses
from typing import get_args

from tfengine.cli.arguments import add_json, add_output, add_overwrite
from tfengine.cli.printing import show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.commands.init.columns import Kind
from tfengine.commands.init.command import write_config
from tfengine.commands.init.report import format_report, report_fields
from tfengine.tables import escape_controls

_SEGMENT_COLUMNS = {
    "start": "the column with each segment's start time",
    "end": "the column with its end time",
    "duration": "the column with its duration",
    "channel": "the column with its channel, counted from 0",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = (
        "ctc, attention or transformer turn audio, text or arrays into text; lm models text; "
        "tagger labels each word, character or frame; classifier labels each row"
    )
    parser.add_argument("kind", choices=get_args(Kind), metavar="KIND", help=kinds)
    parser.add_argument(
        "--data", required=True, metavar="FILE", help="a table, or a corpus as it is published; for lm also plain text"
    )
    parser.add_argument(
        "--dev", metavar="FILE", help="validation data (default: a tenth of --data, at most 2,000 rows)"
    )
    parser.add_argument("--input", metavar="COLUMN", help="the column that the model reads")
    parser.add_argument(
        "--target", metavar="COLUMN", help="the column that the model learns to predict; for parallel text, its file"
    )
    parser.add_argument("--dev-target", metavar="FILE", help="for parallel text, the targets of --dev")
    parser.add_argument("--allow-commands", action="store_true", help="run the shell commands in a Kaldi wav.scp")
    add_output(parser, "the config to write (default: config.py)", "config.py")
    add_overwrite(parser)
    add_json(parser)
    group = parser.add_argument_group("segments of recordings, if their columns have unusual names")
    for option, meaning in _SEGMENT_COLUMNS.items():
        group.add_argument(f"--{option}", metavar="COLUMN", help=meaning)
    group.add_argument("--shared-audio", action="store_true", help="allow several rows to use the same audio")
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    summary = write_config(
        options.kind,
        options.data,
        options.dev,
        dataclasses.replace(table_options(options), allow_commands=options.allow_commands),
        input_column=options.input,
        target=options.target,
        dev_target=options.dev_target,
        segment_columns={name: getattr(options, name) for name in _SEGMENT_COLUMNS if getattr(options, name)},
        shared_audio=options.shared_audio,
        output=options.output,
        overwrite=options.overwrite,
    )
    if options.json:
        show(strict_json(report_fields(summary, options.output)))
    else:
        show(escape_controls(format_report(summary, options.output)))
    return 0
