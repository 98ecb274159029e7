"""The arguments and the output that `tfengine predict` and `tfengine align` share."""

import argparse
import contextlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tfengine.backend import import_core_first
from tfengine.cli.arguments import add_output, add_overwrite
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.cli.table_arguments import add_table_arguments, table_options
from tfengine.commands.predict.formats import format_of_path
from tfengine.errors import UserError
from tfengine.progress import CLEAR_LINE
from tfengine.tables import escape_controls


class _PipeClosed(BaseException):
    """Nobody reads the output any more, as after `| head`."""


def add_result_arguments(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    """Add the arguments for manifests and for the output. The first of `formats` is the default."""
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--format",
        choices=formats,
        type=str.lower,
        help=f"the format of the results (default: by the ending of --output, or {formats[0]})",
    )
    choice.add_argument("--json", action="store_true", help="print a JSON object on each line, with all details")
    add_output(parser, "a file for the results, or a folder with a file for each recording")
    add_overwrite(parser)
    parser.add_argument("--window", type=float, metavar="SECONDS", help="the most audio to run at once (default: 30)")
    parser.add_argument("--column", metavar="NAME", help="the manifest's column with the inputs (default: detected)")
    add_table_arguments(parser)
    parser.set_defaults(default_format=formats[0], text=False, text_column=None, nbest=None)


def run_on_inputs(options: argparse.Namespace, arguments: Sequence[str], *, aligns: bool) -> int:
    """Print the result of each input as it comes, and return 1 if any has failed."""
    from tfengine.commands.predict.command import Request, predict
    from tfengine.commands.predict.outputs import OutputOptions
    from tfengine.commands.predict.sources import SourceOptions

    chosen = "json" if options.json else options.format or format_of_path(options.output) or options.default_format
    if options.nbest and chosen != "json":
        raise UserError("--nbest: only JSON has room for several results. Add --json.")
    if options.overwrite and not options.output:
        raise UserError("--overwrite: no file is written. Add --output PATH, or remove it.")
    stdout = sys.stdout

    def print_text(text: str) -> None:
        _clear_bar()
        with contextlib.redirect_stdout(stdout):
            if not show(text, end=""):
                raise _PipeClosed

    def as_json(result: Mapping[str, Any]) -> str:
        with contextlib.redirect_stdout(stdout):
            return strict_json(result, indent=None)

    as_line = as_json if chosen == "json" else _as_text
    request = Request(
        aligns=aligns,
        arguments=arguments,
        sources=SourceOptions(
            are_texts=options.text, column=options.column, text_column=options.text_column, table=table_options(options)
        ),
        output=OutputOptions(
            format=chosen, path=options.output, overwrite=options.overwrite, print_text=print_text, as_line=as_line
        ),
        nbest=options.nbest,
        window=options.window,
        report=_raise if options.debug else _report,
    )
    import_core_first()
    try:
        with log_to_stderr():
            failed, total = predict(options.config, options.overrides, request)
    except _PipeClosed:
        return 0
    if failed and total > 1:
        print(f"{failed} of {total} inputs failed", file=sys.stderr)
    return 1 if failed else 0


def _as_text(record: Mapping[str, Any]) -> str:
    """Return an input and its result on one line, separated by a tab."""
    result = "" if record["result"] is None else record["result"]
    if isinstance(result, float):
        result = f"{result:.4f}"
    elif not isinstance(result, str):
        result = strict_json(result, indent=None)
    cells = [" ".join(cell.replace("\t", " ").splitlines()) for cell in (record["input"], result)]
    return "\t".join(map(escape_controls, cells))


def _report(error: UserError) -> None:
    _clear_bar()
    print(f"error: {escape_controls(str(error))}", file=sys.stderr)


def _raise(error: UserError) -> None:
    raise error


def _clear_bar() -> None:
    if sys.stderr.isatty():
        print(CLEAR_LINE, end="", file=sys.stderr, flush=True)
