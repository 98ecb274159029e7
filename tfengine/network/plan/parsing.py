"""Stage one: find the nodes that are needed, and put each after those that it reads."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tfengine.errors import NetworkError, UserError
from tfengine.limits import LAYERS
from tfengine.network.plan.entries import EntryParser
from tfengine.network.plan.error_collector import ErrorCollector
from tfengine.network.plan.names import Entry, Scope
from tfengine.network.plan.nodes import ParsedNode, errors_in_layer
from tfengine.network.protocol.registry import Registry

Trail = dict[str, tuple[ParsedNode, list[Entry]]]


def parse_network(
    scope: Scope, registry: Registry, roots: Sequence[Entry], faults: ErrorCollector, *, with_losses: bool
) -> dict[str, ParsedNode]:
    """What `roots` need and, `with_losses`, the roots of the sub-networks on the way."""
    done: dict[str, ParsedNode] = {}
    pending, entered, most_layers = deque(roots), {scope}, LAYERS.value
    while pending:
        # Depth first with a stack of our own: a network may be deeper than Python's recursion limit.
        trail: Trail = {}
        entry: Entry | None = pending.popleft()
        while entry or trail:
            if entry and entry.path in trail:
                with faults.noted():
                    raise _cycle_error([*trail, entry.path])
                trail[entry.path] = _broken(entry), trail[entry.path][1]
            elif entry and entry.path not in done:
                if len(done) + len(trail) >= most_layers:
                    raise NetworkError(LAYERS.exceeded("the network has"))
                parsed, before, later = _parse(entry, registry, faults, with_losses)
                trail[entry.path] = parsed, before
                pending += later
                if with_losses and entry.scope not in entered:
                    entered.add(entry.scope)
                    pending += roots_of(entry.scope, faults)
            entry = _next_dependency(trail, done)
    return done


def roots_of(scope: Scope, faults: ErrorCollector) -> list[Entry]:
    entries = []
    for name in scope.root_names():
        with faults.noted():
            entries.append(scope.entry(name))
    return entries


def _parse(
    entry: Entry, registry: Registry, faults: ErrorCollector, with_losses: bool
) -> tuple[ParsedNode, list[Entry], list[Entry]]:
    """Where faults are collected, each bad option is taken out in turn, so that the next one shows."""
    rest, removed = entry, list[str]()
    while True:
        parser = EntryParser(rest, registry, with_losses=with_losses)
        try:
            with errors_in_layer(entry.path, entry.options.get("class", "no class")):
                parsed = parser.parse()
            return _broken(entry) if removed else parsed, parser.before + _sources(entry, removed), parser.later
        except NetworkError as error:
            if not faults.collects:
                raise
            # An option may be missing only because it was misspelt.
            if not (removed and error.option not in rest.options):
                faults.add(error)
            if error.layer != entry.path or error.option not in rest.options or error.option == "class":
                return _broken(entry), parser.before + _sources(entry, ["from"]), parser.later
            removed.append(str(error.option))
            options = {key: value for key, value in entry.options.items() if key not in removed}
            rest = replace(entry, options=options | ({"from": []} if "from" in removed else {}))


def _broken(entry: Entry) -> ParsedNode:
    return ParsedNode(path=entry.path, is_broken=True)


def _sources(entry: Entry, removed: Sequence[str]) -> list[Entry]:
    """Those of a broken layer's sources that exist, so that they are checked too."""
    found: list[Entry | str] = []
    with suppress(UserError):
        for name in entry.scope.source_names(entry.options) if "from" in removed and not entry.of else ():
            with suppress(UserError):
                found.append(entry.scope.find(name))
    return [source for source in found if isinstance(source, Entry)]


def _next_dependency(trail: Trail, done: dict[str, ParsedNode]) -> Entry | None:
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
