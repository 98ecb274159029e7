"""Arguments and output of `tfengine score`."""

import argparse
from typing import get_args

from tfengine.cli.arguments import add_json, add_output, add_overwrite, count
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.commands.output_file import check_output, write_text
from tfengine.commands.score.command import ReferenceSources, score_file
from tfengine.commands.score.hypotheses import Format
from tfengine.commands.score.tasks import ScoredTask
from tfengine.errors import UserError
from tfengine.measures.bleu import Tokenizer
from tfengine.measures.text import import_libraries
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hypotheses", metavar="HYPOTHESES", help="a file that tfengine search wrote")
    parser.add_argument(
        "references",
        metavar="REFERENCES",
        nargs="+",
        help="lines of text, a manifest, or a config (.py, .config); one for each set of references",
    )
    parser.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="the manifest's column with the references; repeat it for several",
    )
    parser.add_argument("--dataset", metavar="NAME", help="the config's dataset (default: search_data, or else dev)")
    parser.add_argument(
        "--format", choices=get_args(Format), help="the format of the hypotheses (default: detected from the file)"
    )
    parser.add_argument(
        "--task",
        choices=get_args(ScoredTask),
        help="what is compared (default: what the config's model predicts, or else what the references suggest)",
    )
    parser.add_argument("--lowercase", action="store_true", help="ignore case")
    parser.add_argument(
        "--remove-punctuation", action="store_true", help="ignore punctuation, but for inner apostrophes"
    )
    parser.add_argument(
        "--merge-pieces",
        action=argparse.BooleanOptionalAction,
        help="merge BPE and SentencePiece subwords into words (default: if the file has their markers)",
    )
    parser.add_argument(
        "--tokenize",
        choices=get_args(Tokenizer),
        help="sacrebleu's tokenizer for BLEU (default: by the script of the references)",
    )
    parser.add_argument(
        "--examples",
        type=count,
        default=3,
        metavar="N",
        help="show the alignments of the N worst sentences (default: 3)",
    )
    add_output(parser, "also write the report to this file")
    add_overwrite(parser)
    add_json(parser)
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    import_libraries()  # so that a missing library is reported before the files are read
    if options.output:
        check_output(options.output, overwrite=options.overwrite, inputs=[options.hypotheses, *options.references])
    elif options.overwrite:
        raise UserError("--overwrite is for --output. Add that, or remove it.")
    references = ReferenceSources(
        paths=options.references,
        columns=options.column,
        table=table_options(options),
        dataset=options.dataset,
        overrides=options.overrides,
    )
    with log_to_stderr():
        scores = score_file(
            options.hypotheses,
            references,
            file_format=options.format,
            lowercase=options.lowercase,
            removes_punctuation=options.remove_punctuation,
            merge_pieces=options.merge_pieces,
            tokenizer=options.tokenize,
            num_examples=options.examples,
            task=options.task,
        )
    report = strict_json(scores.as_json()) if options.json else escape_controls(scores.report)
    if options.output:
        write_text(options.output, report + "\n")
    show(report)
    return 0
