"""Arguments and output of `tfengine ngram`."""

import argparse
import dataclasses
import functools

from tfengine.cli.arguments import add_config, add_json, add_output, add_overwrite
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a text with a sentence on each line, or a manifest (default: the config's training texts)",
    )
    parser.add_argument(
        "--order", type=int, choices=range(2, 7), default=3, metavar="N", help="the longest n-gram, 2 to 6 (default: 3)"
    )
    parser.add_argument("--column", metavar="NAME", help="the column of a manifest that has the texts")
    add_output(parser, "the ARPA file, gzipped if it ends in .gz (default: lm.arpa)", "lm.arpa")
    add_overwrite(parser)
    add_json(parser)
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.ngram.command import NgramRequest, write_ngram_model
    from tfengine.runner.jobs import run_inference_command

    given = {name: getattr(options, name) for name in ("config", "files", "column", "order", "output", "overwrite")}
    task = functools.partial(write_ngram_model, NgramRequest(**given, table=table_options(options)))
    with log_to_stderr():
        report = run_inference_command(options.config, options.overrides, "ngram", task)
    counts = ", ".join(f"{count:,} {length}-grams" for length, count in enumerate(report.ngrams, 1))
    lines = [f"wrote {report.path}: {counts}, from {report.words:,} words in {report.sentences:,} sentences"]
    if report.unspellable:
        examples = ", ".join(f'"{word[:40]}"' for word in report.unspellable_examples)
        lines.append(f"The model cannot spell {report.unspellable:,} of the words, such as {examples}. They are <unk>.")
    lines += ["To use it, put this line into the config:", f"search_lm = {report.path!r}"]
    show(strict_json(dataclasses.asdict(report)) if options.json else escape_controls("\n".join(lines)))
    return 0
