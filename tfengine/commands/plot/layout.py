"""Place a graph's boxes in rows, so that arrows point down and seldom cross. A loop has its rows to itself."""

import graphlib
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from tfengine.commands.plot.network_graph import Arrow, Graph

_GAP, _SWEEPS = 0.22, 12
T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    places: dict[str, tuple[float, int]]
    """Each box's centre, and its row."""
    routes: dict[Arrow, list[tuple[float, int]]]
    """Where an arrow passes the rows between its ends, from the top. One that points up also passes its ends."""


def lay_out(graph: Graph, widths: Mapping[str, float]) -> Layout:
    row_of: dict[Hashable, int] = dict(_rows(graph).items())
    above, below, beside = (defaultdict[Hashable, list[Hashable]](list) for _ in range(3))
    chains: dict[Arrow, list[Hashable]] = {}
    for arrow in graph.arrows:
        start, end = row_of[arrow.source], row_of[arrow.target]
        rows = range(start + 1, end) if start < end else range(end, start + 1)
        # Arrows from one box run together until they part.
        chain = chains[arrow] = [(arrow.source, arrow.is_delayed, start < end, row) for row in rows]
        row_of.update(zip(chain, rows, strict=True))
        for upper, lower in itertools.pairwise([arrow.source, *chain, arrow.target] if start < end else chain):
            if upper not in above[lower]:
                above[lower].append(upper)
                below[upper].append(lower)
        if start >= end:
            above[chain[0]].append(arrow.target)
            below[chain[-1]].append(arrow.source)
            beside[arrow.target].append(chain[0])
            beside[arrow.source].append(chain[-1])
    lines: list[list[Hashable]] = [[] for _ in range(max(row_of.values()) + 1)]
    for item, row in row_of.items():
        lines[row].append(item)
    size: dict[Hashable, float] = defaultdict(float, widths.items())
    x: dict[Hashable, float] = {}
    for line in lines:
        x.update(zip(line, _packed([0.0] * len(line), [size[item] for item in line]), strict=True))
    for sweep in range(3 * _SWEEPS):
        sides = [above, below, beside] if sweep >= _SWEEPS else [below] if sweep % 2 else [above]
        for line in reversed(lines) if sweep % 2 else lines:
            wish = {item: statistics.fmean([x[n] for side in sides for n in side[item]] or [x[item]]) for item in line}
            if sweep < _SWEEPS:  # the later sweeps only straighten
                line.sort(key=wish.__getitem__)
            x.update(zip(line, _packed([wish[item] for item in line], [size[item] for item in line]), strict=True))
    for arrow, chain in sorted(chains.items(), key=lambda entry: len(entry[1])) * 3:
        _straighten(chain, [lines[row_of[item]] for item in chain], x, size, towards=x[arrow.target])
    return Layout(
        {path: (x[path], row_of[path]) for path in graph.boxes},
        {arrow: [(x[item], row_of[item]) for item in chain] for arrow, chain in chains.items()},
    )


def _straighten(
    chain: list[Hashable],
    lines: list[list[Hashable]],
    x: dict[Hashable, float],
    size: Mapping[Hashable, float],
    *,
    towards: float,
) -> None:
    """Give an arrow's way one place for as many rows as its neighbours allow."""
    stretch, low, high = list[Hashable](), -math.inf, math.inf
    for item, line in zip(chain, lines, strict=True):
        place = line.index(item)
        left = max((x[other] + size[other] / 2 + _GAP / 2 for other in line[:place]), default=-math.inf)
        right = min((x[other] - size[other] / 2 - _GAP / 2 for other in line[place + 1 :]), default=math.inf)
        if max(low, left) > min(high, right):
            stretch, low, high = [], -math.inf, math.inf
        stretch, low, high = [*stretch, item], max(low, left), min(high, right)
        x.update(dict.fromkeys(stretch, min(max(towards, low), high)))


def _rows(graph: Graph) -> dict[str, int]:
    sources: dict[str, list[str]] = {path: [] for path in graph.boxes}
    for arrow in graph.arrows:
        if not (arrow.is_delayed or arrow.is_to_next_block):
            sources[arrow.target].append(arrow.source)
    rows, sections = dict[str, int](), _sections(graph, sources)
    for section in sections:
        top = max(rows.values(), default=-1) + 1
        for path in section:
            rows[path] = max([top, *(rows[source] + 1 for source in sources[path] if source in rows)])
        # A layer moves down to where it is needed, which shortens the arrows.
        bottom, readers = max(rows.values()), defaultdict(list)
        for path, own in sources.items():
            for source in own:
                readers[source].append(path)
        for path in reversed(section):
            if readers[path] and len(sources[path]) <= len(readers[path]):
                rows[path] = max(rows[path], min(rows.get(reader, bottom + 1) for reader in readers[path]) - 1)
    return rows


def _sections(graph: Graph, sources: Mapping[str, list[str]]) -> list[list[str]]:
    """The layers of each loop and those between the loops, each after what it reads."""
    unit_of = {path: (box.loop is not None, box.loop or path) for path, box in graph.boxes.items()}
    members: dict[tuple[bool, str], list[str]] = defaultdict(list)
    needs: dict[tuple[bool, str], list[tuple[bool, str]]] = defaultdict(list)
    for path in _sorted(sources):
        members[unit_of[path]].append(path)
        needs[unit_of[path]] += [unit_of[source] for source in sources[path] if unit_of[source] != unit_of[path]]
    runs = itertools.groupby(_sorted(needs), lambda unit: unit[0] and unit[1])
    return [[path for unit in units for path in members[unit]] for _, units in runs]


def _sorted(needs: Mapping[T, list[T]]) -> list[T]:
    """Folding can close a circle. Then the given order has to do."""
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        return list(needs)


def _packed(wishes: list[float], widths: list[float]) -> list[float]:
    """The places nearest to the wishes at which nothing overlaps: neighbours that would, move as one."""
    steps = [(left + right) / 2 + _GAP for left, right in itertools.pairwise(widths)]
    offsets = list(itertools.accumulate(steps, initial=0.0))
    groups: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        groups.append([wish - offset])
        while len(groups) > 1 and statistics.fmean(groups[-2]) > statistics.fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    shifts = [shift for group in groups for shift in [statistics.fmean(group)] * len(group)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=False)]
