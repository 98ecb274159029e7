"""Read the figures of runs, and sort them into panels with one quantity each."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.errors import CheckpointError, UserError, suggest
from tfengine.monitoring.metrics_file import METRICS, read_metrics

RATES = ".learning_rates"
Figures = dict[str, dict[int, float]]
"""By name, the value at each epoch or step."""


@dataclass(frozen=True)
class Curve:
    run: str
    dataset: str
    name: str
    points: Mapping[int, float]
    """Only finite values."""


@dataclass(frozen=True)
class Panel:
    quantity: str
    axis: str
    curves: list[Curve] = field(default_factory=list)

    @property
    def is_score(self) -> bool:
        return self.quantity.startswith(("score", "error"))

    @property
    def is_logarithmic(self) -> bool:
        """On a linear scale, the first epochs of a loss would flatten all later ones."""
        values = [value for curve in self.curves for value in curve.points.values()]
        return self.quantity.startswith(("score", "gradient")) and 0 < 20 * min(values) < max(values)


def files_of(run: str) -> tuple[str | None, str | None]:
    """The file of figures and that of rates. `run` is one of them, the prefix of a model, or its folder."""
    if os.path.isfile(run):
        if ".jsonl" in Path(run.lower()).suffixes:
            return run, None
        try:
            read_history(run)
        except CheckpointError:
            raise UserError(
                f"{run}: is no whole learning-rate file. Name one, a config (.py, .config), a .jsonl file of figures, "
                "or a model's prefix or folder."
            ) from None
        return None, run
    if os.path.isdir(run):
        names = [str(path).removesuffix(end) for end in (METRICS, RATES) for path in Path(run).glob(f"*{end}")]
        if len(models := sorted(set(names))) > 1:
            raise UserError(f"{run}: holds several runs. Name those to draw: {', '.join(models)}.")
        run = models[0] if models else os.path.join(run, "model")
    return run + METRICS, run + RATES


def read_figures(run: str, metrics: str | None, rates: str | None, *, by_step: bool) -> Figures:
    """The rate file stands in for epochs that have no records, as those that RETURNN has trained."""
    figures: Figures = {}
    for epoch, known in read_history(rates).items() if rates and not by_step else ():
        for name, value in (known.scores | {"learning_rate": known.learning_rate}).items() if known.scores else ():
            figures.setdefault(name, {})[epoch] = value
    for record in read_metrics(metrics) if metrics and os.path.isfile(metrics) else ():
        if record.span == "epoch" and by_step and record.dataset == "train":
            continue
        for name, value in record.figures.items() if by_step or record.span == "epoch" else ():
            figures.setdefault(name, {})[record.step if by_step else record.epoch] = value
    if not figures:
        if metrics and os.path.isfile(metrics) and read_metrics(metrics):
            remedy = "Leave out --steps." if by_step else "No epoch is finished yet: pass --steps."
        else:
            remedy = "Leave out --steps." if by_step and rates and os.path.isfile(rates) else "Train first."
        raise UserError(f"{run}: there are no figures to draw in {metrics or rates}. {remedy}")
    return figures


def panels_of(runs: Mapping[str, Figures], wanted: Sequence[str], *, by_step: bool) -> list[Panel]:
    """`wanted` are names of figures such as "dev_error", or of quantities such as "error". By default all."""
    panels: dict[str, Panel] = {}
    known = set[str]()
    for run, figures in runs.items():
        for name in sorted(figures, key=lambda name: not name.startswith("train_")):
            dataset, quantity = (
                parts.groups() if (parts := re.match(r"(.+?)_((?:score|error).*)", name)) else ("", name)
            )
            points = {x: value for x, value in sorted(figures[name].items()) if math.isfinite(value)}
            known |= {name, quantity}
            if points and (not wanted or name in wanted or quantity in wanted):
                panel = panels.setdefault(quantity, Panel(quantity, "step" if by_step else "epoch"))
                panel.curves.append(Curve(run, dataset, name, points))
    if unknown := [name for name in wanted if name not in known]:
        raise UserError(f'--figure: there is no figure "{unknown[0]}". {suggest(unknown[0], known)}')
    if not panels:
        raise UserError(f"{', '.join(runs)}: no value is finite, so there is nothing to draw. Choose another --figure.")
    order = ("score", "error", "learning_rate", "gradient_norm", "")
    return sorted(
        panels.values(), key=lambda x: next(n for n, start in enumerate(order) if x.quantity.startswith(start))
    )


def labels_of(panels: Sequence[Panel]) -> dict[tuple[str, str], str]:
    """What the legend calls each pair of run and dataset."""
    curves = [curve for panel in panels for curve in panel.curves]
    is_one_run = len({curve.run for curve in curves}) == 1
    return {(x.run, x.dataset): x.dataset if is_one_run else f"{x.run} {x.dataset}".strip() for x in curves}
