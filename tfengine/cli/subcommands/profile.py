"""Arguments and output of `tfengine profile`."""

import argparse
import os

from tfengine.cli.arguments import add_config, add_json, positive
from tfengine.cli.printing import log_to_stderr, show, strict_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--steps", type=positive, default=5, metavar="N", help="how many steps to time (default: 5)")
    parser.add_argument("--top", type=positive, default=20, metavar="N", help="how many layers to list (default: 20)")
    parser.add_argument(
        "--trace",
        type=os.path.expanduser,
        default="trace.json",
        metavar="PATH",
        help="the trace file to write, for Perfetto (default: trace.json)",
    )
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.profile.command import profile
    from tfengine.commands.profile.report import format_report

    with log_to_stderr():
        report = profile(
            options.config, options.overrides, steps=options.steps, trace_path=options.trace, debug=options.debug
        )
    if options.json:
        show(strict_json(report))
    else:
        show("\n".join(format_report(report, options.top)))
        show(f"wrote {options.trace}, which opens at https://ui.perfetto.dev")
    return 0
