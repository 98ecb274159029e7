"""Move layers that work on whole sequences out of the loop in whose dict they stand.

Unlike hoisting, this changes what a layer sees, and it happens whatever the options say. Full-sum transducer training
needs both kinds: a label model that runs once before the loop, and a loss that gets all of its steps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tfengine.errors import OptionError
from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.nodes import (
    LayerNode,
    Node,
    ParsedLayer,
    ParsedLoop,
    ParsedNode,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
)
from tfengine.network.plan.paths import HELPER, layer_path

Parsed = Mapping[str, ParsedNode]


def move_before_loops(parsed: Parsed, errors: ErrorCollector) -> dict[str, ParsedNode]:
    """Move out each unit with "masked_from" and each sequence that a loop reads by steps, with all that they read."""
    result = dict(parsed)
    for path, node in parsed.items():
        if isinstance(node, ParsedLayer) and node.runs_before:
            loop, first, option = node.runs_before, path, "masked_from"
        elif isinstance(node, ParsedStep):
            loop, first, option = node.loop, node.sources[0], "from"
        else:
            continue
        moved = _closure([first], lambda other: result[other].reads, lambda other: _is_in(result, other, loop))  # noqa: B023
        with errors.catch(), errors_in_layer(path.partition(HELPER)[0], node.class_name):
            for other in (result[other] for other in moved):
                if isinstance(other, ParsedStep | ParsedPrev) and other.loops[-1] == loop:
                    raise OptionError(option, f'needs a whole sequence, but "{other.path}" changes with each step.')
            result |= {other: _outside(result[other], loop) for other in moved}
    for path, node in result.items():
        source = result.get(node.sources[0]) if isinstance(node, ParsedStack) else None
        if isinstance(node, ParsedStack) and isinstance(source, ParsedLayer) and source.runs_before == node.loop:
            result[path] = replace(node, is_whole=True)
    return result


def move_after_loops(parsed: Parsed, infer: Callable[[Parsed], Mapping[str, Node]]) -> dict[str, ParsedNode]:
    """Move out each layer that gives one result for all steps, with the layers that read it.

    Such a layer states its own axes, and they do not gain one when `infer` plans it on the stacked steps.
    """
    result = dict(parsed)
    if not any(isinstance(node, ParsedLayer) and node.loops and node.common.out_type for node in parsed.values()):
        return result
    nodes = infer(parsed)
    for path, node in nodes.items():
        if not (isinstance(node, LayerNode) and node.plan.may_span_steps and result[path].loops == node.parsed.loops):
            continue
        attempt = _with_readers_moved(result, nodes, path) if node.parsed.loops else None
        whole = infer(attempt).get(path) if attempt else None
        if attempt and whole and len(whole.output.dims) <= len(node.output.dims):
            result = attempt
    return result


def _with_readers_moved(parsed: Parsed, nodes: Mapping[str, Node], first: str) -> dict[str, ParsedNode] | None:
    """Return the graph with `first` and its readers after their loop. None if the loop itself needs one of them."""
    loop = parsed[parsed[first].loops[-1]]
    assert isinstance(loop, ParsedLoop)
    readers = defaultdict(list)
    for path, node in parsed.items():
        for source in node.reads:
            readers[source].append(path)
    moved = _closure([first], readers.__getitem__, lambda path: _is_in(parsed, path, loop.path))
    needed = {loop.end, f"{layer_path(loop.path)}/output"}
    if loop.searches or moved & needed or not all(_is_stateless(parsed[path], nodes) for path in moved):
        return None
    constant = set[str]()  # the layers that are the same in all steps, and so get no time axis
    for path, node in parsed.items():
        inside = [source for source in node.inputs if _is_in(parsed, source, loop.path)]
        if node.loops[-1:] == (loop.path,) and _is_stateless(node, nodes) and constant.issuperset(inside):
            constant.add(path)
    if first in constant:
        return None
    sources = [source for path in moved for source in parsed[path].inputs]
    before = _closure(sources, lambda path: parsed[path].inputs, constant.__contains__)
    result: dict[str, ParsedNode] = {}

    def whole(source: str) -> str:
        if source in moved | before or not _is_in(parsed, source, loop.path):
            return source
        path = f"{source}{HELPER}steps"
        result.setdefault(path, ParsedStack(path=path, sources=(source,), loop=loop.path, loops=loop.loops))
        return path

    for path, node in parsed.items():
        if path in moved | before:
            refs = {role: whole(source) for role, source in node.refs.items()}
            node = replace(_outside(node, loop.path), sources=tuple(map(whole, node.sources)), refs=refs)
        elif isinstance(node, ParsedStack) and node.loop == loop.path and node.sources[0] in moved:
            node = replace(node, is_whole=True)
        result[path] = node
    return result


def _is_stateless(node: ParsedNode, nodes: Mapping[str, Node]) -> bool:
    """Return whether the node is a layer that keeps nothing from step to step, as far as is known."""
    inferred = nodes.get(node.path)
    steps = isinstance(inferred, LayerNode) and (inferred.plan.steps or inferred.plan.differs_by_step)
    return isinstance(node, ParsedLayer) and not (node.masks or node.common.collocate_with or steps)


def _is_in(parsed: Parsed, path: str, loop: str) -> bool:
    return path in parsed and loop in parsed[path].loops


def _outside(node: ParsedNode, loop: str) -> ParsedNode:
    return replace(node, loops=tuple(other for other in node.loops if other != loop))


def _closure(
    start: Iterable[str], neighbours: Callable[[str], Iterable[str]], admits: Callable[[str], bool]
) -> set[str]:
    """Return the paths that can be reached from `start` through paths that are admitted."""
    found, pending = set[str](), list(start)
    while pending:
        path = pending.pop()
        if path not in found and admits(path):
            found.add(path)
            pending += neighbours(path)
    return found
