"""Complete the parsed nodes of loops with what follows only from the whole graph."""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.network.plan.nodes import ParsedLayer, ParsedLoop, ParsedNode, ParsedStack, ParsedStep
from tfengine.network.protocol.search import LabelChooser, PicksHypothesis

Parsed = Mapping[str, ParsedNode]


def complete_loops(parsed: Parsed) -> dict[str, ParsedNode]:
    """Return the nodes, in the same order, with the fields that depend on other nodes."""
    return _with_beams(_with_held_outputs(_without_unread_drivers(parsed)))


def _without_unread_drivers(parsed: Parsed) -> dict[str, ParsedNode]:
    """Let "end" and "max_seq_len" alone bound a loop that never reads its source, as an RNN-T search needs."""
    read = {(node.loop, node.sources[0]) for node in parsed.values() if isinstance(node, ParsedStep)}
    result = dict(parsed)
    for path, node in parsed.items():
        if isinstance(node, ParsedLoop) and node.end and node.has_limit and (path, node.driver) not in read:
            result[path] = replace(node, driver=None, sources=(), axis=node.axis if node.driver is None else None)
    return result


def _with_held_outputs(parsed: Parsed) -> dict[str, ParsedNode]:
    """Let a layer inside a masked sub-network hold its output if something reads it in the masked steps too."""
    result = dict(parsed)
    for reader in parsed.values():
        reader_masks = set(reader.masks) if isinstance(reader, ParsedLayer) else set()
        for path in reader.inputs:
            node = parsed.get(path)
            if isinstance(node, ParsedLayer) and not set(node.masks) <= reader_masks:
                result[path] = replace(node, holds_output=True)
    return result


def _with_beams(parsed: Parsed) -> dict[str, ParsedNode]:
    """Give a beam size to the nodes in a search, and to those after it that work on its hypotheses."""
    sizes = {path: 1 for path, node in parsed.items() if isinstance(node, ParsedLoop) and node.searches}
    if not sizes:
        return dict(parsed)
    final_sizes = dict(sizes)  # the last choice of a step decides how many hypotheses leave the loop
    for node in parsed.values():
        loop_path = node.loops[-1] if node.loops else ""
        if isinstance(node, ParsedLayer) and isinstance(node.layer, LabelChooser) and loop_path in sizes:
            sizes[loop_path] = max(sizes[loop_path], node.layer.num_hypotheses())
            if node.layer.prunes():
                final_sizes[loop_path] = node.layer.num_hypotheses()
    result, gives_beam = dict(parsed), dict(sizes)
    num_known = 0
    while num_known < len(gives_beam):  # a loop may read hypotheses in a later node than its first
        num_known = len(gives_beam)
        for path, node in parsed.items():
            reads = [other for other in node.reads if other in gives_beam]
            if not reads or path in sizes:
                continue
            size = gives_beam[reads[0]]
            if isinstance(node, ParsedStack):
                size = final_sizes.get(node.loop, size)
            result[path] = replace(result[path], searching=True, beam_size=size)
            if not (isinstance(node, ParsedLayer) and isinstance(node.layer, PicksHypothesis)):
                gives_beam[path] = size
            outermost = _outermost_loop(node)
            loop = result.get(outermost or "")
            if isinstance(loop, ParsedLoop) and not (loop.searches or loop.follows):
                result[loop.path], gives_beam[loop.path] = replace(loop, follows=reads[0]), size
    return result


def _outermost_loop(node: ParsedNode) -> str | None:
    """Return the outermost loop that the node belongs to, if it may read a value outside that loop."""
    if isinstance(node, ParsedStack):
        return None
    if node.loops:
        return node.loops[0]
    return node.path if isinstance(node, ParsedLoop) else None
