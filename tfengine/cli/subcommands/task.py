"""Arguments and output of the commands that run a config's task, such as `train`, and of `tfengine CONFIG`."""

import argparse
import contextlib
import os

from tfengine.cli.arguments import add_config, add_json, positive
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.config.overrides import with_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--nproc", type=positive, default=1, metavar="N", help="run as N ranks on this host")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.distributed.launch import SUPERVISED
    from tfengine.distributed.supervisor import end_with_supervisor, supervise

    command = options.command
    overrides = with_task(options.overrides, command, command) if command else options.overrides
    if options.nproc > 1:
        pairs = [f"++{key}={text}" for key, text in overrides.items()]
        flags = [f"--{name}" for name in ("debug", "json") if getattr(options, name)]
        return supervise(options.nproc, ["-m", "tfengine", options.config, *pairs, *flags])

    from tfengine.runner.tasks import run_task
    from tfengine.runtime.signals import StopRequest

    if SUPERVISED in os.environ:
        end_with_supervisor()
    with log_to_stderr() if options.json else contextlib.nullcontext(), StopRequest() as stop:
        report = run_task(options.config, overrides, stop, debug=options.debug)
    if options.json and report is not None:
        show(strict_json(report))
    return 0
