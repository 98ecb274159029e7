"""Find what a name in a layer dict refers to.

Sub-networks and loops are flattened into one graph with paths such as "decoder/state". Where a value crosses the
border of a loop, or passes from one step to the next, the graph gets a node for that crossing. An extra network,
such as "extra.search:", is a second scope over the same dict, whose layers have the same variables.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError, nearest, suggest
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.rewrites import HELPER, STEP_INDEX, rewritten
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import STEP_INDEX_LAYER
from tfengine.network.protocol.registry import Registry
from tfengine.options import check_option, option_types
from tfengine.tensor import TensorDict

DATA_PREFIX = "data:"
SUBNETWORK = "subnetwork"
EXTRA = re.compile(r"extra(\.[\w.-]+)?:")
_REGISTERS = "register_as_extern_data"

Search = bool | Literal["along target"]
"""A search during training makes as many steps as the target has, as in RETURNN."""

Kind = Literal["layer", "loop", "step", "prev", "stack"]
"""Besides layers: a loop's extent, one step of a sequence, a value of the step before, and all steps of a value."""


@dataclass(frozen=True)
class Entry:
    """A layer's dict and the scope in which its names are looked up, or a crossing of the value `of`."""

    path: str
    options: Mapping[str, Any]
    scope: "Scope"
    kind: Kind = "layer"
    of: "Entry | str | None" = None
    mask: str | None = None
    """Inside a loop, the layer that says in which steps this one moves on."""

    @property
    def is_loop(self) -> bool:
        return self.options.get("class") == "rec" and isinstance(self.options.get("unit"), Mapping)

    def with_owners(self) -> Iterator["Entry"]:
        entry: Entry | None = self
        while entry:
            yield entry
            entry = entry.scope.owner

    @property
    def variable_prefix(self) -> str:
        """RETURNN's: the path, with "rec" after each loop."""
        owner = self.scope.owner
        outer = owner.variable_prefix + "rec/" * owner.is_loop if owner else ""
        return outer + "".join(f"{_scope_name(part)}/" for part in self.name.partition(HELPER)[0].split("/"))

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.scope.prefix)


def path_of(found: Entry | str) -> str:
    return found.path if isinstance(found, Entry) else found


@dataclass(eq=False)
class Scope:
    """One network dict: the whole network, a sub-network, or the unit of a loop."""

    layers: Mapping[str, Any]
    extern_data: TensorDict
    settings: NetworkSettings
    registry: Registry
    owner: Entry | None = None
    search: Search = False
    extra: str = ""
    """The prefix of an extra network."""
    _main: "Scope | None" = None
    _children: dict[str, "Scope"] = field(default_factory=dict)

    @property
    def prefix(self) -> str:
        return f"{self.owner.path}/" if self.owner else self.extra

    @property
    def main(self) -> "Scope":
        """For an extra network, the one that it is an extra of."""
        return self._main or self

    @property
    def loops(self) -> list["Scope"]:
        """The loops that this scope is, or lies in, from the outermost."""
        return [*self.owner.scope.loops, *[self] * self.owner.is_loop] if self.owner else []

    def extent(self) -> Entry:
        """The node that says how many steps this loop makes."""
        assert self.owner
        return Entry(f"{self.owner.path}:loop", self.owner.options, self.owner.scope, "loop", self.owner)

    def entry(self, name: str) -> Entry:
        if (extra := EXTRA.match(name)) and not self.owner:
            return self._extra(extra[0]).entry(name[extra.end() :])
        options = self.layers.get(self.extra + name, self.layers.get(name))
        if not isinstance(options, Mapping):
            problem = f'expected a dict such as {{"class": "linear", ...}}, found {options!r}.'
            raise NetworkError(f'layer "{self.prefix}{name}": {problem}', layer=self.prefix + name)
        try:
            layers = rewritten(name, options, in_loop=bool(self.loops))
        except OptionError as error:
            message = f'layer "{self.prefix}{name}" ({options["class"]}), {error}'
            raise NetworkError(message, layer=self.prefix + name, option=error.option) from None
        if len(layers) > 1:
            self.layers = {**layers, **self.layers}
        is_gated = options.get("class") == "masked_computation" and self.loops
        return Entry(self.prefix + name, layers[name], self, mask=options.get("mask") if is_gated else None)

    def root_names(self) -> list[str]:
        """The layers that are built although nothing reads them: the output, losses and marked layers."""
        if odd := [name for name in self.layers if not isinstance(name, str)]:
            raise NetworkError(f"the layer name {odd[0]!r} is no string. Write it in quotes.", layer=self.prefix[:-1])
        names = [] if self.extra else [name for name in sorted(self.layers) if HELPER not in name]
        return list(filter(self._is_root, names))

    def find(self, name: str) -> Entry | str:
        """A node, or "data:<key>" for a key of extern_data. A layer in a loop that we are outside of comes stacked."""
        return self.reach(self.locate(name))

    def reach(self, found: Entry | str) -> Entry | str:
        while isinstance(found, Entry) and found.scope.loops and found.scope.loops[-1] not in self.loops:
            owner = found.scope.loops[-1].owner
            assert owner
            found = Entry(f"{found.path}:all", {}, owner.scope, "stack", found)
        return found

    def locate(self, name: str) -> Entry | str:
        head = name.partition("/")[0]
        if (extra := EXTRA.match(name)) and not self.owner:
            return self._extra(extra[0])._locate_here(name[extra.end() :])
        is_own = self.extra + head.partition(HELPER)[0] in self.layers or self._has_all_layers
        return self._locate_here(name) if is_own else self.main._locate_here(name)

    @property
    def _has_all_layers(self) -> bool:
        """Otherwise an extra network takes from the main one whatever it does not name with its prefix."""
        return self.extra == "extra.search:" and bool(self.settings.search_train_network_layers)

    def _extra(self, prefix: str) -> "Scope":
        main = self.main
        if prefix not in main._children:
            search = "search" in prefix.removesuffix(":").split(".") and (main.search or "along target")
            main._children[prefix] = Scope(
                main.layers, self.extern_data, self.settings, self.registry, None, search, prefix, main
            )
        return main._children[prefix]

    def _locate_here(self, name: str) -> Entry | str:
        head, slash, rest = name.partition("/")
        if name in self.layers or self.extra + name in self.layers:
            return self.entry(name)
        if name == ":i" and self.loops:
            self.layers = {**STEP_INDEX, **self.layers}
            return self.entry(STEP_INDEX_LAYER)
        if name.startswith("base:") and self.owner:
            return self.owner.scope.locate(name.removeprefix("base:"))
        if name.startswith("prev:") and self.loops:
            current = self.find(name.removeprefix("prev:"))
            if not isinstance(current, Entry) or not current.scope.loops:
                raise UserError(f'"{name}" refers to something outside the loop, which has no steps. Remove "prev:".')
            return Entry(f"prev:{current.path}", {}, current.scope, "prev", current)
        if name == "data" or name.startswith(DATA_PREFIX):
            return self._find_data(name)
        if slash and (head in self.layers or self.extra + head in self.layers):
            whole = self.entry(head)
            if inner := self.child(whole):
                return inner.locate(rest)
            if self.registry.layer_is(whole.options.get("class"), HasParts):
                own = {key: value for key, value in whole.options.items() if key not in option_types(CommonOptions)}
                return Entry(f"{whole.path}/{rest}", {**own, "part": rest}, self)
        if name.startswith(("prev:", "base:")):
            place = "the loop of a rec layer" if name.startswith("prev:") else "a sub-network"
            raise UserError(f'"{name}" has a meaning only inside {place}.')
        outer = [f"base:{name}" for name in self.owner.scope.layers] if self.owner else []
        known = [*self.layers, *outer, "data", *(DATA_PREFIX + key for key in self.extern_data)]
        raise UserError(f'there is no layer "{name}". {suggest(name, known)}')

    def child(self, entry: Entry) -> "Scope | None":
        """The scope inside a subnetwork layer or a loop."""
        option = "unit" if entry.is_loop else SUBNETWORK if entry.options.get("class") == SUBNETWORK else None
        if option and entry.path not in self._children:
            layers = check_option(option, entry.options.get(option), Mapping[str, Any])
            self._children[entry.path] = Scope(
                layers, self.extern_data, self.settings, self.registry, entry, self.search
            )
        return self._children.get(entry.path) if option else None

    def source_names(self, options: Mapping[str, Any]) -> list[str]:
        if "from" not in options and self.settings.behavior_version >= 1:
            raise OptionError("from", 'missing. From behavior_version 1 on it has no default: add "from": "data".')
        names = check_option("from", options.get("from", "data"), str | Sequence[str])
        return [name for name in ([names] if isinstance(names, str) else names) if name != "none"]

    def input(self, key: str, names: Sequence[str]) -> Entry:
        """These sources of the owner, joined."""
        assert self.owner
        options = self.owner.options
        passed_on = {option: options[option] for option in option_types(InputOptions) if option in options}
        return Entry(
            f"{self.prefix}{DATA_PREFIX}{key}", {"class": "copy", "from": names, **passed_on}, self.owner.scope
        )

    def _is_root(self, name: str) -> bool:
        if not isinstance(options := self.layers[name], Mapping):
            return True  # so that it is reported
        if options.get("only_on_search") and not self.search:
            return False
        marks = (value for key, value in options.items() if _is_mark(key))
        return name.rpartition(":")[2] == "output" or any(marks)

    def _registered(self, key: str) -> Entry | None:
        """The layer that has made itself a key of the data."""
        layers = self.layers.items()
        names = [name for name, layer in layers if isinstance(layer, Mapping) and layer.get(_REGISTERS) == key]
        return self.main.entry(names[0]) if names else None

    def _find_data(self, name: str) -> Entry | str:
        key = name.removeprefix(DATA_PREFIX) if name != "data" else self.settings.default_input
        if self.owner is None:
            if registered := self._registered(key):
                return registered
            if key not in self.extern_data:
                raise UserError(f'extern_data has no key "{key}". {suggest(key, self.extern_data)}')
            return DATA_PREFIX + key
        outside, options = self.owner.scope, self.owner.options
        sources = outside.source_names(options)
        if self.owner.is_loop:
            is_source = sources and name in ("data", "data:source")
            found = self.input("source", sources) if is_source else outside.find(DATA_PREFIX + key)
            has_steps = is_source or (
                self.extern_data[key].time_dim if isinstance(found, str) else _REGISTERS in found.options
            )
            return Entry(f"{self.prefix}step:{path_of(found)}", {}, self, "step", found) if has_steps else found
        if key == self.settings.default_input and (options.get("concat_sources", True) or len(sources) == 1):
            return self.input(key, sources)
        if key.isdigit() and int(key) < len(sources):
            return self.input(key, [sources[int(key)]])
        if key in sources and not options.get("concat_sources", True):
            return self.input(key, [key])
        return outside.find(DATA_PREFIX + key)


@functools.cache
def _is_mark(option: str) -> bool:
    """A near miss counts, so that a misspelt "loss" is reported rather than its layer left out."""
    return bool(nearest(option, ["loss", "is_output_layer", _REGISTERS], cutoff=0.8))


def _scope_name(name: str) -> str:
    """A layer's name as TensorFlow takes it, spelled as in RETURNN's checkpoints."""
    name = re.sub(r"""[:(){}&+\-*'" ,]""", "__", name.encode("ascii", "ignore").decode())
    return f".{ord(name[0])}.{name[1:]}" if name.startswith("_") else name
