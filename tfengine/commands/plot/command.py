"""The three kinds of plot. Each function collects its data, and draws it if `output` names a file."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tfengine.commands.arguments import is_config
from tfengine.commands.plot.attention import compute_attention
from tfengine.commands.plot.charts import draw_curves
from tfengine.commands.plot.curves import Panel, find_metric_files, group_into_panels, read_curves
from tfengine.commands.plot.diagram import draw_network, import_graphviz
from tfengine.commands.plot.heatmaps import draw_attention
from tfengine.commands.plot.network_graph import fold_repeated_blocks, network_graph
from tfengine.commands.plot.pictures import image_format, import_matplotlib
from tfengine.errors import UserError
from tfengine.monitoring.metrics_file import METRICS
from tfengine.runner.jobs import run_inference_command
from tfengine.runner.opening import open_config
from tfengine.runtime.job import Job


def plot_curves(
    runs: Sequence[str], overrides: dict[str, str], metrics: Sequence[str], *, by_step: bool, output: str | None
) -> list[Panel]:
    """Return the learning curves of the runs, grouped by quantity. `metrics` selects some of them by name."""
    if output:
        image_format(output)
        import_matplotlib()
    if overrides and not any(map(is_config, runs)):
        raise UserError(f"++{min(overrides)} is for a config, and no RUN is one. Remove it.")
    curves = {}
    for run in runs:
        files = _metric_files_of_config(run, overrides) if is_config(run) else find_metric_files(run)
        curves[run] = read_curves(run, *files, by_step=by_step)
    panels = group_into_panels(curves, metrics, by_step=by_step)
    if output:
        draw_curves(panels, output)
    return panels


def plot_attention(
    path: str,
    overrides: dict[str, str],
    *,
    data: str | None,
    seq: str | None,
    layers: Sequence[str],
    output: str | None,
) -> dict[str, Any]:
    """Return the tag of one sequence, and the attention weights on it of the layers that match `layers`."""
    if output:
        image_format(output)
        import_matplotlib()

    def task(job: Job) -> dict[str, Any]:
        tag, attention = compute_attention(job, data, seq, layers)
        if output:
            draw_attention(attention, f"sequence {tag}", output)
        return {"seq": tag, "layers": [vars(layer) for layer in attention]}

    return run_inference_command(path, overrides, "plot --attention", task)


def plot_network(path: str, overrides: dict[str, str], *, unfold: bool, output: str | None) -> dict[str, Any]:
    """Return the boxes and arrows of the network's diagram."""
    if output:
        image_format(output)
        import_graphviz()

    def task(job: Job) -> dict[str, Any]:
        graph = network_graph(job)
        if not unfold:
            graph = fold_repeated_blocks(graph)
        if output:
            parameters = sum(box.parameters for box in graph.boxes.values())
            draw_network(graph, f"{path}: {parameters:,} parameters", output)
        return asdict(graph)

    return run_inference_command(path, overrides, "plot --network", task)


def _metric_files_of_config(path: str, overrides: dict[str, str]) -> tuple[str | None, str | None]:
    with open_config(path, overrides) as opened:
        checkpoints = opened.read_settings("plot").checkpoints
    return checkpoints.model + METRICS, checkpoints.rate_file
