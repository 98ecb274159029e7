"""Draw learning curves as text. Each curve has its own character, so color is optional."""

from collections.abc import Sequence

import numpy as np

from tfengine.commands.plot.curves import Curve, Panel, legend_labels
from tfengine.config.keys.measures import as_cost
from tfengine.tables import escape_controls

_MARKS, _COLORS = "o*+x#@%&", (34, 33, 32, 31, 35, 36)
_MARGIN = 10


def draw_in_text(panels: Sequence[Panel], width: int, *, use_color: bool) -> str:
    """Return the panels as text that is `width` columns wide."""
    labels = legend_labels(panels)
    return "\n\n".join(
        "\n".join(_panel_lines(panel, labels, max(width - _MARGIN - 2, 20), use_color)) for panel in panels
    )


def _panel_lines(panel: Panel, labels: dict[tuple[str, str], str], width: int, use_color: bool) -> list[str]:
    """Return one panel as lines: its title, a grid of `width` columns with the curves, the x axis and the legend."""
    scale, unscale = (np.log, np.exp) if panel.is_logarithmic else (np.asarray, np.asarray)
    places = [x for curve in panel.curves for x in curve.points]
    values = scale([value for curve in panel.curves for value in curve.points.values()])
    first, last, low, high = min(places), max(places), values.min(), values.max()
    height = 13 if panel.is_score else 5
    if low == high:
        height = 1
    grid, legend, drawn = np.full((height, width), " ", object), [], []

    def rows_of(heights: np.ndarray) -> np.ndarray:
        return np.rint((high - heights) / (high - low or 1) * (height - 1)).astype(int)

    for number, curve in enumerate(panel.curves):
        paint = f"\x1b[{_COLORS[number % len(_COLORS)]}m{{}}\x1b[0m".format if use_color else str
        columns = np.rint((np.array(list(curve.points)) - first) / (last - first or 1) * (width - 1)).astype(int)
        columns, groups = np.unique(columns, return_inverse=True)  # points that share a column show as their mean
        heights = np.bincount(groups, scale(list(curve.points.values()))) / np.bincount(groups)
        between = np.arange(columns[0], columns[-1])
        grid[rows_of(np.interp(between, columns, heights)), between] = paint(".")
        mark = paint(_MARKS[number % len(_MARKS)])
        drawn.append((rows_of(heights), columns, mark))
        legend.append(f"{'':{_MARGIN}} {mark} {_legend_entry(curve, labels[curve.run, curve.dataset], panel)}")
    for rows, columns, mark in drawn:
        grid[rows, columns] = mark
    levels = unscale(np.linspace(high, low, height))
    rows_per_tick = 3 if panel.is_score else 2
    ticks = [f"{level:.4g}" if row % rows_per_tick == 0 else "" for row, level in enumerate(levels)]
    title = escape_controls(panel.quantity)
    if panel.is_logarithmic:
        title += " (log scale)"
    return [
        title,
        *(f"{tick:>{_MARGIN - 1}} |{''.join(row)}".rstrip() for tick, row in zip(ticks, grid, strict=True)),
        f"{'':{_MARGIN}}+{'-' * width}",
        f"{panel.axis:>{_MARGIN - 1}}  {first}" + (str(last).rjust(width - len(str(first))) if last > first else ""),
        *legend,
    ]


def _legend_entry(curve: Curve, label: str, panel: Panel) -> str:
    """Return a curve's label with its last value and, for a score, its best value."""
    text = f"last {list(curve.points.values())[-1]:.4g}"
    if label:
        text = f"{escape_controls(label)}: {text}"
    if panel.is_score:
        best = min(curve.points, key=lambda place: as_cost(curve.name, curve.points[place]))
        text += f", best {curve.points[best]:.4g} at {panel.axis} {best}"
    return text
