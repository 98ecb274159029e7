"""Values of a config that are left open for the task "hyper_param_tuning" to choose."""

import math
import statistics
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tfengine.config.config import Config
from tfengine.config.keys.settings import known_keys
from tfengine.errors import UserError

_TYPES: dict[Any, type] = {"float": float, "int": int, "bool": bool, float: float, int: int, bool: bool}
_DECADES_ABOVE_ZERO = 8
"""How far below its upper bound a logarithmic range reaches if its lower bound is 0."""


class HyperParam:
    """A number within `bounds`, a bool, or one of `classes`. With `log`, a number is searched on a logarithmic scale.

    Outside tuning, it stands for its `default`, or else for the middle of its range.
    """

    instances: ClassVar[weakref.WeakSet["HyperParam"]] = weakref.WeakSet()

    def __init__(
        self,
        dtype: Any = None,
        bounds: Sequence[float] | None = None,
        classes: Sequence[Any] | None = None,
        log: bool = False,
        default: Any = None,
    ) -> None:
        if isinstance(dtype, list | tuple):
            dtype, classes = None, dtype
        self._type = _TYPES.get(dtype)
        self._classes = [False, True] if self._type is bool else classes
        if not self._classes and not (self._type and bounds and len(bounds) == 2 and bounds[0] < bounds[1]):
            raise UserError("a HyperParam needs bool, a list of values, or float or int with bounds such as [0, 1].")
        if log and (self._classes or not bounds or bounds[0] < 0):
            raise UserError("a HyperParam with log=True needs bounds that are not negative.")
        self._bounds, self._is_logarithmic = bounds or (0, 1), log
        self.default = self.value_at(0.5) if default is None else default
        self.instances.add(self)

    def value_at(self, position: float) -> Any:
        """Return the value at a `position` in [0, 1] of its range."""
        if self._classes:
            return self._classes[min(int(position * len(self._classes)), len(self._classes) - 1)]
        low, high = self._bounds
        if self._is_logarithmic:
            least = low or high * 10.0**-_DECADES_ABOVE_ZERO
            value = least * math.exp(position * math.log(high / least))
        else:
            value = low + position * (high - low)
        return round(value) if self._type is int else float(value)

    def default_position(self) -> float:
        """Return a position in [0, 1] whose value is close to the default."""
        positions = [step / 1000 for step in range(1001)]
        if self._classes:
            return statistics.fmean([at for at in positions if self.value_at(at) == self.default] or positions)
        return min(positions, key=lambda at: abs(self.value_at(at) - self.default))


def find_hyperparameters(value: Any, place: str) -> Iterator[tuple[str, HyperParam]]:
    """Yield each `HyperParam` in nested dicts and lists, with its place, such as "network/output/dropout"."""
    if isinstance(value, HyperParam):
        yield place, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find_hyperparameters(item, f"{place}/{key}")


def use_defaults(config: Config) -> None:
    """Move the keys that hold a `HyperParam` to `config.tunable`, and set them with the defaults in its place."""
    if not HyperParam.instances:
        return
    for key in sorted(known_keys() & config.typed_dict.keys()):
        if any(find_hyperparameters(config.typed_dict[key], key)):
            config.tunable[key] = config.typed_dict[key]
    set_values(config, lambda parameter: parameter.default)


def set_values(config: Config, choose: Callable[[HyperParam], Any]) -> None:
    """Set each tunable key, with `choose(parameter)` in place of each `HyperParam`."""

    def filled(value: Any) -> Any:
        if isinstance(value, HyperParam):
            return choose(value)
        if not any(find_hyperparameters(value, "")):
            return value
        if isinstance(value, Mapping):
            return {key: filled(item) for key, item in value.items()}
        return type(value)(map(filled, value))

    config.update({key: filled(value) for key, value in config.tunable.items()})
