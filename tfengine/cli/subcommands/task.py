"""The commands that run one of a config's tasks, and a config that is run without a command."""

import argparse
import contextlib
import sys

from tfengine.cli.arguments import add_config, add_json, positive
from tfengine.cli.printing import show, strict_json
from tfengine.config.overrides import with_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--nproc", type=positive, default=1, metavar="N", help="run as N ranks on this host")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    command = options.command
    overrides = with_task(options.overrides, command, command) if command else options.overrides
    if options.nproc > 1:
        from tfengine.distributed.supervisor import supervise

        pairs = [f"++{key}={text}" for key, text in overrides.items()]
        flags = [f"--{name}" for name in ("debug", "json") if getattr(options, name)]
        return supervise(options.nproc, ["-m", "tfengine", options.config, *pairs, *flags])
    from tfengine.runner.run import run_config

    with contextlib.redirect_stdout(sys.stderr) if options.json else contextlib.nullcontext():
        figures = run_config(options.config, overrides, debug=options.debug)
    if options.json and figures is not None:
        show(strict_json(figures))
    return 0
