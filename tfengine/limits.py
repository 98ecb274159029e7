"""Size limits, far above real use, at which damaged or hostile input is refused before it exhausts the machine.

The limits are kept in environment variables, so that worker processes and programs without a config have them too.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfengine.errors import ConfigError, UserError, suggest


@dataclass(frozen=True)
class Limit:
    """One limit, with its name in the config key `limits`, its default value and its unit."""

    name: str
    default: int
    unit: str

    @property
    def variable(self) -> str:
        """The environment variable that overrides the default."""
        return f"TFENGINE_MAX_{self.name.upper()}"

    @property
    def value(self) -> int:
        """The limit that is in force now."""
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        with contextlib.suppress(ValueError, OverflowError):
            value = int(float(text))
            if value > 0:
                return value
        raise UserError(f'{self.variable} is "{text}". Set it to a number from 1 up.')

    def exceeded(self, what: str) -> str:
        """Return the error message for input that exceeds the limit. `what` starts it, as in "the file has"."""
        return (
            f"{what} more than {self.value:,} {self.unit}. If that is right, raise the limit: "
            f'limits = {{"{self.name}": ...}} in the config, or {self.variable}.'
        )


NESTING = Limit("nesting", 50, "levels")
LAYERS = Limit("layers", 50_000, "layers")
SEQ_LENGTH = Limit("seq_length", 100_000_000, "frames")
LINE_LENGTH = Limit("line_length", 10_000_000, "characters")
UNPACKED_SIZE = Limit("unpacked_size", 1 << 30, "bytes")
NGRAM_WORDS = Limit("ngram_words", 5_000_000, "words")
_ALL = {limit.name: limit for limit in (NESTING, LAYERS, SEQ_LENGTH, LINE_LENGTH, UNPACKED_SIZE, NGRAM_WORDS)}


@contextlib.contextmanager
def apply_limits(limits: Mapping[str, float]) -> Iterator[None]:
    """Validate the value of the config key `limits`, and put it in force for the block."""
    for name, value in limits.items():
        if name not in _ALL:
            raise ConfigError(f'key "limits": "{name}" is unknown. {suggest(name, _ALL)}')
        if not 1 <= value < 2**63:
            raise ConfigError(f'key "limits": "{name}" needs a number from 1 up.')
    variables = {_ALL[name].variable: str(int(value)) for name, value in limits.items()}
    before = {variable: os.environ.get(variable) for variable in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for variable, text in before.items():
            if text is None:
                os.environ.pop(variable, None)
            else:
                os.environ[variable] = text
