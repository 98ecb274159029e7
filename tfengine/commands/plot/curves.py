"""Read the metrics of training runs, and group them into panels with one quantity each."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.config.keys.measures import MEASURES, split_measure
from tfengine.errors import CheckpointError, UserError, suggest
from tfengine.monitoring.metrics_file import METRICS, read_metrics

RATES = ".learning_rates"
Metrics = dict[str, dict[int, float]]
"""For each metric's name, its value at each epoch or step."""


@dataclass(frozen=True)
class Curve:
    """One metric of one run, such as its "dev_score"."""

    run: str
    dataset: str
    name: str
    points: Mapping[int, float]
    """The finite values, by epoch or step."""


@dataclass(frozen=True)
class Panel:
    """The curves of one quantity, such as "score", over the `axis` "epoch" or "step"."""

    quantity: str
    axis: str
    curves: list[Curve] = field(default_factory=list)

    @property
    def is_score(self) -> bool:
        return self.quantity.startswith(("score", "error")) or self.quantity in MEASURES

    @property
    def is_logarithmic(self) -> bool:
        """Whether the values span so wide a range that the first epochs would flatten the rest on a linear scale."""
        values = [value for curve in self.curves for value in curve.points.values()]
        return self.quantity.startswith(("score", "gradient")) and 0 < 20 * min(values) < max(values)


def find_metric_files(run: str) -> tuple[str | None, str | None]:
    """Return a run's metrics file and learning-rate file. `run` is one of them, a model's prefix, or its folder."""
    if os.path.isfile(run):
        if ".jsonl" in Path(run.lower()).suffixes:
            return run, None
        try:
            read_history(run)
        except CheckpointError:
            raise UserError(
                f"{run}: is not a valid learning-rate file. Name one, a config (.py, .config), a metrics .jsonl, "
                "or a model's prefix or folder."
            ) from None
        return None, run
    if os.path.isdir(run):
        names = [str(path).removesuffix(end) for end in (METRICS, RATES) for path in Path(run).glob(f"*{end}")]
        models = sorted(set(names))
        if len(models) > 1:
            raise UserError(f"{run}: holds several runs. Name those to draw: {', '.join(models)}.")
        run = models[0] if models else os.path.join(run, "model")
    return run + METRICS, run + RATES


def read_curves(run: str, metrics_file: str | None, rate_file: str | None, *, by_step: bool) -> Metrics:
    """Read a run's metrics. The learning-rate file supplies the epochs without records, such as RETURNN's."""
    metrics: Metrics = {}
    if rate_file and not by_step:
        for epoch, entry in read_history(rate_file).items():
            if entry.scores:
                for name, value in (entry.scores | {"learning_rate": entry.learning_rate}).items():
                    metrics.setdefault(name, {})[epoch] = value
    records = read_metrics(metrics_file) if metrics_file and os.path.isfile(metrics_file) else []
    for record in records:
        is_epoch_mean = record.span == "epoch"
        if by_step and is_epoch_mean and record.dataset == "train":
            continue
        if by_step or is_epoch_mean:
            for name, value in record.figures.items():
                metrics.setdefault(name, {})[record.step if by_step else record.epoch] = value
    if metrics:
        return metrics
    if by_step and (records or (rate_file and os.path.isfile(rate_file))):
        remedy = "Leave out --steps."
    elif records:
        remedy = "No epoch is finished yet: pass --steps."
    else:
        remedy = "Train first."
    raise UserError(f"{run}: there are no metrics to draw in {metrics_file or rate_file}. {remedy}")


def group_into_panels(runs: Mapping[str, Metrics], wanted: Sequence[str], *, by_step: bool) -> list[Panel]:
    """Return a panel for each quantity. `wanted` selects metrics such as "dev_error" or quantities such as "error"."""
    panels: dict[str, Panel] = {}
    known = set[str]()
    for run, metrics in runs.items():
        for name in sorted(metrics, key=lambda name: not name.startswith("train_")):
            parts = re.match(r"(.+?)_((?:score|error).*)", name)
            dataset, quantity = parts.groups() if parts else split_measure(name) or ("", name)
            points = {x: value for x, value in sorted(metrics[name].items()) if math.isfinite(value)}
            known |= {name, quantity}
            if points and (not wanted or name in wanted or quantity in wanted):
                panel = panels.setdefault(quantity, Panel(quantity, "step" if by_step else "epoch"))
                panel.curves.append(Curve(run, dataset, name, points))
    for name in wanted:
        if name not in known:
            raise UserError(f'--figure: there is no metric "{name}". {suggest(name, known)}')
    if not panels:
        raise UserError(f"{', '.join(runs)}: no value is finite, so there is nothing to draw. Choose another --figure.")
    return sorted(panels.values(), key=_panel_position)


def _panel_position(panel: Panel) -> int:
    order = ("score", "error", "learning_rate", "gradient_norm")
    return next((position for position, start in enumerate(order) if panel.quantity.startswith(start)), len(order))


def legend_labels(panels: Sequence[Panel]) -> dict[tuple[str, str], str]:
    """Return the legend's text for each pair of run and dataset."""
    curves = [curve for panel in panels for curve in panel.curves]
    is_one_run = len({curve.run for curve in curves}) == 1
    return {(x.run, x.dataset): x.dataset if is_one_run else f"{x.run} {x.dataset}".strip() for x in curves}
