"""Arguments and output of `tfengine doctor`."""

import argparse
import dataclasses

from tfengine.cli.arguments import add_json, positive
from tfengine.cli.printing import show, strict_json
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nproc", type=positive, metavar="N", help="test with N ranks (default: one for each GPU)")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.doctor.checks import run_checks

    results = []
    for result in run_checks(options.nproc):
        results.append(result)
        if not options.json:
            show(escape_controls(result.format()))
    failures = [result for result in results if not result.passed]
    if options.json:
        show(strict_json([{**dataclasses.asdict(result), "passed": result.passed} for result in results]))
    elif failures:
        show(f"{len(failures)} of {len(results)} checks failed")
    else:
        show("all checks passed")
    return 1 if failures else 0
