"""Arguments and output of `tfengine plot`."""

import argparse
import os
import shutil
import sys
from typing import Any

from tfengine.cli.arguments import add_json, add_output
from tfengine.cli.printing import log_to_stderr, show, strict_json
from tfengine.errors import UserError

_FLAGS_OF_PLOT = {"curves": ("figure", "steps"), "attention": ("seq", "data", "layer"), "network": ("unfold",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="a config; for curves also a model's prefix, folder or metrics file"
    )
    add_output(parser, "a .png or .svg file (default: the terminal for curves, else attention.png or network.png)")
    add_json(parser)
    curves = parser.add_argument_group("learning curves, the default")
    curves.add_argument(
        "--figure", action="append", metavar="NAME", help="draw only this metric, such as dev_error; may be repeated"
    )
    curves.add_argument("--steps", action="store_true", help="draw by step instead of by epoch")
    attention = parser.add_argument_group("attention")
    attention.add_argument("--attention", action="store_true", help="draw the attention weights on one sequence")
    attention.add_argument("--seq", metavar="TAG", help="the sequence's tag, or its number from 1 (default: the first)")
    attention.add_argument("--data", metavar="NAME", help="one of the config's datasets, or an HDF file (default: dev)")
    attention.add_argument(
        "--layer", action="append", metavar="NAME", help="draw only this layer; may contain * and may be repeated"
    )
    network = parser.add_argument_group("network")
    network.add_argument("--network", action="store_true", help="draw the network as a diagram")
    network.add_argument("--unfold", action="store_true", help="draw repeated blocks one by one, not as one box")


def run(options: argparse.Namespace) -> int:
    from tfengine.commands.plot.command import plot_attention, plot_network

    kind = _kind_of_plot(options)
    output = options.output
    if not output and kind != "curves" and not options.json:
        output = f"{kind}.png"
    config, overrides = options.runs[0], options.overrides
    if kind == "curves":
        report = _run_curves(options)
    elif kind == "attention":
        with log_to_stderr():
            report = plot_attention(
                config, overrides, data=options.data, seq=options.seq, layers=options.layer or (), output=output
            )
    else:
        with log_to_stderr():
            report = plot_network(config, overrides, unfold=options.unfold, output=output)
    if options.json:
        show(strict_json(report | {"output": output}))
    elif output:
        show(f"wrote {output}")
    return 0


def _kind_of_plot(options: argparse.Namespace) -> str:
    """Return "curves", "attention" or "network". Arguments that belong to another kind are refused."""
    if options.attention and options.network:
        raise UserError("--attention and --network make a picture each. Run the command once for each.")
    kind = "curves"
    if options.attention:
        kind = "attention"
    if options.network:
        kind = "network"
    for other, flags in _FLAGS_OF_PLOT.items():
        given = [flag for flag in flags if getattr(options, flag)]
        if given and other != kind:
            remedy = "Remove it." if other == "curves" else f"Add --{other}, or remove it."
            raise UserError(f"--{given[0]} is for drawing {other}. {remedy}")
    if kind != "curves" and len(options.runs) > 1:
        raise UserError(f"--{kind} takes one config, found {len(options.runs)}.")
    return kind


def _run_curves(options: argparse.Namespace) -> dict[str, Any]:
    """Draw the learning curves, in the terminal if there is no other output, and return the report for --json."""
    from tfengine.commands.plot.command import plot_curves
    from tfengine.commands.plot.terminal import draw_in_text

    with log_to_stderr():
        panels = plot_curves(
            options.runs, options.overrides, options.figure or (), by_step=options.steps, output=options.output
        )
    if not options.output and not options.json:
        shown = [panel for panel in panels if options.figure or panel.is_score or panel.quantity == "learning_rate"]
        use_color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        show(draw_in_text(shown or panels, min(shutil.get_terminal_size().columns, 120), use_color=use_color))
    curves = [
        {"run": curve.run, "figure": curve.name, f"{panel.axis}s": [*curve.points], "values": [*curve.points.values()]}
        for panel in panels
        for curve in panel.curves
    ]
    return {"curves": curves}
