"""Find the layer that a name in a layer dict refers to. Sub-networks are flattened into paths such as "block/inner"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfengine.config.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError, nearest, suggest
from tfengine.network.common_options import CommonOptions, InputOptions
from tfengine.options import check_option, option_types
from tfengine.tensor import TensorDict

DATA_PREFIX = "data:"
SUBNETWORK = "subnetwork"


@dataclass(frozen=True)
class Entry:
    """A layer's dict, and the scope in which its names are looked up."""

    path: str
    options: Mapping[str, Any]
    scope: "Scope"


@dataclass
class Scope:
    """One network dict."""

    layers: Mapping[str, Any]
    extern_data: TensorDict
    settings: NetworkSettings
    owner: Entry | None = None
    _children: dict[str, "Scope"] = field(default_factory=dict)

    @property
    def prefix(self) -> str:
        return f"{self.owner.path}/" if self.owner else ""

    def entry(self, name: str) -> Entry:
        if not isinstance(self.layers[name], Mapping):
            problem = f'expected a dict such as {{"class": "linear", ...}}, found {self.layers[name]!r}.'
            raise NetworkError(f'layer "{self.prefix}{name}": {problem}', layer=self.prefix + name)
        return Entry(self.prefix + name, self.layers[name], self)

    def roots(self) -> list[Entry]:
        """The layers that are built although nothing reads them: the output, losses and marked layers."""
        if directives := {"#config", "#trainable", "#copy_param_mode", "#repetition"} & set(self.layers):
            raise NetworkError(f'the entry "{min(directives)}" of the network is not supported. Remove it.')
        entries = [self.entry(name) for name in sorted(self.layers) if not name.startswith("#")]
        return [entry for entry in entries if self._is_root(entry)]

    def _is_root(self, entry: Entry) -> bool:
        # A near miss counts, so that a misspelt "loss" is reported rather than its layer left out.
        marks = [value for key, value in entry.options.items() if nearest(key, ["loss", "is_output_layer"], cutoff=0.8)]
        return not entry.options.get("only_on_search") and (entry.path == f"{self.prefix}output" or any(marks))

    def find(self, name: str) -> Entry | str:
        """A layer, or "data:<key>" for a key of extern_data."""
        head, slash, rest = name.partition("/")
        if name in self.layers:
            return self.entry(name)
        if name.startswith("base:") and self.owner:
            return self.owner.scope.find(name.removeprefix("base:"))
        if name == "data" or name.startswith(DATA_PREFIX):
            return self._find_data(name)
        if slash and head in self.layers and self.entry(head).options.get("class") == SUBNETWORK:
            return self.child(self.entry(head)).find(rest)
        if name.startswith(("prev:", "base:")):
            place = "the loop of a rec layer" if name.startswith("prev:") else "a sub-network"
            raise UserError(f'"{name}" has a meaning only inside {place}.')
        outer = [f"base:{name}" for name in self.owner.scope.layers] if self.owner else []
        known = [*self.layers, *outer, "data", *(DATA_PREFIX + key for key in self.extern_data)]
        raise UserError(f'there is no layer "{name}". {suggest(name, known)}')

    def child(self, entry: Entry) -> "Scope":
        """The scope inside a subnetwork layer."""
        if entry.path not in self._children:
            layers = check_option(SUBNETWORK, entry.options.get(SUBNETWORK), Mapping[str, Any])
            known = [
                *option_types(CommonOptions),
                *option_types(InputOptions),
                "class",
                "from",
                SUBNETWORK,
                "concat_sources",
            ]
            for option in entry.options:
                if option not in known:
                    raise OptionError(option, f"unknown or unsupported. {suggest(option, known)}")
            self._children[entry.path] = Scope(layers, self.extern_data, self.settings, entry)
        return self._children[entry.path]

    def source_names(self, options: Mapping[str, Any]) -> list[str]:
        if "from" not in options and self.settings.behavior_version >= 1:
            raise OptionError("from", 'missing. From behavior_version 1 on it has no default: add "from": "data".')
        names = check_option("from", options.get("from", "data"), str | Sequence[str])
        return [name for name in ([names] if isinstance(names, str) else names) if name != "none"]

    def _find_data(self, name: str) -> Entry | str:
        key = name.removeprefix(DATA_PREFIX) if name != "data" else self.settings.default_input
        if self.owner is None:
            if key not in self.extern_data:
                raise UserError(f'extern_data has no key "{key}". {suggest(key, self.extern_data)}')
            return DATA_PREFIX + key
        outside, options = self.owner.scope, self.owner.options
        sources = outside.source_names(options)
        if key == self.settings.default_input and (options.get("concat_sources", True) or len(sources) == 1):
            chosen = sources
        elif key.isdigit() and int(key) < len(sources):
            chosen = [sources[int(key)]]
        elif key in sources and not options.get("concat_sources", True):
            chosen = [key]
        else:
            return outside.find(DATA_PREFIX + key)
        passed_on = {option: options[option] for option in option_types(InputOptions) if option in options}
        return Entry(f"{self.prefix}{DATA_PREFIX}{key}", {"class": "copy", "from": chosen, **passed_on}, outside)
