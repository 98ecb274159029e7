"""Arguments and output of `tfengine average`."""

import argparse
import dataclasses
import shlex

from tfengine.cli.arguments import add_config, add_json, add_output, positive
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.commands.average import Average, Selection, average


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    group = parser.add_argument_group(
        "which checkpoints", "Default: up to four of the best by dev score, or of the last if there is no dev score."
    ).add_mutually_exclusive_group()
    group.add_argument("--last", type=positive, metavar="N", help="the last N checkpoints")
    group.add_argument("--best", type=positive, metavar="N", help='the best N by dev score or "best_epoch_measure"')
    group.add_argument("--epochs", type=positive, nargs="+", metavar="EPOCH", help="the checkpoints of these epochs")
    group.add_argument("--checkpoints", nargs="+", metavar="PATH", help="these checkpoints, from any runs")
    add_output(parser, "the checkpoint to write (default: <model>.average, which ++load_epoch average loads)")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    from tfengine.runner.jobs import run_inference_command

    selection = Selection(last=options.last, best=options.best, epochs=options.epochs, checkpoints=options.checkpoints)
    with log_to_stderr():
        result = run_inference_command(
            options.config,
            options.overrides,
            "average",
            lambda job: average(job.settings.checkpoints, selection, options.output),
        )
    show(strict_json(dataclasses.asdict(result)) if options.json else _as_text(result, is_named=bool(options.output)))
    return 0


def _as_text(result: Average, *, is_named: bool) -> str:
    name = f"++load {shlex.quote(result.path)}" if is_named else "++load_epoch average"
    return (
        f"wrote {result.path}: the mean of {', '.join(result.checkpoints)} ({result.chosen_by})\n"
        f"Other commands load it with {name}"
    )
