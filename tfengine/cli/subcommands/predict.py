"""Arguments and output of `tfengine predict`."""

import argparse
from typing import Any

from tfengine.backend import import_core_first
from tfengine.cli.arguments import add_config
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a recording, a text or a .npy file; if the network has several inputs, a JSON object by data key",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object on each line, with the scores")


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.predict import predict

    import_core_first()
    with log_to_stderr():
        results = predict(options.config, options.overrides, options.inputs)
    for result in results:
        show(strict_json(result, indent=None) if options.json else _as_line(result["input"], result["result"]))
    return 0


def _as_line(text: str, result: Any) -> str:
    """Return an input and its result on one line, separated by a tab."""
    if isinstance(result, float):
        result = f"{result:.4f}"
    elif not isinstance(result, str):
        result = strict_json(result, indent=None)
    cells = [" ".join(cell.replace("\t", " ").splitlines()) for cell in (text, result)]
    return "\t".join(map(escape_controls, cells))
