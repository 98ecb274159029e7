"""Find a variable in a checkpoint that an older RETURNN, or another kind of LSTM unit, has written."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

_CELL = re.compile(
    r"(.*?)/(?:rnn/)?(?:(?:basic_)?lstm_cell|lstm_block_wrapper|lstm_fused_cell)/(kernel|weights|bias|biases)"
)
_NATIVE = re.compile(r"(.*/rec)/(W|W_re|b)")
_BATCH_NORM = re.compile(r"(.*/batch_norm)/(?:.*_)?(beta|gamma|mean|variance)")


@dataclass(frozen=True)
class Origin:
    """`convert` gets the wanted shape and the values of `names`."""

    names: Sequence[str]
    convert: Callable[..., np.ndarray] | None = None


def origin_of(name: str, stored: Collection[str]) -> Origin | None:
    if name in stored:
        return Origin([name])
    if match := _BATCH_NORM.fullmatch(name):
        alike = [
            other for other in stored if (found := _BATCH_NORM.fullmatch(other)) and found.groups() == match.groups()
        ]
        return Origin(alike, lambda shape, value: value.reshape(shape)) if len(alike) == 1 else None
    if match := _CELL.fullmatch(name):
        scope, is_bias = match[1], match[2].startswith("bias")
        if other := _cell_variable(scope, stored, is_bias=is_bias):
            return Origin([other])
        parts = [f"{scope}/{part}" for part in (["b"] if is_bias else ["W", "W_re"])]
        joined = Origin(parts, lambda _, *values: _with_other_gate_order(np.concatenate(values)))
        return joined if all(part in stored for part in parts) else None
    if (match := _NATIVE.fullmatch(name)) and (other := _cell_variable(match[1], stored, is_bias=match[2] == "b")):
        return Origin([other], lambda shape, value: _with_other_gate_order(_rows(value, match[2])))
    return None


def _cell_variable(scope: str, stored: Collection[str], *, is_bias: bool) -> str | None:
    matches = filter(None, map(_CELL.fullmatch, stored))
    return next((match[0] for match in matches if match[1] == scope and match[2].startswith("bias") == is_bias), None)


def _rows(value: np.ndarray, part: str) -> np.ndarray:
    """A cell's kernel has the rows for the input, and then those for the state."""
    width = value.shape[-1] // 4
    return {"W": value[:-width], "W_re": value[-width:], "b": value}[part]


def _with_other_gate_order(value: np.ndarray) -> np.ndarray:
    first, second, *others = np.split(value, 4, -1)
    return np.concatenate([second, first, *others], -1)
