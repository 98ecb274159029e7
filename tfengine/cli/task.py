"""The commands that run one of a config's tasks, and a config that is run without a command."""

import argparse

from tfengine.cli.arguments import add_config
from tfengine.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--nproc", type=int, default=1, metavar="N", help="run as N ranks on this host")


def run(options: argparse.Namespace) -> int:
    command, overrides = options.command, options.overrides
    if command and overrides.setdefault("task", command) != command:
        raise UserError(f'the command "{command}" contradicts ++task {overrides["task"]}. Keep one of them.')
    if options.nproc < 1:
        raise UserError(f"--nproc must be at least 1, found {options.nproc}.")
    if options.nproc > 1:
        from tfengine.distributed.supervisor import supervise

        pairs = [f"++{key}={text}" for key, text in overrides.items()]
        return supervise(options.nproc, [options.config, *pairs, *["--debug"] * options.debug])
    from tfengine.cli.run import run_config

    run_config(options.config, overrides, debug=options.debug)
    return 0
