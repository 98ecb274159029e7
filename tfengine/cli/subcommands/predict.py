"""Arguments of `tfengine predict`."""

import argparse
import sys

from tfengine.cli.arguments import add_config, positive
from tfengine.cli.results import add_result_arguments, run_on_inputs
from tfengine.commands.predict.formats import FORMAT_NAMES
from tfengine.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="a recording, a text or a .npy file; a file with an input on each line, a manifest or a folder; or - for "
        "standard input, which is the default",
    )
    parser.add_argument("--text", action="store_true", help="take each INPUT as a text, even if a file has that name")
    parser.add_argument("--nbest", type=positive, metavar="N", help="with --json, give N hypotheses or classes")
    add_result_arguments(parser, FORMAT_NAMES)


def run(options: argparse.Namespace) -> int:
    if not options.inputs and (options.text or sys.stdin is None or sys.stdin.isatty()):
        raise UserError("there is no input. Give a recording, a text, a file or a folder, or - to type them.")
    return run_on_inputs(options, options.inputs or ["-"], aligns=False)
