"""`tfengine init`."""

import argparse
import functools
import itertools
import json
import shlex
import sys
from pathlib import Path
from typing import get_args

from tfengine.checkpoints.names import list_checkpoints
from tfengine.cli.arguments import add_json, add_output, add_overwrite
from tfengine.cli.printing import show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.cli.writing import check_output, write_text
from tfengine.commands.init.columns import Kind, choose_columns
from tfengine.commands.init.config_text import config_text, key_summary
from tfengine.commands.init.data_summary import Facts, measure
from tfengine.data.corpora.manifest.survey import survey
from tfengine.errors import DataError
from tfengine.tables import escape_controls

_MANY_ROWS = 10_000
_PARTS = {
    "start": "the time at which each row begins",
    "end": "the time at which it ends",
    "duration": "its length",
    "channel": "its channel, from 0",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = (
        "ctc, attention or transformer turn audio, text or arrays into text; lm models text; "
        "tagger labels each word, character or frame; classifier labels each row"
    )
    parser.add_argument("kind", choices=get_args(Kind), metavar="KIND", help=kinds)
    parser.add_argument("--data", required=True, metavar="FILE", help="CSV, TSV or JSON Lines; for lm also plain text")
    parser.add_argument("--dev", metavar="FILE", help="held-out rows; by default a tenth of --data, at most 2,000")
    parser.add_argument("--input", metavar="COLUMN", help="the column that the model reads")
    parser.add_argument("--target", metavar="COLUMN", help="the column that the model learns to give")
    add_output(parser, "the config to write (default: config.py)", "config.py")
    add_overwrite(parser)
    add_json(parser)
    group = parser.add_argument_group("the columns that name parts of recordings, where they have other names")
    for option, meaning in _PARTS.items():
        group.add_argument(f"--{option}", metavar="COLUMN", help=meaning)
    group.add_argument("--shared-audio", action="store_true", help="several rows are meant to name the same audio")
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check = functools.partial(
        check_output, options.output, overwrite=options.overwrite, inputs=[options.data, options.dev]
    )
    check()
    parts = {option: name for option in _PARTS if (name := getattr(options, option))}
    mentioned = [name for name in (options.input, options.target, *parts.values()) if name]
    table = survey(options.data, table_options(options), mentioned, "--input")
    if options.dev and table.options.header and not options.header:
        _refuse_header_of_dev_alone(options)
    if len(table.rows) >= _MANY_ROWS:
        print(f"checking {len(table.rows):,} rows of {table.path}", file=sys.stderr, flush=True)
    columns = choose_columns(options.kind, table, options.input, options.target, parts)
    facts = measure(options.kind, table, columns, options.dev, shared_audio=options.shared_audio)
    text = config_text(facts, _unused_model(options.output))
    check()  # reading may have taken minutes
    write_text(options.output, text)
    show(_as_json(facts, options.output) if options.json else escape_controls(_as_text(facts, options.output)))
    return 0


def _refuse_header_of_dev_alone(options: argparse.Namespace) -> None:
    """The config reads all files alike."""
    if not survey(options.dev, table_options(options), (), "--input").options.header:
        raise DataError(
            f"{options.dev}: seems to have a header, but {options.data} has none. "
            "Give both one, or pass --header A,B if neither has."
        )


def _unused_model(config_path: str) -> str:
    """Training would go on from another model's checkpoints."""
    name = Path(config_path).stem
    first = f"out/{'model' if name == 'config' else name}"
    return next(model for n in itertools.count(1) if not list_checkpoints(model := first if n == 1 else f"{first}{n}"))


def _as_text(facts: Facts, path: str) -> str:
    lines = [f"{facts.train['path']} has no header, so its first line is data."] if "header" in facts.layout else []
    for key, role in zip(facts.columns, ("input", "target"), strict=False):
        column = facts.columns[key]
        audio = f"audio at {column['audio']['sample_rate']} Hz, " if "audio" in column else ""
        lines.append(f'{role:<8}"{column["column"]}": {audio}{key_summary(facts, key)}')
    if facts.part_columns:
        lines.append(f"parts   of the recordings, by {', '.join(map(json.dumps, facts.part_columns))}")
    if facts.unused_columns:
        lines.append("unused  " + ", ".join(f'"{name}"' for name in facts.unused_columns))
    origin = "held out" if "split" in facts.dev else f"from {facts.dev['path']}"
    lines.append(f"rows    {facts.num_train:,} to train on, {facts.num_dev:,} {origin} as dev")
    return "\n".join([*lines, f"wrote {path}. Next: tfengine train {shlex.quote(path)}"])


def _as_json(facts: Facts, path: str) -> str:
    rows = {"train": facts.num_train, "dev": facts.num_dev}
    fields = {
        "config": path,
        "columns": facts.columns,
        "unused_columns": facts.unused_columns,
        "header": facts.layout.get("header"),
        "sizes": facts.sizes,
        "rows": rows,
    }
    return strict_json(fields)
