"""The commands that run one of a config's tasks, and a config that is run without a command."""

import argparse
import contextlib
import sys

from tfengine.cli.arguments import add_config, add_json
from tfengine.cli.strict_json import strict_json
from tfengine.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--nproc", type=int, default=1, metavar="N", help="run as N ranks on this host")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    command, overrides = options.command, options.overrides
    if command and overrides.setdefault("task", command) != command:
        raise UserError(f'the command "{command}" contradicts ++task {overrides["task"]}. Keep one of them.')
    if options.nproc < 1:
        raise UserError(f"--nproc must be at least 1, found {options.nproc}.")
    if options.nproc > 1:
        from tfengine.distributed.supervisor import supervise

        pairs = [f"++{key}={text}" for key, text in overrides.items()]
        return supervise(
            options.nproc, [options.config, *pairs, *["--debug"] * options.debug, *["--json"] * options.json]
        )
    from tfengine.cli.run import run_config

    with contextlib.redirect_stdout(sys.stderr) if options.json else contextlib.nullcontext():
        figures = run_config(options.config, overrides, debug=options.debug)
    if options.json and figures is not None:
        print(strict_json(figures, indent=1))
    return 0
