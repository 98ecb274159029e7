"""Limits far above real use, at which damaged or hostile input is refused before it eats the machine.

They live in the environment, so that worker processes and programs without a config have them too.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfengine.errors import ConfigError, UserError, suggest


@dataclass(frozen=True)
class Limit:
    name: str
    default: int
    unit: str

    @property
    def variable(self) -> str:
        return f"TFENGINE_MAX_{self.name.upper()}"

    @property
    def value(self) -> int:
        if (text := os.environ.get(self.variable)) is None:
            return self.default
        with contextlib.suppress(ValueError, OverflowError):
            if (value := int(float(text))) > 0:
                return value
        raise UserError(f'{self.variable} is "{text}". Set it to a number from 1 up.')

    def exceeded(self, what: str) -> str:
        """The message for input that is past the limit. `what` is its subject and verb."""
        return (
            f"{what} more than {self.value:,} {self.unit}. If that is right, raise the limit: "
            f'limits = {{"{self.name}": ...}} in the config, or {self.variable}.'
        )


NESTING = Limit("nesting", 50, "levels")
LAYERS = Limit("layers", 50_000, "layers")
SEQ_LENGTH = Limit("seq_length", 100_000_000, "frames")
LINE_LENGTH = Limit("line_length", 10_000_000, "characters")
UNPACKED_SIZE = Limit("unpacked_size", 1 << 30, "bytes")
_ALL = {limit.name: limit for limit in (NESTING, LAYERS, SEQ_LENGTH, LINE_LENGTH, UNPACKED_SIZE)}


@contextlib.contextmanager
def apply_limits(limits: Mapping[str, float]) -> Iterator[None]:
    """The config key `limits`."""
    for name, value in limits.items():
        if name not in _ALL or not 1 <= value < 2**63:
            problem = "needs a number from 1 up." if name in _ALL else f"is unknown. {suggest(name, _ALL)}"
            raise ConfigError(f'key "limits": "{name}" {problem}')
    before = {_ALL[name].variable: os.environ.get(_ALL[name].variable) for name in limits}
    os.environ.update({_ALL[name].variable: str(int(value)) for name, value in limits.items()})
    try:
        yield
    finally:
        for variable, text in before.items():
            os.environ.pop(variable)
            os.environ.update({} if text is None else {variable: text})
