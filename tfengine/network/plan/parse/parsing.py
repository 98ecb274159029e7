"""Stage one: find the nodes that are needed, and sort each after those that it reads."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfengine.errors import NetworkError, UserError
from tfengine.limits import LAYERS
from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.nodes import BrokenNode, ParsedNode
from tfengine.network.plan.parse.entries import EntryParser
from tfengine.network.plan.parse.names import Entry, LayerEntry, Scope


@dataclass
class _Visit:
    """A parsed node, the entries that still have to be sorted before it, and those that only have to exist."""

    node: ParsedNode
    before: list[Entry]
    later: list[Entry]


def parse_network(
    scope: Scope, roots: Sequence[Entry], errors: ErrorCollector, *, with_losses: bool
) -> dict[str, ParsedNode]:
    """Return the nodes that `roots` need, by path, in topological order.

    `with_losses`, the roots of each sub-network on the way are needed too.
    """
    done: dict[str, ParsedNode] = {}
    pending, entered, max_nodes = deque(roots), {scope}, LAYERS.value
    while pending:
        # Depth first with a stack of our own: a network may be deeper than Python's recursion limit.
        stack: dict[str, _Visit] = {}
        entry: Entry | None = pending.popleft()
        while entry or stack:
            if entry and entry.path in stack:
                with errors.catch():
                    raise _cycle_error([*stack, entry.path])
                stack[entry.path].node = BrokenNode(path=entry.path)
            elif entry and entry.path not in done:
                if len(done) + len(stack) >= max_nodes:
                    raise NetworkError(LAYERS.exceeded("the network has"))
                stack[entry.path] = _parse(entry, errors, with_losses=with_losses)
                pending += stack[entry.path].later
                if with_losses and entry.scope not in entered:
                    entered.add(entry.scope)
                    pending += roots_of(entry.scope, errors)
            entry = _next_dependency(stack, done)
    return done


def roots_of(scope: Scope, errors: ErrorCollector) -> list[Entry]:
    """Return the layers of `scope` that are built although nothing reads them."""
    entries: list[Entry] = []
    for name in scope.root_names():
        with errors.catch():
            entries.append(scope.entry(name))
    return entries


def _parse(entry: Entry, errors: ErrorCollector, *, with_losses: bool) -> _Visit:
    """Parse one entry. If errors are collected, remove each bad option in turn, so that the next one is found too."""
    attempt, removed = entry, list[str]()
    while True:
        parser = EntryParser(attempt, with_losses=with_losses)
        try:
            with errors_in_layer(entry.path, entry.options.get("class", "no class")):
                node = parser.parse()
        except NetworkError as error:
            if not errors.collects:
                raise
            # After a removal, an option may be missing only because it was misspelt.
            if not removed or error.option in attempt.options:
                errors.add(error)
            if error.layer != entry.path or error.option not in attempt.options or error.option == "class":
                return _Visit(BrokenNode(path=entry.path), parser.before + _existing_sources(entry), parser.later)
            removed.append(str(error.option))
            options = {key: value for key, value in entry.options.items() if key not in removed}
            if "from" in removed:
                options["from"] = []
            attempt = replace(entry, options=options)
        else:
            if removed:
                node = BrokenNode(path=entry.path)
            sources = _existing_sources(entry) if "from" in removed else []
            return _Visit(node, parser.before + sources, parser.later)


def _existing_sources(entry: Entry) -> list[Entry]:
    """Return those of a broken layer's sources that exist, so that they are checked too."""
    if not isinstance(entry, LayerEntry):
        return []
    found: list[Entry | str] = []
    with suppress(UserError):
        for name in entry.scope.source_names(entry.options):
            with suppress(UserError):
                found.append(entry.scope.find(name))
    return [source for source in found if isinstance(source, Entry)]


def _next_dependency(stack: dict[str, _Visit], done: dict[str, ParsedNode]) -> Entry | None:
    """Return the next entry that the top of the stack needs. If there is none, move the top to `done`."""
    if not stack:
        return None
    path = next(reversed(stack))
    if stack[path].before:
        return stack[path].before.pop(0)
    done[path] = stack.pop(path).node
    return None


def _cycle_error(paths: list[str]) -> NetworkError:
    """Return the error for a chain of paths whose last one also occurs earlier."""
    layer = paths[-1]
    cycle = " -> ".join(f'"{path}"' for path in paths[paths.index(layer) :])
    remedy = 'Change "from" in one of these layers. In a loop, read one of them with "prev:".'
    return NetworkError(
        f'layer "{layer}" depends on itself, in the cycle {cycle}. {remedy}', layer=layer, option="from"
    )
