"""A network as a picture. All lengths are inches, and y grows downwards."""

import itertools
from typing import Any

from tfengine.commands.plot.layout import Layout, lay_out
from tfengine.commands.plot.network_graph import Arrow, Box, Graph
from tfengine.commands.plot.pictures import library, picture

_PITCH, _HALF, _MARGIN, _HEADER, _LETTER = 0.62, 0.18, 0.35, 0.75, 0.066
_FILLS = {"data": "#d5ecd0", "with parameters": "#d3e4f7", "without": "#f4f4f4", "with a loss": "#fbdcc4"}
_INKS = {"": "#555555", "from the step before": "#c23b22", "to the next block": "#6a3d9a"}


def draw_network(graph: Graph, title: str, path: str) -> None:
    patches = library("patches")
    widths = {name: max(1.2 * len(box.name), len(_details(box))) * _LETTER + 0.2 for name, box in graph.boxes.items()}
    layout = lay_out(graph, widths)
    edges = [x + side * widths[name] / 2 for name, (x, _) in layout.places.items() for side in (-1, 1)]
    edges += [x for route in layout.routes.values() for x, _ in route]
    width, middle = max(max(edges) - min(edges) + 2 * _MARGIN, 7), (max(edges) + min(edges)) / 2
    left, bottom = middle - width / 2, max(row for _, row in layout.places.values()) * _PITCH + _MARGIN + _HALF
    with picture(path, width, bottom + _HALF + _HEADER) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(left, left + width), ylim=(bottom, -_HALF - _HEADER))
        axes.set_axis_off()
        for loop in dict.fromkeys(box.loop for box in graph.boxes.values() if box.loop):
            rows = [layout.places[name][1] for name, box in graph.boxes.items() if box.loop == loop]
            top, height = (min(rows) - 0.48) * _PITCH, (max(rows) - min(rows) + 0.96) * _PITCH
            axes.add_artist(patches.Rectangle((left + 0.05, top), width - 0.1, height, fc="#fffbe8", ec="#c9b458"))
            axes.text(left + 0.1, top + 0.08, f"loop {loop}", va="top", rotation=90, color="#7a6a1f", weight="bold")
        for arrow in graph.arrows:
            _draw_arrow(axes, arrow, layout, widths)
        for name, box in graph.boxes.items():
            x, y = layout.places[name][0], layout.places[name][1] * _PITCH
            for shift in (0.05, 0) if box.repeats > 1 else (0,):
                corner = (x - widths[name] / 2 + shift, y - _HALF + shift)
                style = {"boxstyle": "round,pad=0,rounding_size=0.05", "fc": _fill(box), "ec": "#777777", "lw": 0.7}
                axes.add_artist(patches.FancyBboxPatch(corner, widths[name], 2 * _HALF, zorder=2, **style))
            axes.text(x, y - 0.07, box.name, ha="center", va="center", size=8.5, weight="bold")
            axes.text(x, y + 0.09, _details(box), ha="center", va="center", size=8)
        keys = [patches.Patch(fc=fill, ec="#777777", label=label) for label, fill in _FILLS.items()]
        for kind in dict.fromkeys(filter(None, map(_kind, graph.arrows))):
            keys.append(library("lines").Line2D([], [], color=_INKS[kind], linestyle="--", label=kind))
        style = {"frameon": False, "fontsize": 8, "columnspacing": 1, "handlelength": 1.5, "handletextpad": 0.4}
        axes.legend(handles=keys, title=title, loc="upper center", ncols=len(keys), **style)


def _details(box: Box) -> str:
    parts = [box.layer_class, box.shape, f"{box.parameters:,}" * bool(box.parameters), box.loss and f"loss {box.loss}"]
    return "  ".join(filter(None, parts))


def _fill(box: Box) -> str:
    kind = "with a loss" if box.loss else "with parameters" if box.parameters else "without"
    return _FILLS["data" if box.layer_class == "input" else kind]


def _kind(arrow: Arrow) -> str:
    return "from the step before" if arrow.is_delayed else "to the next block" if arrow.is_to_next_block else ""


def _draw_arrow(axes: Any, arrow: Arrow, layout: Layout, widths: dict[str, float]) -> None:
    """It leaves the bottom of one box and enters the top of the other, and changes course only between rows."""
    (source_x, source_row), (target_x, target_row) = layout.places[arrow.source], layout.places[arrow.target]
    route, down = layout.routes[arrow], 1 if source_row < target_row else -1
    passes = [(x, row * _PITCH + side * _HALF) for x, row in route for side in (-1, 1)][::down]

    def port(name: str, x: float, towards: float) -> float:
        return x + min(max((towards - x) / 4, -0.35 * widths[name]), 0.35 * widths[name])

    start = port(arrow.source, source_x, passes[0][0] if passes else target_x), source_row * _PITCH + _HALF
    end = port(arrow.target, target_x, passes[-1][0] if passes else source_x), target_row * _PITCH - _HALF
    headings = [1, *[down] * len(passes), 1]
    points, reach = [start], (_PITCH - 2 * _HALF) * 0.6
    for (one, leaving), (other, arriving) in itertools.pairwise(zip([start, *passes, end], headings, strict=True)):
        points += [(one[0], one[1] + leaving * reach), (other[0], other[1] - arriving * reach), other]
    path, ink = library("path").Path, _INKS[_kind(arrow)]
    curve = path(points, [path.MOVETO] + [path.CURVE4] * (len(points) - 1))
    patches = library("patches")
    axes.add_artist(patches.PathPatch(curve, fc="none", ec=ink, lw=0.9, linestyle="--" if _kind(arrow) else "-"))
    head = [end, (end[0] - 0.035, end[1] - 0.075), (end[0] + 0.035, end[1] - 0.075)]
    axes.add_artist(patches.Polygon(head, fc=ink, ec="none"))
