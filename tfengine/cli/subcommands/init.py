"""Arguments and output of `tfengine init`."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import get_args

from tfengine.cli.arguments import add_json, add_output, add_overwrite
from tfengine.cli.model_arguments import MODEL_FLAGS, add_model_arguments, model_options
from tfengine.cli.printing import show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.commands.init.columns import Kind
from tfengine.commands.init.command import write_config
from tfengine.commands.init.data_flags import DataFlags
from tfengine.commands.init.report import format_report, report_fields
from tfengine.commands.init.text_options import TextFlags, Units
from tfengine.data.corpora.vocabularies.text_form import Punctuation
from tfengine.errors import UserError
from tfengine.tables import escape_controls

_SEGMENT_COLUMNS = {
    "start": "the column with each segment's start time",
    "end": "the column with its end time",
    "duration": "the column with its duration",
    "channel": "the column with its channel, counted from 0",
}
_DATA_FLAGS = (
    *("dev", "input", "target", "dev_target", "allow_commands", *_SEGMENT_COLUMNS, "shared_audio", "lora"),
    *("data_format", "header", "delimiter", "quoting", "skip_lines", "repeated_header"),
)
_TEXT_FLAGS = ("units", "case", "punctuation", "normalize")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = (
        "ctc, attention or transformer turn audio, text or arrays into text; lm models text; "
        "tagger labels each word, character or frame; classifier labels each row"
    )
    parser.add_argument("kind", nargs="?", choices=get_args(Kind), metavar="KIND", help=kinds)
    parser.add_argument(
        "--data", metavar="FILE", help="a table, or a corpus as it is published; for lm also plain text"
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
    group = parser.add_argument_group("text, by default as suits the data")
    group.add_argument("--units", choices=get_args(Units), help="the symbols that text is split into")
    group.add_argument("--case", choices=("keep", "lower"), help="the case of the input text, or of transcripts")
    group.add_argument("--punctuation", choices=get_args(Punctuation), help="what happens to their punctuation")
    group.add_argument("--normalize", choices=("nfc", "nfkc"), help="their Unicode form; nfkc also unifies variants")
    group.add_argument("--vocab-from", metavar="CONFIG", help="for lm, take the vocabulary of that model's target")
    group = parser.add_argument_group("segments of recordings, if their columns have unusual names")
    for option, meaning in _SEGMENT_COLUMNS.items():
        group.add_argument(f"--{option}", metavar="COLUMN", help=meaning)
    group.add_argument("--shared-audio", action="store_true", help="allow several rows to use the same audio")
    add_table_arguments(parser)
    add_model_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if options.model:
        return _run_from_model(options)
    _refuse_flags(options, MODEL_FLAGS, "is for a pretrained model. Add --from MODEL, or remove it.")
    if not (options.kind and options.data):
        raise UserError("init needs KIND and --data FILE, as in init ctc --data train.csv, or --from MODEL.")
    if options.kind != "lm":
        _refuse_flags(options, ["vocab_from"], "is for init lm. Remove it.")
    if options.vocab_from:
        _refuse_flags(options, _TEXT_FLAGS, "follows from --vocab-from. Remove it.")
    summary = write_config(
        options.kind,
        _data_flags(options),
        text_flags=TextFlags(
            units=options.units, normalize=options.normalize, case=options.case, punctuation=options.punctuation
        ),
        output=options.output,
        overwrite=options.overwrite,
        vocab_from=options.vocab_from,
    )
    if options.json:
        show(strict_json(report_fields(summary, options.output)))
    else:
        show(escape_controls(format_report(summary, options.output)))
    return 0


def _run_from_model(options: argparse.Namespace) -> int:
    # Imported here, so that --help does not wait for the families.
    from tfengine.commands.init.pretrained import report
    from tfengine.commands.init.pretrained.command import ModelFlags, write_pretrained_config

    _refuse_flags(
        options, [*_TEXT_FLAGS, "vocab_from"], "does not apply to a pretrained model, which has a tokenizer. Remove it."
    )
    data = _data_flags(options) if options.data else None
    if not data:
        _refuse_flags(options, _DATA_FLAGS, "is for fine-tuning. Add --data FILE, or remove it.")
    flags = ModelFlags(
        name=options.model, revision=options.revision, options=model_options(options), lora_rank=options.lora
    )
    plan = write_pretrained_config(options.kind, flags, data, options.output, overwrite=options.overwrite)
    if options.json:
        show(strict_json(report.report_fields(plan, options.output)))
    else:
        show(escape_controls(report.format_report(plan, options.output)))
    return 0


def _data_flags(options: argparse.Namespace) -> DataFlags:
    return DataFlags(
        data=options.data,
        dev=options.dev,
        layout=dataclasses.replace(table_options(options), allow_commands=options.allow_commands),
        input_column=options.input,
        target=options.target,
        dev_target=options.dev_target,
        segment_columns={name: getattr(options, name) for name in _SEGMENT_COLUMNS if getattr(options, name)},
        shared_audio=options.shared_audio,
    )


def _refuse_flags(options: argparse.Namespace, names: Sequence[str], problem: str) -> None:
    for name in names:
        if (value := getattr(options, name)) or (name == "quoting" and value is False):
            raise UserError(f"--{name.replace('_', '-')} {problem}")
