"""Write the mean of several checkpoints as another."""

import argparse
import dataclasses
import shlex

from tfengine.cli.arguments import add_config, add_json, add_output, positive
from tfengine.cli.printing import show, strict_json
from tfengine.commands.average import Average, Choice, average


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    group = parser.add_argument_group(
        "which checkpoints", "By default up to four of the best by dev score, or of the last if there is none."
    ).add_mutually_exclusive_group()
    group.add_argument("--last", type=positive, metavar="N", help="the last N")
    group.add_argument("--best", type=positive, metavar="N", help='the best N by dev score or "best_epoch_measure"')
    group.add_argument("--epochs", type=positive, nargs="+", metavar="EPOCH", help="those of these epochs")
    group.add_argument("--checkpoints", nargs="+", metavar="PATH", help="these, which may be of several runs")
    add_output(parser, "by default <model>.average, for ++load_epoch average")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.runner.run import run_for_output

    choice = Choice(last=options.last, best=options.best, epochs=options.epochs, checkpoints=options.checkpoints)
    result = run_for_output(
        options.config,
        options.overrides,
        options.command,
        lambda job: average(job.settings.checkpoints, choice, options.output),
    )
    show(strict_json(dataclasses.asdict(result)) if options.json else _as_text(result, is_named=bool(options.output)))
    return 0


def _as_text(result: Average, *, is_named: bool) -> str:
    name = f"++load {shlex.quote(result.path)}" if is_named else "++load_epoch average"
    return (
        f"wrote {result.path}: the mean of {', '.join(result.checkpoints)} ({result.chosen_by})\n"
        f"Other commands load it with {name}"
    )
