"""`tfengine doctor`."""

import argparse
import dataclasses
import os

from tfengine.cli.arguments import add_json, positive
from tfengine.cli.printing import show, strict_json
from tfengine.errors import UserError
from tfengine.tables import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nproc", type=positive, metavar="N", help="try N ranks; by default one for each GPU")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.doctor.checks import run_checks
    from tfengine.distributed.launch import detect_launch

    if (launch := detect_launch(os.environ)).num_ranks > 1:
        raise UserError(f"{launch.launcher} started {launch.num_ranks} ranks. Start one doctor, and give it --nproc.")
    findings = []
    for finding in run_checks(options.nproc):
        findings.append(finding)
        if not options.json:
            remedy = f"\n{'':<24}{finding.remedy}" if finding.remedy else ""
            show(escape_controls(f"{'FAILED' if finding.remedy else 'ok':<8}{finding.check:<16}{finding.text}{remedy}"))
    failures = sum(bool(finding.remedy) for finding in findings)
    if options.json:
        show(strict_json([{**dataclasses.asdict(finding), "passed": not finding.remedy} for finding in findings]))
    else:
        show(f"{failures} of {len(findings)} checks failed" if failures else "all checks passed")
    return 1 if failures else 0
