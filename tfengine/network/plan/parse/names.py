"""Find what a name in a layer dict refers to.

Sub-networks and loops are flattened into one graph with paths such as "decoder/state". Where a value crosses the
border of a loop, or passes from one step to the next, the graph gets a node for that crossing. An extra network,
such as "extra.search:", is a second scope over the same dict, whose layers have the same variables.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError, nearest, suggest
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.parse.loop_forms import WIRING, Wiring, without
from tfengine.network.plan.parse.syntax import STEP_INDEX_LAYERS, Rewrite, container_of, rewrite_of
from tfengine.network.plan.paths import (
    DATA_PREFIX,
    EXTRA,
    HELPER,
    LAST_PREFIX,
    last_path,
    loop_path,
    prev_path,
    stack_path,
    step_path,
)
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import DEFAULT_TARGET, STEP_INDEX_LAYER
from tfengine.network.protocol.registry import Registry
from tfengine.options import check_option, option_types
from tfengine.tensor import TensorDict
from tfengine.tensor.axes import Axes

_REGISTER_OPTION = "register_as_extern_data"

Search = bool | Literal["along target"]
"""Whether a scope searches. A search during training makes as many steps as the target has, as in RETURNN."""


@dataclass(frozen=True)
class Entry:
    """A node that has been found but not yet parsed: its options, and the scope in which its names are looked up."""

    path: str
    options: Mapping[str, Any]
    scope: "Scope"

    @property
    def name(self) -> str:
        return self.path.removeprefix(self.scope.prefix)


@dataclass(frozen=True)
class LayerEntry(Entry):
    """A layer's dict."""

    wiring: Wiring = field(default_factory=Wiring)
    source: Entry | str | None = None
    """If it is set, it stands in for the option "from"."""

    @property
    def is_loop(self) -> bool:
        container = container_of(self.options)
        return container is not None and container.is_loop

    def with_owners(self) -> list["LayerEntry"]:
        """Return this entry and the sub-networks and loops that contain it, from the innermost."""
        owner = self.scope.owner
        return [self, *owner.with_owners()] if owner else [self]

    @property
    def name_scope(self) -> str | None:
        """The option that replaces its name in its variables' names. After a leading "/", it replaces the path."""
        return check_option("name_scope", self.options.get("name_scope"), str | None)

    @property
    def variable_prefix(self) -> str:
        """The start of its variables' names, which is RETURNN's: the path, with "rec/" after each loop."""
        owner, name_scope = self.scope.owner, self.name_scope
        prefix = owner.variable_prefix if owner else ""
        if owner and owner.is_loop and owner.name_scope is None:
            prefix += "rec/"
        if name_scope is not None:
            if name_scope.startswith("/"):
                prefix, name_scope = "", name_scope[1:]
            return f"{prefix}{name_scope}/" if name_scope else prefix
        for part in self.name.partition(HELPER)[0].split("/"):
            prefix += f"{_variable_scope_name(part)}/"
        return prefix


@dataclass(frozen=True)
class LoopEntry(Entry):
    """The extent of the loop of the rec layer `owner`."""

    owner: LayerEntry


@dataclass(frozen=True)
class StepEntry(Entry):
    """One step of the sequence `of`."""

    of: Entry | str
    axis: Axes | None = None


@dataclass(frozen=True)
class PrevEntry(Entry):
    """The value of `of` in the previous step."""

    of: Entry


@dataclass(frozen=True)
class StackEntry(Entry):
    """The values of `of` over all steps of its loop."""

    of: Entry


@dataclass(frozen=True)
class LastEntry(Entry):
    """The value of `of` in the last step of its loop."""

    of: Entry


def path_of(found: Entry | str) -> str:
    """Return the path of what `Scope.find` has found."""
    return found.path if isinstance(found, Entry) else found


@dataclass(eq=False)
class Scope:
    """One dict of layers: the whole network, a sub-network, or the unit of a loop."""

    layers: Mapping[str, Any]
    extern_data: TensorDict
    settings: NetworkSettings
    registry: Registry
    owner: LayerEntry | None = None
    search: Search = False
    extra: str = ""
    """The prefix of an extra network."""
    _main: "Scope | None" = None
    _children: dict[str, "Scope"] = field(default_factory=dict)

    @property
    def prefix(self) -> str:
        """The start of its layers' paths."""
        return f"{self.owner.path}/" if self.owner else self.extra

    @property
    def main(self) -> "Scope":
        """For an extra network, the main network. Otherwise the scope itself."""
        return self._main or self

    @property
    def outermost(self) -> "Scope":
        return self.owner.scope.outermost if self.owner else self

    @property
    def loops(self) -> list["Scope"]:
        """The loops that contain this scope, from the outermost, and the scope itself if it is one."""
        if not self.owner:
            return []
        outer = self.owner.scope.loops
        return [*outer, self] if self.owner.is_loop else outer

    def loop_entry(self) -> LoopEntry:
        """Return the node that says how many steps this loop makes."""
        assert self.owner
        return LoopEntry(loop_path(self.owner.path), self.owner.options, self.owner.scope, self.owner)

    def entry(self, name: str) -> LayerEntry:
        """Return a layer of this dict, after any rewrite. The rewrite's helper layers join the dict."""
        if (extra := EXTRA.match(name)) and not self.owner:
            return self._extra_scope(extra[0]).entry(name[extra.end() :])
        path, options = self.prefix + name, self.layers.get(self.extra + name, self.layers.get(name))
        if not isinstance(options, Mapping):
            problem = f'expected a dict such as {{"class": "linear", ...}}, found {options!r}.'
            raise NetworkError(f'layer "{path}": {problem}', layer=path)
        applied: list[Rewrite] = []
        while (form := rewrite_of(options)) and form not in applied:  # a masked unit may be a form itself
            applied.append(form)
            try:
                layers = form.rewrite(name, form.complete(options, self.layers), bool(self.loops))
            except OptionError as error:
                message = f'layer "{path}" ({options["class"]}), {error}'
                raise NetworkError(message, layer=path, option=error.option) from None
            if len(layers) > 1:
                self.layers = {**layers, **self.layers}
            options = layers[name]
        return LayerEntry(path, without(options, WIRING), self, options.get(WIRING, Wiring()))

    def root_names(self) -> list[str]:
        """Return the layers that are built although nothing reads them: the output, losses and marked layers."""
        for name in self.layers:
            if not isinstance(name, str):
                raise NetworkError(
                    f"the layer name {name!r} is not a string. Write it in quotes.", layer=self.prefix[:-1]
                )
        if self.extra:
            return []
        return [name for name in sorted(self.layers) if HELPER not in name and self._is_root(name)]

    def find(self, name: str) -> Entry | str:
        """Return the node whose value `name` means in this scope, or "data:<key>" for a key of extern_data."""
        return self.stack_if_inside_loop(self.locate(name))

    def stack_if_inside_loop(self, found: Entry | str) -> Entry | str:
        """Return `found`, stacked over each of its loops that this scope is outside of."""
        while isinstance(found, Entry) and found.scope.loops and found.scope.loops[-1] not in self.loops:
            owner = found.scope.loops[-1].owner
            assert owner
            found = StackEntry(stack_path(found.path), {}, owner.scope, found)
        return found

    def locate(self, name: str) -> Entry | str:
        """Like `find`, but return a layer inside a loop as it is, rather than stacked."""
        if (extra := EXTRA.match(name)) and not self.owner:
            return self._extra_scope(extra[0])._locate_here(name[extra.end() :])
        # An extra network takes from the main one each layer that the dict does not name with its prefix.
        layer = name.partition("/")[0].partition(HELPER)[0]
        has_all_layers = self.extra == "extra.search:" and bool(self.settings.search_train_network_layers)
        if self.extra + layer in self.layers or has_all_layers:
            return self._locate_here(name)
        return self.main._locate_here(name)

    def child(self, entry: LayerEntry) -> "Scope | None":
        """Return the scope inside a sub-network or a loop. None for any other layer."""
        container = container_of(entry.options)
        if container is None:
            return None
        if entry.path not in self._children:
            option = container.layers_option
            layers = check_option(option, entry.options.get(option), Mapping[str, Any])
            child = Scope(layers, self.extern_data, self.settings, self.registry, entry, self.search)
            self._children[entry.path] = child
        return self._children[entry.path]

    def source_names(self, options: Mapping[str, Any]) -> list[str]:
        """Return the names in a layer's option "from"."""
        if "from" not in options and self.settings.behavior_version >= 1:
            raise OptionError("from", 'missing. From behavior_version 1 on it has no default: add "from": "data".')
        given = check_option("from", options.get("from", "data"), str | Sequence[str])
        names = [given] if isinstance(given, str) else given
        return [name for name in names if name != "none"]

    def input_entry(self, key: str, names: Sequence[str]) -> LayerEntry:
        """Return the input "data:<key>" of this scope: a layer that concatenates these sources of the owner."""
        assert self.owner
        options = self.owner.options
        input_options = {option: options[option] for option in option_types(InputOptions) if option in options}
        copy = {"class": "copy", "from": names, **input_options}
        return LayerEntry(f"{self.prefix}{DATA_PREFIX}{key}", copy, self.owner.scope)

    def _extra_scope(self, prefix: str) -> "Scope":
        main = self.main
        if prefix not in main._children:
            search: Search = False
            if "search" in prefix.removesuffix(":").split("."):
                search = main.search or "along target"
            main._children[prefix] = Scope(
                main.layers, self.extern_data, self.settings, self.registry, search=search, extra=prefix, _main=main
            )
        return main._children[prefix]

    def _has_layer(self, name: str) -> bool:
        return name in self.layers or self.extra + name in self.layers

    def _locate_here(self, name: str) -> Entry | str:
        if self._has_layer(name):
            return self.entry(name)
        if name == ":i" and self.loops:
            self.layers = {**STEP_INDEX_LAYERS, **self.layers}
            return self.entry(STEP_INDEX_LAYER)
        if name.startswith("base:") and self.owner:
            return self.owner.scope.locate(name.removeprefix("base:"))
        if name.startswith("prev:") and self.loops:
            current = self.find(name.removeprefix("prev:"))
            if not isinstance(current, Entry) or not current.scope.loops:
                raise UserError(f'"{name}" refers to something outside the loop, which has no steps. Remove "prev:".')
            return PrevEntry(prev_path(current.path), {}, current.scope, current)
        if name.startswith(LAST_PREFIX) and self.owner:
            return self._locate_last(name.removeprefix(LAST_PREFIX))
        if name == "data" or name.startswith(DATA_PREFIX):
            return self._locate_data(name)
        head, slash, rest = name.partition("/")
        if slash and self._has_layer(head):
            whole = self.entry(head)
            if self._has_layer(name):  # the rewrite of `head` has added it
                return self.entry(name)
            if inner := self.child(whole):
                return inner.locate(rest)
            if rest.startswith(LAST_PREFIX) and len(sources := self.source_names(whole.options)) == 1:
                return self.locate(f"{sources[0]}/{rest}")  # a copy of the loop
            if self.registry.layer_is(whole.options.get("class"), HasParts):
                own = {key: value for key, value in whole.options.items() if key not in option_types(CommonOptions)}
                return LayerEntry(f"{whole.path}/{rest}", {**own, "part": rest}, self)
        if name.startswith(("prev:", "base:")):
            place = "the loop of a rec layer" if name.startswith("prev:") else "a sub-network"
            raise UserError(f'"{name}" has a meaning only inside {place}.')
        outer = [f"base:{name}" for name in self.owner.scope.layers] if self.owner else []
        known = [*self.layers, *outer, "data", *(DATA_PREFIX + key for key in self.extern_data)]
        raise UserError(f'there is no layer "{name}". {suggest(name, known)}')

    def _locate_last(self, name: str) -> Entry | str:
        """Resolve "last:<name>". A sub-network passes that on to its output."""
        assert self.owner
        if not self.owner.is_loop:
            return self.locate(f"output/{LAST_PREFIX}{name}")
        found = self.find(name)
        if not isinstance(found, Entry) or self not in found.scope.loops:
            raise UserError(f'"{name}" is outside the loop "{self.owner.path}", and so has no last step.')
        return LastEntry(last_path(found.path), {}, self.owner.scope, found)

    def _is_root(self, name: str) -> bool:
        options = self.layers[name]
        if not isinstance(options, Mapping):
            return True  # so that it is reported
        if options.get("only_on_search") and not self.search:
            return False
        is_marked = any(value for key, value in options.items() if _marks_root(key)) or bool(options.get("need_last"))
        return name.rpartition(":")[2] == "output" or is_marked

    def _locate_data(self, name: str) -> Entry | str:
        """Resolve "data" or "data:<key>"."""
        if name == DEFAULT_TARGET:
            name = DATA_PREFIX + self.settings.target
        key = self.settings.default_input if name == "data" else name.removeprefix(DATA_PREFIX)
        if self.owner is None:
            return self._locate_extern_data(key)
        outside, options = self.owner.scope, self.owner.options
        sources = outside.source_names(options)
        if self.owner.is_loop:
            if sources and name in ("data", "data:source"):
                return self._step_of(self.input_entry("source", sources))
            found = outside.find(DATA_PREFIX + key)
            return self._step_of(found) if self._is_data_sequence(found, key) else found
        concatenates = options.get("concat_sources", True)
        if key == self.settings.default_input and (concatenates or len(sources) == 1):
            return self.input_entry(key, sources)
        if key.isdigit() and int(key) < len(sources):
            return self.input_entry(key, [sources[int(key)]])
        if key in sources and not concatenates:
            return self.input_entry(key, [key])
        return outside.find(DATA_PREFIX + key)

    def _locate_extern_data(self, key: str) -> Entry | str:
        """Return the layer that has registered itself as this key of the data, or else the key's own path."""
        for name, options in self.layers.items():
            if isinstance(options, Mapping) and options.get(_REGISTER_OPTION) == key:
                return self.main.entry(name)
        if key not in self.extern_data:
            raise UserError(f'extern_data has no key "{key}". {suggest(key, self.extern_data)}')
        return DATA_PREFIX + key

    def _is_data_sequence(self, found: Entry | str, key: str) -> bool:
        """Return whether a loop reads this key of the data one step at a time."""
        if isinstance(found, str):
            return self.extern_data[key].time_dim is not None
        return _REGISTER_OPTION in found.options

    def _step_of(self, sequence: Entry | str) -> StepEntry:
        return StepEntry(step_path(self.prefix, path_of(sequence)), {}, self, sequence)


@functools.cache
def _marks_root(option: str) -> bool:
    """Return whether this option makes a layer a root. A near miss counts, so that a misspelt "loss" is reported."""
    return bool(nearest(option, ["loss", "is_output_layer", _REGISTER_OPTION], cutoff=0.8))


def _variable_scope_name(name: str) -> str:
    """Return a layer's name in a form that TensorFlow accepts, spelled as in RETURNN's checkpoints."""
    name = re.sub(r"""[:(){}&+\-*'" ,]""", "__", name.encode("ascii", "ignore").decode())
    return f".{ord(name[0])}.{name[1:]}" if name.startswith("_") else name
