"""Draw attention weights as heatmaps: a band for each layer, with a panel for each head."""

import math
from collections.abc import Sequence
from typing import Any

from tfengine.commands.plot.attention import Attention
from tfengine.commands.plot.pictures import import_matplotlib, new_figure
from tfengine.tables import escape_controls

_MAX_COLUMNS, _MAX_LABELS, _INCHES_PER_LABEL = 4, 60, 0.13


def draw_attention(layers: Sequence[Attention], title: str, path: str) -> None:
    """Write a heatmap [queries, keys] for each head of each layer to a PNG or SVG file."""
    columns = min(max(len(layer.weights) for layer in layers), _MAX_COLUMNS)
    rows = [math.ceil(len(layer.weights) / columns) for layer in layers]
    heights = [count * _panel_inches(layer.queries, 2.6) + 0.3 for count, layer in zip(rows, layers, strict=True)]
    width = columns * max(_panel_inches(layer.keys, 3.0 if columns > 1 else 5.0) for layer in layers) + 0.8
    with new_figure(path, width, sum(heights) + 0.4, layout="constrained") as figure:
        figure.suptitle(title)
        bands = figure.subfigures(len(layers), 1, height_ratios=heights, squeeze=False)[:, 0]
        for band, count, layer in zip(bands, rows, layers, strict=True):
            band.suptitle(layer.layer, weight="bold")
            for head, weights in enumerate(layer.weights):
                axes = band.add_subplot(count, columns, head + 1)
                image = axes.imshow(weights, aspect="auto", interpolation="nearest", vmin=0, vmax=layer.weights.max())
                axes.set(xlabel="attended position", ylabel="" if head % columns else "query")
                axes.set_title(f"head {head + 1}" if len(layer.weights) > 1 else "", size=9)
                _set_ticks(axes.xaxis, layer.keys, weights.shape[1])
                _set_ticks(axes.yaxis, layer.queries, weights.shape[0])
            band.colorbar(image, ax=band.axes, pad=0.01, aspect=30)


def _panel_inches(labels: list[str] | None, minimum: float) -> float:
    """Return the side length of a panel that leaves room for its tick labels."""
    return max(minimum, 0.9 + _INCHES_PER_LABEL * len(labels)) if labels and len(labels) <= _MAX_LABELS else minimum


def _set_ticks(axis: Any, labels: list[str] | None, size: int) -> None:
    """Write the labels along an axis of `size` positions, or numbers if there are no labels or too many."""
    if labels and len(labels) == size <= _MAX_LABELS:
        # matplotlib resets a tick's text whenever it draws, so `new_figure` cannot escape it.
        labels = [escape_controls(label).replace("\n", "\\n") for label in labels]
        is_rotated = axis.axis_name == "x" and max(map(len, labels)) > 1
        axis.set_ticks(range(size), labels, size=8, rotation=90 if is_rotated else 0)
    else:
        axis.set_major_locator(import_matplotlib("ticker").MaxNLocator(5, integer=True, min_n_ticks=1))
