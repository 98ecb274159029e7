"""`tfengine profile`."""

import argparse
import contextlib
import json
import sys

from tfengine.cli.arguments import add_config, add_json
from tfengine.errors import UserError
from tfengine.files import atomic_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--steps", type=int, default=5, metavar="N", help="how many steps to time (default: 5)")
    parser.add_argument("--top", type=int, default=20, metavar="N", help="how many layers to list (default: 20)")
    parser.add_argument("--trace", default="trace.json", metavar="FILE", help="for Perfetto (default: trace.json)")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.cli.run import run_config
    from tfengine.profiling import measuring, report

    for name in ("steps", "top"):
        if getattr(options, name) < 1:
            raise UserError(f"--{name} must be at least 1, found {getattr(options, name)}.")
    found: list[measuring.Measurement] = []
    with contextlib.redirect_stdout(sys.stderr):  # the log, and what the config prints
        run_config(
            options.config,
            {**options.overrides, "task": "train"},
            debug=options.debug,
            task=lambda job: found.append(measuring.measure(job, options.steps)),
        )
    with atomic_path(options.trace) as scratch:
        scratch.write_text(json.dumps(report.trace(found[0])))
    figures = report.figures(found[0]) | {"trace": options.trace}
    lines = [*report.describe(figures, options.top), f"wrote {options.trace}, which opens at https://ui.perfetto.dev"]
    print(json.dumps(figures, indent=1) if options.json else "\n".join(lines))
    return 0
