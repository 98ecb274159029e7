"""Write the mean of several checkpoints as another."""

import argparse
import dataclasses
import json
import shlex

from tfengine.cli.arguments import add_config, add_json
from tfengine.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    group = parser.add_argument_group(
        "which checkpoints", "By default up to four of the best by dev score, or of the last if there is none."
    ).add_mutually_exclusive_group()
    group.add_argument("--last", type=int, metavar="N", help="the last N")
    group.add_argument("--best", type=int, metavar="N", help='the best N by dev score, or by "best_epoch_measure"')
    group.add_argument("--epochs", type=int, nargs="+", metavar="EPOCH", help="those of these epochs")
    group.add_argument("--checkpoints", nargs="+", metavar="PATH", help="these, which may be of several runs")
    parser.add_argument("-o", "--output", metavar="PATH", help="by default <model>.average, for ++load_epoch average")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    for name in ("last", "best"):
        if (count := getattr(options, name)) is not None and count < 1:
            raise UserError(f"--{name} must be at least 1, found {count}.")
    from tfengine.checkpoints.averaging import Average, Choice, average
    from tfengine.cli.run import run_for_output

    choice = Choice(last=options.last, best=options.best, epochs=options.epochs, checkpoints=options.checkpoints)
    written: list[Average] = []
    run_for_output(
        options.config,
        options.overrides,
        options.command,
        lambda job: written.append(average(job.settings.checkpoints, choice, options.output)),
    )
    (result,) = written
    if options.json:
        print(json.dumps(dataclasses.asdict(result), indent=1))
        return 0
    name = f"++load {shlex.quote(result.path)}" if options.output else "++load_epoch average"
    print(f"wrote {result.path}: the mean of {', '.join(result.checkpoints)} ({result.chosen_by})")
    print(f"Other commands load it with {name}")
    return 0
