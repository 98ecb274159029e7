"""Refuse a value that is nested or repeated beyond reason, before any code walks through it."""

from collections.abc import Mapping
from typing import Any

from tfengine.errors import ConfigError
from tfengine.limits import LAYERS, NESTING


def check_extent(key: str, value: Any) -> None:
    """A dict that holds another twice, forty levels deep, is small in memory. So each is measured once."""
    most_levels, measured = 2 * NESTING.value + 2, dict[int, tuple[int, int]]()  # a layer, and its dict of layers

    def measure(item: Any, level: int) -> tuple[int, int]:
        """Its levels, and the dicts in it that have a class."""
        if not isinstance(item, Mapping | list | tuple):
            return 0, 0
        if id(item) not in measured and level <= most_levels:
            inner = [measure(part, level + 1) for part in (item.values() if isinstance(item, Mapping) else item[:1000])]
            is_layer = isinstance(item, Mapping) and "class" in item
            measured[id(item)] = 1 + max((n for n, _ in inner), default=0), is_layer + sum(n for _, n in inner)
        levels, layers = measured.get(id(item), (1, 0))
        if level + levels > most_levels:
            raise ConfigError(f'key "{key}": ' + NESTING.exceeded("holds itself, or is nested to"))
        if layers > LAYERS.value:
            raise ConfigError(f'key "{key}": ' + LAYERS.exceeded("has"))
        return levels, layers

    measure(value, 0)
