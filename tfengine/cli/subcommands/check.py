"""Arguments and output of `tfengine check`."""

import argparse
import contextlib
import sys

from tfengine.cli.arguments import add_config, add_json
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.check.command import check_config

    with log_to_stderr() if options.json else contextlib.nullcontext():
        report = check_config(options.config, options.overrides)
    if options.json:
        show(strict_json(report.as_dict()))
    else:
        for line in report.error_lines():
            print(line, file=sys.stderr, flush=True)
        show(escape_controls("\n".join(report.summary_lines())))
    return 1 if report.errors else 0
