"""Arguments of `tfengine align`."""

import argparse

from tfengine.cli.arguments import add_config
from tfengine.cli.results import add_result_arguments, run_on_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="MANIFEST",
        help="a manifest of recordings and transcripts; or a recording or a folder of them, each beside a .txt file",
    )
    parser.add_argument("--text-column", metavar="NAME", help="the column with the transcripts (default: detected)")
    add_result_arguments(parser, ("ctm", "textgrid", "srt", "vtt", "json"))


def run(options: argparse.Namespace) -> int:
    return run_on_inputs(options, options.inputs, aligns=True)
