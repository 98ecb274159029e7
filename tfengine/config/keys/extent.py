"""Refuse a value that is nested too deeply or has too many layers, before other code walks through it."""

from collections.abc import Mapping
from typing import Any

from tfengine.errors import ConfigError
from tfengine.limits import LAYERS, NESTING


def check_extent(key: str, value: Any) -> None:
    """Raise a `ConfigError` if the key's value exceeds the limit on nesting or on layers.

    Each container is measured once: a dict that holds another twice, forty levels deep, is small but has 2**40 paths.
    """
    max_levels = 2 * NESTING.value + 2  # each level of nesting takes two dicts: a layer, and its dict of layers
    measured: dict[int, tuple[int, int]] = {}

    def measure(item: Any, level: int) -> tuple[int, int]:
        """Return the item's depth, and the number of dicts in it that have a "class"."""
        if not isinstance(item, Mapping | list | tuple):
            return 0, 0
        if id(item) not in measured and level <= max_levels:
            parts = item.values() if isinstance(item, Mapping) else item[:1000]
            inner = [measure(part, level + 1) for part in parts]
            own_layers = 1 if isinstance(item, Mapping) and "class" in item else 0
            depth = 1 + max((inner_depth for inner_depth, _ in inner), default=0)
            measured[id(item)] = depth, own_layers + sum(inner_layers for _, inner_layers in inner)
        levels, layers = measured.get(id(item), (1, 0))
        if level + levels > max_levels:
            raise ConfigError(f'key "{key}": ' + NESTING.exceeded("holds itself, or is nested to"))
        if layers > LAYERS.value:
            raise ConfigError(f'key "{key}": ' + LAYERS.exceeded("has"))
        return levels, layers

    measure(value, 0)
