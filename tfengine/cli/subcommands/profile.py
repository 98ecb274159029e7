"""`tfengine profile`."""

import argparse
import contextlib
import json
import os
import sys

from tfengine.cli.arguments import add_config, add_json, positive
from tfengine.cli.printing import show, strict_json
from tfengine.cli.writing import write_text
from tfengine.config.overrides import with_task
from tfengine.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--steps", type=positive, default=5, metavar="N", help="how many steps to time (default: 5)")
    parser.add_argument("--top", type=positive, default=20, metavar="N", help="how many layers to list (default: 20)")
    parser.add_argument(
        "--trace",
        type=os.path.expanduser,
        default="trace.json",
        metavar="PATH",
        help="for Perfetto (default: trace.json)",
    )
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.profile import measuring, report
    from tfengine.runner.run import run_config

    _check_trace(options.trace)
    overrides = with_task(options.overrides, options.command, "train")
    found: list[measuring.Measurement] = []
    with contextlib.redirect_stdout(sys.stderr):  # the log, and what the config prints
        run_config(
            options.config,
            overrides,
            debug=options.debug,
            task=lambda job: found.append(measuring.measure(job, options.steps)),
        )
    write_text(options.trace, json.dumps(report.trace(found[0])))
    figures = report.figures(found[0]) | {"trace": options.trace}
    lines = [*report.describe(figures, options.top), f"wrote {options.trace}, which opens at https://ui.perfetto.dev"]
    show(strict_json(figures) if options.json else "\n".join(lines))
    return 0


def _check_trace(path: str) -> None:
    """Only an earlier trace is replaced."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if b'"traceEvents"' in file.read(64) or not file.tell():
                return
    if os.path.lexists(path):
        raise UserError(f"{path}: exists, and is no trace. Choose another --trace.")
