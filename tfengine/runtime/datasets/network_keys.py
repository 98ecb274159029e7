"""Tell from the layer dicts alone how a network uses each data key. A plan would need the keys' shapes first."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import NetworkSettings
from tfengine.data.corpora.memory.column_options import KeyUse
from tfengine.errors import ConfigError, OptionError
from tfengine.network.protocol.loss import HasBlank, ScoresLabels
from tfengine.network.protocol.registry import Registry
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import TensorDict

_DATA_KEY = re.compile(r"(?:\w+:)*data:(\w+)")


def key_uses(settings: NetworkSettings, registry: Registry) -> dict[str, KeyUse]:
    """Return the use of the main input, of each target, and of the other keys that the network may read."""
    uses = {settings.default_input: KeyUse(is_input=True)}
    if settings.network is None:  # `get_network` makes it later
        uses[settings.target] = KeyUse(is_input=settings.target in uses, is_target=True)
    layers = list(all_layers(settings.network).values())
    for layer in layers:
        loss = registry.losses.get(str(layer.get("loss")).lower())
        is_chooser = registry.layer_is(layer.get("class"), LabelChooser)
        key = layer.get("target") or settings.target
        if not (is_chooser or (loss and loss.needs_target)) or not isinstance(key, str) or ":" in key:
            continue
        has_blank = bool(loss and issubclass(loss, HasBlank))
        use = uses.get(key, KeyUse())
        wants_labels = use.wants_labels or is_chooser or has_blank or bool(loss and issubclass(loss, ScoresLabels))
        uses[key] = replace(
            use,
            is_target=True,
            wants_labels=wants_labels,
            wants_numbers=not wants_labels,
            is_transcript=use.is_transcript or has_blank or is_chooser,
            is_decoded=use.is_decoded or is_chooser,
            has_size=use.has_size or not {"n_out", "out_dim", "out_type"}.isdisjoint(layer),
        )
    for text in _texts(layers):
        if named := _DATA_KEY.fullmatch(text):
            uses.setdefault(named[1], KeyUse(is_input=True))
    try:
        declared = declared_extern_data(settings) or TensorDict()
    except OptionError as error:
        raise ConfigError(f'key "{error.option}": {error.problem}') from None
    for key, tensor in declared.items():
        uses[key] = replace(uses.get(key, KeyUse(is_input=tensor.available_for_inference)), declared=tensor)
    return uses


def main_target(settings: NetworkSettings, uses: Mapping[str, KeyUse]) -> str | None:
    """Return the key that the y of `(X, y)` is for, or None if no layer has a target."""
    targets = [key for key, use in uses.items() if use.is_target]
    return settings.target if settings.target in targets else next(iter(targets), None)


def all_layers(network: Any, prefix: str = "") -> dict[str, Mapping[str, Any]]:
    """Return the dict of each layer by its path, including the layers in loops and sub-networks."""
    layers: dict[str, Mapping[str, Any]] = {}
    for name, layer in network.items() if isinstance(network, Mapping) else ():
        if isinstance(layer, Mapping) and "class" in layer:
            layers[f"{prefix}{name}"] = layer
            for inner in (layer.get("unit"), layer.get("subnetwork")):
                layers |= all_layers(inner, f"{prefix}{name}/")
    return layers


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
