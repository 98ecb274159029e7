"""Stage three: decide which nodes of a loop run step by step. All others are hoisted, and run on whole sequences."""

import graphlib
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from tfengine.errors import NetworkError
from tfengine.network.plan.nodes import LayerNode, Node, ParsedLayer, ParsedPrev, ParsedStack, ParsedStep, loop_at
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.tensor import Dim, Tensor


@dataclass(frozen=True)
class LoopBody:
    """The nodes of one loop that run step by step, in order. An item is a node's path or an inner loop."""

    loop: str
    items: Sequence["str | LoopBody"]

    def paths(self) -> list[str]:
        """Return the paths of all its nodes, including those of inner loops."""
        paths = []
        for item in self.items:
            paths += item.paths() if isinstance(item, LoopBody) else [item]
        return paths


def changing_axes(nodes: Mapping[str, Node], extern_data: Mapping[str, Tensor]) -> set[Dim]:
    """Return the dynamic axes that get new lengths in each step of a loop."""
    known, changing = {root for x in extern_data.values() for root in _root_dims(x)}, set[Dim]()
    for node in nodes.values():
        if isinstance(node.parsed, ParsedPrev):  # its axes are those of a later node
            continue
        if node.parsed.loops and (not _can_be_hoisted(node) or _uses_axes(node, nodes, changing)):
            changing |= _root_dims(node.output) - known
        known |= _root_dims(node.output)
    return changing


def schedule(
    nodes: Mapping[str, Node], members: Sequence[str], changing: Set[Dim], depth: int = 0
) -> list[str | LoopBody]:
    """Sort `members`, which are all in the same `depth` loops, and group those of each deeper loop into its body.

    `changing` is the result of `changing_axes`.
    """
    loop_members: defaultdict[str, list[str]] = defaultdict(list)
    for path in members:
        loops = nodes[path].parsed.loops
        if len(loops) > depth:
            loop_members[loops[depth]].append(path)
    bodies = {loop: _stepwise_nodes(nodes, loop, paths, changing) for loop, paths in loop_members.items()}
    # What gets sorted is units: a loop's body as a whole, or a single node.
    unit_of = {path: path for path in members}
    unit_of |= {path: _body_name(loop) for loop, paths in bodies.items() for path in paths}
    needs: dict[str, dict[str, None]] = {unit: {} for unit in unit_of.values()}  # dicts serve as ordered sets
    for path in members:
        for other in _dependencies(nodes, path, depth):
            unit = unit_of.get(other, other)
            if unit in needs and unit != unit_of[path]:
                needs[unit_of[path]][unit] = None
    try:
        units = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise NetworkError(f"a loop needs its own result, in the cycle {' -> '.join(error.args[1])}.") from None
    loop_of = {_body_name(loop): loop for loop in bodies}
    order: list[str | LoopBody] = []
    for unit in units:
        if loop := loop_of.get(unit):
            order.append(LoopBody(loop, schedule(nodes, bodies[loop], changing, depth + 1)))
        else:
            order.append(unit)
    return order


def _body_name(loop: str) -> str:
    return f"{loop} body"


def _dependencies(nodes: Mapping[str, Node], path: str, depth: int) -> list[str]:
    """Return the nodes and loop bodies that have to run before `path`, when it is sorted within `depth` loops."""
    node = nodes[path].parsed
    # "prev:" is no dependency inside its loop, but is one once hoisted.
    dependencies = node.reads if len(node.loops) > depth else node.needs
    if isinstance(node, ParsedStack) and _hoists_nothing(nodes, node.loop):
        return [*dependencies, _body_name(node.loop)]
    return dependencies


def _hoists_nothing(nodes: Mapping[str, Node], path: str) -> bool:
    loop = loop_at(nodes, path)
    return loop.is_open or loop.searches or not loop.hoists


def _stepwise_nodes(nodes: Mapping[str, Node], loop: str, paths: list[str], changing: Set[Dim]) -> list[str]:
    """Return those of a loop's `paths` that stay in it: cycles, nodes that cannot be hoisted, and all between them."""
    if _hoists_nothing(nodes, loop):
        return paths
    remaining = set(paths)
    reads = {path: remaining.intersection(nodes[path].parsed.reads) for path in paths}
    readers: dict[str, set[str]] = {path: set() for path in paths}
    for path in paths:
        for source in reads[path]:
            readers[source].add(path)
    pinned = _pinned_nodes(nodes, loop, reads, changing)
    # Hoist each node that reads nothing in the loop, or that nothing in the loop reads, until none is left.
    pending = list(paths)
    while pending:
        path = pending.pop()
        is_between = bool(reads[path] & remaining) and bool(readers[path] & remaining)
        if path in remaining and path not in pinned and not is_between:
            remaining.remove(path)
            pending += [*reads[path], *readers[path]]
    return [path for path in paths if path in remaining]


def _pinned_nodes(nodes: Mapping[str, Node], loop: str, reads: Mapping[str, set[str]], changing: Set[Dim]) -> set[str]:
    """Return the nodes that stay in `loop` even outside a cycle. `reads` has what each one reads within the loop."""
    pinned = set()
    for path, sources in reads.items():
        node = nodes[path]
        if node.parsed.loops[-1] != loop or not _can_be_hoisted(node) or _uses_axes(node, nodes, changing):
            pinned.add(path)
        if isinstance(node.parsed, ParsedPrev) and any(_is_masked(nodes[source]) for source in sources):
            pinned.add(path)
        if isinstance(node.layer, ReadsState):  # a hoisted layer has no state for each step
            for source in sources:
                pinned.add(source)
                if isinstance(nodes[source].parsed, ParsedPrev):
                    pinned |= reads[source]
    return pinned


def _is_masked(node: Node) -> bool:
    return isinstance(node.parsed, ParsedLayer) and bool(node.parsed.masks)


def _can_be_hoisted(node: Node) -> bool:
    if not isinstance(node, LayerNode):
        return isinstance(node.parsed, ParsedStep | ParsedPrev)
    parsed = node.parsed
    if parsed.masks or parsed.batch_norm or parsed.common.collocate_with or isinstance(parsed.layer, ReadsState):
        return False
    if node.plan.steps:
        return not (node.plan.stays_in_loop or node.plan.has_own_lengths)
    return node.takes_extra_axes


def _root_dims(x: Tensor) -> set[Dim]:
    """Return the dynamic Dims from which the axes of `x` derive their lengths."""
    return {root for dim in x.dims for root in dim.dynamic_roots()}


def _uses_axes(node: Node, nodes: Mapping[str, Node], axes: Set[Dim]) -> bool:
    """Return whether the node's output, or that of a node it needs, derives an axis from one of `axes`."""
    inputs = [nodes[path].output for path in node.parsed.needs if path in nodes]
    return any(_root_dims(x) & axes for x in (node.output, *inputs))
