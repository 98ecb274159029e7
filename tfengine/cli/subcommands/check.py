"""Check a config, and print what was found."""

import argparse
import contextlib
import re
import sys
from dataclasses import asdict, replace

from tfengine.cli.arguments import add_config, add_json
from tfengine.cli.printing import show, strict_json
from tfengine.commands.check.config import check_config
from tfengine.commands.check.report import Finding, Report
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.imports import legacy_imports
from tfengine.config.loading import load_config
from tfengine.errors import ConfigError
from tfengine.layers import registry
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path, overrides, as_json = options.config, options.overrides, options.json
    # What the config itself prints must not end up in the JSON.
    with legacy_imports(), contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        try:
            config = load_config(path, overrides)
        except ConfigError as error:
            place = re.match(rf"(?:{re.escape(path)}(?::(\d+))?: )?", str(error))
            assert place
            report = Report(path, [Finding(message=str(error)[place.end() :], line=int(place[1] or 0) or None)])
        else:
            report = check_config(config, replace(registry, dialect=ReturnnDialect(config)))
    if as_json:
        show(strict_json({"ok": not report.faults, **asdict(report)}))
    else:
        print("".join(f"{line}\n" for line in report.errors()), end="", file=sys.stderr, flush=True)
        show(escape_controls("\n".join(report.description())))
    return int(bool(report.faults))
