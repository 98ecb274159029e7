"""Read the options in a model's `config.json`, and refuse those that no family implements."""

import reprlib
from collections.abc import Mapping
from typing import Any

from tfengine.errors import CheckpointError, OptionError
from tfengine.options import check_option

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "gelu2",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}
"""Our name for each activation, by its name in a `config.json`."""


class ModelConfig:
    """The `values` of a JSON file. An option that is missing or null has the default that its reader gives."""

    def __init__(self, location: str, values: Mapping[str, Any]) -> None:
        self.location, self.values = location, values

    def get(self, option: str, annotation: Any, default: Any = ...) -> Any:
        """Return an option of the annotated type. Without a `default`, it is required."""
        if (value := self.values.get(option)) is None:
            if default is ...:
                raise self.error(option, "is missing. Restore the file.")
            return default
        try:
            return check_option(option, value, annotation)
        except OptionError as error:
            raise self.error(option, error.problem) from None

    def size(self, option: str, default: int | None = None) -> int:
        """Return a positive whole number."""
        if (value := self.get(option, int, ... if default is None else default)) < 1:
            raise self.error(option, f"must be at least 1, found {value}.")
        return value

    def number(self, option: str, default: float) -> float:
        return self.get(option, float, default)

    def flag(self, option: str, default: bool) -> bool:
        return self.get(option, bool, default)

    def choice(self, option: str, meanings: Mapping[Any, Any], default: Any) -> Any:
        """Return the entry of `meanings` for the option's value."""
        value = default if self.values.get(option) is None else self.values[option]
        if not any(value == known for known in meanings):
            supported = ", ".join(map(repr, meanings))
            raise self.error(option, f"{reprlib.repr(value)} is not supported, only {supported}. Use another model.")
        return meanings[value]

    def only(self, option: str, supported: Any) -> None:
        """Refuse any value but `supported`, which is also the default."""
        self.choice(option, {supported: None}, supported)

    def refuse(self, option: str, reason: str) -> None:
        """Raise if the option is set to anything but an empty value."""
        if self.values.get(option):
            raise self.error(option, f"is not supported: {reason}. Use another model.")

    def activation(self, option: str, default: str) -> str:
        """Return our name for an activation."""
        return self.choice(option, _ACTIVATIONS, default)

    def error(self, option: str, problem: str) -> CheckpointError:
        return CheckpointError(f'{self.location}, option "{option}": {problem}')
