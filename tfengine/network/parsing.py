"""Stage one: find the nodes that are needed, and put each after those that it reads."""

from collections.abc import Sequence

from tfengine.errors import NetworkError
from tfengine.network.entries import EntryParser, Search
from tfengine.network.names import Entry, Scope
from tfengine.network.nodes import ParsedNode, blame
from tfengine.network.registry import Registry


def parse_network(
    scope: Scope, registry: Registry, outputs: Sequence[Entry] | None = None, *, search: Search = False
) -> dict[str, ParsedNode]:
    """With `outputs`, just what those need. Without, all that training needs."""
    done: dict[str, ParsedNode] = {}
    roots, entered = list(scope.roots() if outputs is None else outputs), {scope}
    while roots:
        # Depth first with a stack of our own: a network may be deeper than Python's recursion limit.
        trail: dict[str, tuple[ParsedNode, list[Entry]]] = {}
        entry: Entry | None = roots.pop(0)
        while entry or trail:
            if entry and entry.path in trail:
                raise _cycle_error([*trail, entry.path])
            if entry and entry.path not in done:
                parser = EntryParser(entry, registry, with_losses=outputs is None, search=search)
                with blame(entry.path, entry.options.get("class", "no class")):
                    trail[entry.path] = parser.parse(), parser.before
                roots += parser.later
                if outputs is None and entry.scope not in entered:
                    entered.add(entry.scope)
                    roots += entry.scope.roots()
            entry = _next_dependency(trail, done)
    return done


def _next_dependency(trail: dict[str, tuple[ParsedNode, list[Entry]]], done: dict[str, ParsedNode]) -> Entry | None:
    if trail:
        parsed, waiting = trail[next(reversed(trail))]
        if waiting:
            return waiting.pop(0)
        done[parsed.path] = trail.pop(parsed.path)[0]
    return None


def _cycle_error(trail: list[str]) -> NetworkError:
    cycle = " -> ".join(f'"{path}"' for path in trail[trail.index(trail[-1]) :])
    remedy = 'Change "from" in one of these layers. In a loop, read one of them with "prev:".'
    return NetworkError(
        f'layer "{trail[-1]}" depends on itself, in the cycle {cycle}. {remedy}', layer=trail[-1], option="from"
    )
