"""Decide what runs inside a loop. All else runs before or after it, on whole sequences."""

import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from tfengine.errors import NetworkError
from tfengine.network.plan.nodes import Node
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.tensor import Dim, Tensor


@dataclass(frozen=True)
class LoopBody:
    """The nodes of one loop that run step by step. A plain path in `items` is a node."""

    loop: str
    items: Sequence["str | LoopBody"]

    def paths(self) -> list[str]:
        return [path for item in self.items for path in (item.paths() if isinstance(item, LoopBody) else [item])]


def changing_axes(nodes: Mapping[str, Node], extern_data: Mapping[str, Tensor]) -> set[Dim]:
    """The dynamic axes that get their lengths anew in each step of a loop."""
    known, changing = {root for x in extern_data.values() for root in _roots(x)}, set[Dim]()
    for node in nodes.values():
        if not node.parsed.delayed:  # what it holds back comes later
            if node.parsed.loops and (not _can_leave(node) or _touches(node, nodes, changing)):
                changing |= _roots(node.output) - known
            known |= _roots(node.output)
    return changing


def _roots(x: Tensor) -> set[Dim]:
    return {root for dim in x.dims for root in dim.dynamic_roots()}


def _touches(node: Node, nodes: Mapping[str, Node], axes: Set[Dim]) -> bool:
    read = [nodes[path].output for path in node.parsed.needs if path in nodes]
    return any(_roots(x) & axes for x in (node.output, *read))


def schedule(
    nodes: Mapping[str, Node], members: Sequence[str], changing: Set[Dim], depth: int = 0
) -> list[str | LoopBody]:
    """An order for `members`, all of which lie in the same `depth` loops, in which the deeper ones form bodies."""
    inner: defaultdict[str, list[str]] = defaultdict(list)
    for path in members:
        if len(loops := nodes[path].parsed.loops) > depth:
            inner[loops[depth]].append(path)
    bodies = {loop: _stepwise(nodes, loop, paths, changing) for loop, paths in inner.items()}
    unit_of = dict(zip(members, members, strict=True))
    unit_of |= {path: f"{loop} body" for loop, paths in bodies.items() for path in paths}
    needs: dict[str, dict[str, None]] = {unit: {} for unit in unit_of.values()}
    for path in members:
        node = nodes[path].parsed
        # The step before orders nothing within a step, but a whole sequence can be shifted only once it exists.
        wanted = [*node.needs, *([node.delayed] if node.delayed and len(node.loops) > depth else [])]
        wanted += [f"{node.extent} body"] if node.kind == "stack" and _runs_whole(nodes, node.extent or "") else []
        units = [unit_of.get(other, other) for other in wanted]
        needs[unit_of[path]] |= dict.fromkeys(unit for unit in units if unit in needs and unit != unit_of[path])
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise NetworkError(f"a loop needs its own result, in the cycle {' -> '.join(error.args[1])}.") from None
    loops_of = {f"{loop} body": loop for loop in bodies}
    return [
        LoopBody(loop, schedule(nodes, bodies[loop], changing, depth + 1)) if (loop := loops_of.get(unit)) else unit
        for unit in order
    ]


def _runs_whole(nodes: Mapping[str, Node], loop: str) -> bool:
    options = nodes[loop].parsed.loop
    return options is not None and (options.is_open or options.searches or not options.hoists)


def _stepwise(nodes: Mapping[str, Node], loop: str, paths: list[str], changing: Set[Dim]) -> list[str]:
    """Cycles, layers that only know how to step, and what lies between. All else peels off from either end."""
    if _runs_whole(nodes, loop):
        return paths
    reads = {path: {*nodes[path].parsed.needs, nodes[path].parsed.delayed or ""} for path in paths}
    feeds: dict[str, set[str]] = {path: set() for path in paths}
    for path in paths:
        reads[path] &= feeds.keys()
        for source in reads[path]:
            feeds[source].add(path)
    pinned = {path for path in paths if nodes[path].parsed.loops[-1] != loop or not _can_leave(nodes[path])}
    pinned |= {path for path in paths if _touches(nodes[path], nodes, changing)}
    with_state = {source for path in paths if _reads_state(nodes[path]) for source in reads[path]}
    pinned |= with_state | {source for path in with_state if nodes[path].parsed.delayed for source in reads[path]}
    pinned |= {
        path for path in paths if nodes[path].parsed.delayed and any(nodes[other].parsed.mask for other in reads[path])
    }
    remaining, pending = set(paths), list(paths)
    while pending:
        path = pending.pop()
        if path in remaining and path not in pinned and not (reads[path] & remaining and feeds[path] & remaining):
            remaining.remove(path)
            pending += [*reads[path], *feeds[path]]
    return [path for path in paths if path in remaining]


def _reads_state(node: Node) -> bool:
    return isinstance(node.parsed.layer, ReadsState)


def _can_leave(node: Node) -> bool:
    parsed = node.parsed
    if parsed.layer is None:
        return parsed.kind in ("step", "prev")
    is_held = parsed.mask or parsed.batch_norm or parsed.common.collocate_with or _reads_state(node)
    return not is_held and (node.steps or node.takes_extra_axes)
