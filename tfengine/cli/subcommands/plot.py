"""Draw learning curves, attention weights or the network."""

import argparse
import contextlib
import os
import shutil
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tfengine.cli.arguments import add_json, add_output, is_config
from tfengine.cli.printing import show, strict_json
from tfengine.errors import UserError

if TYPE_CHECKING:
    from tfengine.runtime.job import Job

_OWN_OPTIONS = {"curves": ("figure", "steps"), "attention": ("seq", "data", "layer"), "network": ("unfold",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="a config; for curves also a model's prefix, folder or file of figures"
    )
    add_output(parser, "a .png or .svg; by default the terminal, attention.png or network.png")
    add_json(parser)
    curves = parser.add_argument_group("learning curves, the default")
    curves.add_argument("--figure", action="append", metavar="NAME", help="only this, such as dev_error; may repeat")
    curves.add_argument("--steps", action="store_true", help="by step rather than by epoch")
    attention = parser.add_argument_group("attention")
    attention.add_argument("--attention", action="store_true", help="draw the attention weights on one sequence")
    attention.add_argument("--seq", metavar="TAG", help="its tag, or its number from 1; by default the first")
    attention.add_argument(
        "--data", metavar="NAME", help="one of the config's datasets, or an HDF file; by default dev"
    )
    attention.add_argument("--layer", action="append", metavar="NAME", help="only this; may hold * and may repeat")
    network = parser.add_argument_group("network")
    network.add_argument("--network", action="store_true", help="draw the network as a diagram")
    network.add_argument("--unfold", action="store_true", help="draw each of several blocks that are alike")


def run(options: argparse.Namespace) -> int:
    if options.attention and options.network:
        raise UserError("--attention and --network make a picture each. Run the command once for each.")
    subject = "attention" if options.attention else "network" if options.network else "curves"
    for other, names in _OWN_OPTIONS.items():
        if other != subject and (given := [name for name in names if getattr(options, name)]):
            remedy = "Remove it." if other == "curves" else f"Add --{other}, or remove it."
            raise UserError(f"--{given[0]} is for drawing {other}. {remedy}")
    if subject != "curves" and len(options.runs) > 1:
        raise UserError(f"--{subject} takes one config, found {len(options.runs)}.")
    output = options.output or (None if subject == "curves" or options.json else f"{subject}.png")
    if output:
        from tfengine.commands.plot.pictures import check_output

        check_output(output)
    report = {"curves": _curves, "attention": _attention, "network": _network}[subject](options, output)
    if options.json:
        show(strict_json(report | {"output": output}))
    elif output:
        show(f"wrote {output}")
    return 0


def _curves(options: argparse.Namespace, output: str | None) -> dict[str, Any]:
    from tfengine.commands.plot.charts import draw_curves
    from tfengine.commands.plot.curves import files_of, panels_of, read_figures
    from tfengine.commands.plot.terminal import draw_in_text

    if options.overrides and not any(map(is_config, options.runs)):
        raise UserError(f"++{min(options.overrides)} is for a config, and no RUN is one. Remove it.")
    files = {run: _files_in(run, options.overrides) if is_config(run) else files_of(run) for run in options.runs}
    figures = {run: read_figures(run, *own, by_step=options.steps) for run, own in files.items()}
    panels = panels_of(figures, options.figure or (), by_step=options.steps)
    if output:
        draw_curves(panels, output)
    elif not options.json:
        shown = [panel for panel in panels if options.figure or panel.is_score or panel.quantity == "learning_rate"]
        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        show(draw_in_text(shown or panels, min(shutil.get_terminal_size().columns, 120), coloured=coloured))
    curves = [
        {"run": curve.run, "figure": curve.name, f"{panel.axis}s": [*curve.points], "values": [*curve.points.values()]}
        for panel in panels
        for curve in panel.curves
    ]
    return {"curves": curves}


def _files_in(path: str, overrides: dict[str, str]) -> tuple[str | None, str | None]:
    from tfengine.compat.imports import legacy_imports
    from tfengine.config.checks.ignored_keys import refuse_ignored_keys
    from tfengine.config.keys.settings import read_settings
    from tfengine.config.loading import load_config
    from tfengine.monitoring.metrics_file import METRICS

    with legacy_imports(), contextlib.redirect_stdout(sys.stderr):
        config = load_config(path, overrides)
    refuse_ignored_keys(config, settings := read_settings(config), "plot")
    return settings.checkpoints.model + METRICS, settings.checkpoints.rate_file


def _attention(options: argparse.Namespace, output: str | None) -> dict[str, Any]:
    from tfengine.commands.plot.attention import attention_of
    from tfengine.commands.plot.heatmaps import draw_attention
    from tfengine.runner.run import run_for_output

    def work(job: "Job") -> dict[str, Any]:
        tag, layers = attention_of(job, options.data, options.seq, options.layer or ())
        if output:
            draw_attention(layers, f"sequence {tag}", output)
        return {"seq": tag, "layers": list(map(vars, layers))}

    return run_for_output(options.runs[0], options.overrides, "plot --attention", work)


def _network(options: argparse.Namespace, output: str | None) -> dict[str, Any]:
    from tfengine.commands.plot.diagram import draw_network
    from tfengine.commands.plot.network_graph import folded, graph_of
    from tfengine.runner.run import run_for_output

    def work(job: "Job") -> dict[str, Any]:
        graph = graph_of(job) if options.unfold else folded(graph_of(job))
        if output:
            count = sum(box.parameters for box in graph.boxes.values())
            draw_network(graph, f"{options.runs[0]}: {count:,} parameters", output)
        return asdict(graph)

    return run_for_output(options.runs[0], options.overrides, "plot --network", work)
