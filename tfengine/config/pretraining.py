"""The key `pretrain`: the smaller networks that training goes through before the final one."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.options import call_with, check_range

Network = dict[str, Any]
CopyMode = Literal["ifpossible", "subset", "reset"]
_MAX_NETWORKS = 1000


@dataclass(frozen=True)
class EpochValue:
    """A value in a layer dict that is replaced by `func(epoch=...)` in each epoch of pretraining."""

    func: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """The options of the key `pretrain`."""

    construction_algo: Literal["from_output", "from_input", "no_network_modifications"] | Callable[..., Any] = (
        "from_output"
    )
    repetitions: int | Sequence[int] | Mapping[int | Literal["default", "final"], int] | None = None
    copy_param_mode: CopyMode | None = None
    copy_output_layer: bool | CopyMode | None = None
    output_layers: Sequence[str] = ("output",)
    input_layers: Sequence[str] = ("data",)
    greedy: Literal[False] | None = None

    def __post_init__(self) -> None:
        check_range(self, "repetitions", least=0)

    def networks(self, final: Mapping[str, Any]) -> list[Network]:
        """Return the network of each epoch of pretraining, from the smallest to `final`."""
        steps = [*self._smaller_networks(dict(final)), dict(final)]
        counts = [
            step.pop("#repetition", count)
            for step, count in zip(steps, self._repetitions_by_step(len(steps)), strict=True)
        ]
        repeated = [step for step, count in zip(steps, counts, strict=True) for _ in range(count)]
        return [_resolve_epoch_values(network, epoch) for epoch, network in enumerate(repeated, 1)]

    def _repetitions_by_step(self, steps: int) -> list[int]:
        """Return the number of epochs for each of the pretraining's `steps`."""
        given = self.repetitions or 1
        if isinstance(given, int):
            return [given] * steps
        mentioned = given if isinstance(given, Mapping) else range(len(given))
        if unknown := [step for step in mentioned if isinstance(step, int) and not -steps <= step < steps]:
            raise OptionError(
                "repetitions", f"has an entry for step {unknown[0]}, but the steps are 0 to {steps - 1}. Remove it."
            )
        if isinstance(given, Mapping):
            named = {steps - 1 if step == "final" else step: count for step, count in given.items()}
            return [named.get(step, named.get(step - steps, named.get("default", 1))) for step in range(steps)]
        return [given[min(step, len(given) - 1)] for step in range(steps)]

    def _smaller_networks(self, final: Network) -> list[Network]:
        """Return the networks before `final`, from the smallest up, as `construction_algo` makes them."""
        algorithm = self.construction_algo
        if callable(algorithm):
            made = (
                call_with("pretrain", algorithm, idx=index, net_dict=_copy_containers(final))
                for index in itertools.count()
            )
            networks = list(itertools.islice(itertools.takewhile(bool, made), _MAX_NETWORKS))
            if len(networks) == _MAX_NETWORKS or not all(isinstance(network, Mapping) for network in networks):
                raise OptionError("construction_algo", "has to return a dict of layers for each step, and then None.")
            return list(map(dict, networks))
        if algorithm == "no_network_modifications":
            return []
        final = {name: layer for name, layer in final.items() if isinstance(layer, Mapping) and name[:1] != "#"}
        if unknown := [name for name in self.input_layers if name not in final and not name.startswith("data")]:
            raise OptionError("input_layers", f'the network has no layer "{unknown[0]}".')
        networks = (
            list(self._grow_from_input(final))
            if algorithm == "from_input"
            else list(self._shrink_from_output(final))[::-1]
        )
        useful = []
        for before, network in itertools.pairwise([Network(), *networks]):
            added = [name for name in network if name not in before]
            if any(_is_trainable(final[name]) and not self._is_output(name, final) for name in added):
                useful.append(network)  # a step must add a trainable hidden layer
        return useful

    def _is_output(self, name: str, network: Network) -> bool:
        return name in self.output_layers or network[name].get("class") == "softmax" or "target" in network[name]

    def _shrink_from_output(self, final: Network) -> Iterator[Network]:
        """Yield ever smaller networks. Each step removes the layers that the outputs read."""
        if missing := [name for name in self.output_layers if name not in final]:
            raise OptionError("output_layers", f'the network has no layer "{missing[0]}".')
        network = final
        while True:
            read = {name for output in self.output_layers for name in _sources(network[output])}
            hidden = read & network.keys()
            if not hidden:
                return
            below = sorted(read - hidden | {source for name in hidden for source in _sources(network[name])})
            network = {name: layer for name, layer in network.items() if name not in hidden}
            network |= {output: {**network[output], "from": below} for output in self.output_layers}
            is_smaller = any(_is_trainable(final[name]) for name in hidden)
            if is_smaller and not set(below) & set(self.input_layers):
                yield network

    def _grow_from_input(self, layers: Network) -> Iterator[Network]:
        """Yield ever larger networks. Each step adds the layers that read the latest ones.

        Layers at the input that are not trainable are included from the start.
        """

        def readers(of: set[str]) -> set[str]:
            return {name for name, layer in layers.items() if name not in kept and of & set(_sources(layer))}

        kept, latest = set[str](), {"data"}
        while untrained := {name for name in readers(latest) if not _is_trainable(layers[name])}:
            kept, latest = kept | untrained, latest | untrained
        while latest := readers(latest):
            kept |= latest
            names = kept | {name for name in layers if self._is_output(name, layers)}
            if all(source in names or source not in layers for name in names for source in _sources(layers[name])):
                return
            yield {
                name: {**layers[name], "from": _nearest_kept_sources(name, names, layers)}
                for name in layers
                if name in names
            }


def _nearest_kept_sources(name: str, kept: set[str], layers: Network) -> list[str]:
    """Return a layer's sources, with each one that is not `kept` replaced by its own sources."""

    def resolve(sources: Sequence[str]) -> Iterator[str]:
        for source in sources:
            if source in kept or source not in layers:
                yield source
            else:
                yield from resolve(_sources(layers[source]))

    own = _sources(layers[name])
    found = list(dict.fromkeys(resolve(own)))
    return own if found == own else [source for source in found if source != "data"]


def _sources(layer: Mapping[str, Any]) -> list[str]:
    sources = layer.get("from", "data")
    return [sources] if isinstance(sources, str) else list(sources)


def _is_trainable(layer: Mapping[str, Any]) -> bool:
    return bool(layer.get("trainable", True))


def _copy_containers(value: Any) -> Any:
    """Copy dicts, lists and sets, since the user's function changes them. Dims and functions keep their identity."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_copy_containers, value))
    return copy.copy(value) if isinstance(value, set) else value


def _resolve_epoch_values(value: Any, epoch: int) -> Any:
    """Return `value` with each `EpochValue` inside it replaced by its result for this epoch."""
    if isinstance(value, EpochValue):
        return call_with("pretrain", value.func, epoch=epoch)
    if isinstance(value, Mapping):
        return {key: _resolve_epoch_values(item, epoch) for key, item in value.items()}
    return type(value)(_resolve_epoch_values(item, epoch) for item in value) if type(value) in (list, tuple) else value
