"""Draw learning curves with matplotlib."""

import math
from collections.abc import Sequence

from tfengine.commands.plot.curves import Panel, legend_labels
from tfengine.commands.plot.pictures import import_matplotlib, new_figure

_DASHES = ("-", ":", "-.")


def draw_curves(panels: Sequence[Panel], path: str) -> None:
    """Write a chart for each panel to a PNG or SVG file.

    Several runs differ in color, and their datasets in line style. The datasets of a single run differ in color.
    """
    labels, ticker = legend_labels(panels), import_matplotlib("ticker")
    runs = list(dict.fromkeys(run for run, _ in labels))
    datasets = list(dict.fromkeys(dataset for _, dataset in labels if dataset not in ("", "train")))
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = math.ceil(len(panels) / columns)
    with new_figure(path, 4.6 * columns, 3.3 * rows, layout="constrained") as figure:
        for number, panel in enumerate(panels, 1):
            axes, lines = figure.add_subplot(rows, columns, number), []
            for curve in panel.curves:
                dataset_index = datasets.index(curve.dataset) if curve.dataset in datasets else -1
                dashes = "--" if curve.dataset == "train" else _DASHES[max(dataset_index, 0) % len(_DASHES)]
                lines += axes.plot(
                    list(curve.points),
                    list(curve.points.values()),
                    color=f"C{runs.index(curve.run) if len(runs) > 1 else dataset_index + 1}",
                    linestyle=dashes if len(runs) > 1 else "-",
                    linewidth=1.4 if len(curve.points) < 200 else 0.8,
                    marker="." if len(curve.points) <= 40 else "",
                )
            axes.set(title=panel.quantity, xlabel=panel.axis)
            if panel.is_logarithmic:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            elif not panel.is_score:
                axes.set_ylim(0, 1.08 * max(max(curve.points.values()) for curve in panel.curves) or 1)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
            axes.grid(alpha=0.3)
            names = [labels[curve.run, curve.dataset] for curve in panel.curves]
            if any(names):
                axes.legend(lines, names)
