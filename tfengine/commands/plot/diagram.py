"""Draw a network's graph with Graphviz."""

import contextlib
import html
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfengine.commands.plot.network_graph import Arrow, Box, Graph
from tfengine.commands.plot.pictures import DPI, MAX_PIXELS, image_format, import_matplotlib
from tfengine.extras import import_extra
from tfengine.files import discard_stderr, write_atomically
from tfengine.tables import escape_controls

_FONT = "DejaVu Sans"
_FILL_COLORS = {"data": "#d5ecd0", "with parameters": "#d3e4f7", "without": "#f4f4f4", "with a loss": "#fbdcc4"}
_BACKWARD_COLORS = {"from the previous step": "#c23b22", "to the next block": "#6a3d9a"}


def import_graphviz() -> Any:
    """Import pygraphviz, whose wheels include Graphviz."""
    return import_extra("pygraphviz", "plot", "a diagram", install='"pygraphviz>=2"')


def draw_network(graph: Graph, title: str, path: str) -> None:
    """Write the diagram to a PNG or SVG file. Data flows downwards, and each loop has a frame around its layers."""
    diagram = import_graphviz().AGraph(directed=True, strict=False, name="network")
    diagram.graph_attr.update(
        label=_heading(graph, title), labelloc="t", fontname=_FONT, fontsize=10, ranksep=0.25, nodesep=0.25, pad=0.2
    )
    diagram.node_attr.update(
        shape="box", style="rounded,filled", color="#777777", fontname=_FONT, fontsize=9, height=0.3, margin="0.1,0.04"
    )
    diagram.edge_attr.update(color="#555555", arrowsize=0.6)
    # Layer names appear only in escaped labels, never as Graphviz identifiers.
    node_ids = {name: f"layer{number}" for number, name in enumerate(graph.boxes)}
    for name, box in graph.boxes.items():
        borders = 2 if box.repeats > 1 else 1
        diagram.add_node(node_ids[name], label=_box_label(box), fillcolor=_fill_color(box), peripheries=borders)
    loops = dict.fromkeys(box.loop for box in graph.boxes.values() if box.loop)
    for number, loop in enumerate(loops):
        members = [node_ids[name] for name, box in graph.boxes.items() if box.loop == loop]
        frame = diagram.add_subgraph(members, name=f"cluster{number}")
        frame.graph_attr.update(
            label=f"<<b>loop {_escape(loop)}</b>>", labeljust="l", bgcolor="#fffbe8", color="#c9b458"
        )
    for arrow in graph.arrows:
        source, target, kind = node_ids[arrow.source], node_ids[arrow.target], _backward_kind(arrow)
        if kind:  # reversed for the layout, so that it does not pull its target below its source
            diagram.add_edge(target, source, dir="back", style="dashed", color=_BACKWARD_COLORS[kind])
        else:
            diagram.add_edge(source, target)
    file_format = image_format(path)
    if file_format == "png":
        diagram.graph_attr.update(dpi=DPI, size=MAX_PIXELS / DPI)
    with _matplotlib_fonts(), discard_stderr():  # the bundled Fontconfig warns about newer settings of the system
        image = diagram.draw(format=file_format, prog="dot")
    write_atomically(path, image)


@contextlib.contextmanager
def _matplotlib_fonts() -> Iterator[None]:
    """Offer Graphviz the fonts of matplotlib besides the system's, since a container often has no fonts at all."""
    if "FONTCONFIG_FILE" in os.environ:
        yield
        return
    fonts = Path(import_matplotlib().get_data_path(), "fonts", "ttf")
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "fonts.conf")
        settings.write_text(
            '<fontconfig><include ignore_missing="yes">/etc/fonts/fonts.conf</include>'
            f"<dir>{html.escape(str(fonts))}</dir><cachedir>{html.escape(folder)}</cachedir></fontconfig>"
        )
        os.environ["FONTCONFIG_FILE"] = str(settings)
        try:
            yield
        finally:
            del os.environ["FONTCONFIG_FILE"]


def _escape(text: str) -> str:
    """Escape a user's text for an HTML-like label, in which Graphviz also expands sequences such as `\\N`."""
    printable = escape_controls(text).replace("\n", "\\n")
    return html.escape(printable.replace("\\", "\\\\")) or " "


def _heading(graph: Graph, title: str) -> str:
    """Return the label above the diagram: the title, and a legend of the colors."""
    cells = [f'<td bgcolor="{color}">{meaning}</td>' for meaning, color in _FILL_COLORS.items()]
    kinds = {_backward_kind(arrow) for arrow in graph.arrows}
    for kind, color in _BACKWARD_COLORS.items():
        if kind in kinds:
            cells.append(f'<td><font color="{color}">- - {kind}</font></td>')
    title_row = f'<tr><td colspan="{len(cells)}"><b>{_escape(title)}</b></td></tr>'
    return f'<<table border="0" cellspacing="6" cellpadding="3">{title_row}<tr>{"".join(cells)}</tr></table>>'


def _box_label(box: Box) -> str:
    details = [box.layer_class, box.shape]
    if box.parameters:
        details.append(f"{box.parameters:,}")
    if box.loss:
        details.append(f"loss {box.loss}")
    return f"<<b>{_escape(box.name)}</b><br/>{_escape('  '.join(details))}>"


def _fill_color(box: Box) -> str:
    if box.layer_class == "input":
        return _FILL_COLORS["data"]
    if box.loss:
        return _FILL_COLORS["with a loss"]
    return _FILL_COLORS["with parameters" if box.parameters else "without"]


def _backward_kind(arrow: Arrow) -> str | None:
    """Return the legend's name for an arrow that closes a cycle, or None for an ordinary arrow."""
    if arrow.is_delayed:
        return "from the previous step"
    return "to the next block" if arrow.is_to_next_block else None
