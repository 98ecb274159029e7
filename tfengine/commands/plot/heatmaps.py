"""Attention weights as a picture: a band for each layer, with a panel for each head."""

import math
from collections.abc import Sequence
from typing import Any

from tfengine.commands.plot.attention import Attention
from tfengine.commands.plot.pictures import library, picture
from tfengine.tables import escape_controls

_MOST_COLUMNS, _MOST_LABELS, _INCHES_PER_LABEL = 4, 60, 0.13


def draw_attention(layers: Sequence[Attention], title: str, path: str) -> None:
    columns = min(max(len(layer.weights) for layer in layers), _MOST_COLUMNS)
    rows = [math.ceil(len(layer.weights) / columns) for layer in layers]
    heights = [count * _extent(layer.queries, 2.6) + 0.3 for count, layer in zip(rows, layers, strict=True)]
    width = columns * max(_extent(layer.keys, 3.0 if columns > 1 else 5.0) for layer in layers) + 0.8
    with picture(path, width, sum(heights) + 0.4, layout="constrained") as figure:
        figure.suptitle(title)
        bands = figure.subfigures(len(layers), 1, height_ratios=heights, squeeze=False)[:, 0]
        for band, count, layer in zip(bands, rows, layers, strict=True):
            band.suptitle(layer.layer, weight="bold")
            for head, weights in enumerate(layer.weights):
                axes = band.add_subplot(count, columns, head + 1)
                image = axes.imshow(weights, aspect="auto", interpolation="nearest", vmin=0, vmax=layer.weights.max())
                axes.set(xlabel="attended position", ylabel="" if head % columns else "query")
                axes.set_title(f"head {head + 1}" if len(layer.weights) > 1 else "", size=9)
                _label(axes.xaxis, layer.keys, weights.shape[1])
                _label(axes.yaxis, layer.queries, weights.shape[0])
            band.colorbar(image, ax=band.axes, pad=0.01, aspect=30)


def _extent(labels: list[str] | None, least: float) -> float:
    return max(least, 0.9 + _INCHES_PER_LABEL * len(labels)) if labels and len(labels) <= _MOST_LABELS else least


def _label(axis: Any, labels: list[str] | None, size: int) -> None:
    if labels and len(labels) == size <= _MOST_LABELS:
        # A tick takes its text anew at each drawing, so `picture` cannot escape it.
        labels = [escape_controls(label).replace("\n", "\\n") for label in labels]
        is_turned = axis.axis_name == "x" and max(map(len, labels)) > 1
        axis.set_ticks(range(size), labels, size=8, rotation=90 * is_turned)
    else:
        axis.set_major_locator(library("ticker").MaxNLocator(5, integer=True, min_n_ticks=1))
