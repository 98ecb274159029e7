"""Learning curves as text. Each has a character of its own, so they need no colour."""

from collections.abc import Sequence

import numpy as np

from tfengine.commands.plot.curves import Curve, Panel, labels_of
from tfengine.tables import escape_controls

_MARKS, _COLOURS = "o*+x#@%&", (34, 33, 32, 31, 35, 36)
_MARGIN = 10


def draw_in_text(panels: Sequence[Panel], width: int, *, coloured: bool) -> str:
    labels = labels_of(panels)
    return "\n\n".join("\n".join(_panel(panel, labels, max(width - _MARGIN - 2, 20), coloured)) for panel in panels)


def _panel(panel: Panel, labels: dict[tuple[str, str], str], width: int, coloured: bool) -> list[str]:
    scale, unscale = (np.log, np.exp) if panel.is_logarithmic else (np.asarray, np.asarray)
    places = [x for curve in panel.curves for x in curve.points]
    values = scale([value for curve in panel.curves for value in curve.points.values()])
    first, last, low, high = min(places), max(places), values.min(), values.max()
    height = 1 if low == high else 13 if panel.is_score else 5
    grid, legend, drawn = np.full((height, width), " ", object), [], []

    def rows_of(heights: np.ndarray) -> np.ndarray:
        return np.rint((high - heights) / (high - low or 1) * (height - 1)).astype(int)

    for number, curve in enumerate(panel.curves):
        paint = f"\x1b[{_COLOURS[number % len(_COLOURS)]}m{{}}\x1b[0m".format if coloured else str
        columns = np.rint((np.array(list(curve.points)) - first) / (last - first or 1) * (width - 1)).astype(int)
        columns, groups = np.unique(columns, return_inverse=True)  # points that share a column show as their mean
        heights = np.bincount(groups, scale(list(curve.points.values()))) / np.bincount(groups)
        between = np.arange(columns[0], columns[-1])
        grid[rows_of(np.interp(between, columns, heights)), between] = paint(".")
        drawn.append((rows_of(heights), columns, mark := paint(_MARKS[number % len(_MARKS)])))
        legend.append(f"{'':{_MARGIN}} {mark} {_summary(curve, labels[curve.run, curve.dataset], panel)}")
    for rows, columns, mark in drawn:
        grid[rows, columns] = mark
    levels = unscale(np.linspace(high, low, height))
    ticks = [f"{level:.4g}" if row % (3 if panel.is_score else 2) == 0 else "" for row, level in enumerate(levels)]
    return [
        escape_controls(panel.quantity) + " (log scale)" * panel.is_logarithmic,
        *(f"{tick:>{_MARGIN - 1}} |{''.join(row)}".rstrip() for tick, row in zip(ticks, grid, strict=True)),
        f"{'':{_MARGIN}}+{'-' * width}",
        f"{panel.axis:>{_MARGIN - 1}}  {first}" + (str(last).rjust(width - len(str(first))) if last > first else ""),
        *legend,
    ]


def _summary(curve: Curve, label: str, panel: Panel) -> str:
    text = f"{escape_controls(label)}: " * bool(label) + f"last {list(curve.points.values())[-1]:.4g}"
    best = min(curve.points, key=curve.points.__getitem__)
    return text + f", best {curve.points[best]:.4g} at {panel.axis} {best}" * panel.is_score
