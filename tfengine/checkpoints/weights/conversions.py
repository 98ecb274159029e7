"""Find a variable in a checkpoint that an older RETURNN, or another kind of LSTM unit, has written."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

_CELL_NAMES = (
    "(?:rnn/)?(?:(?:basic_)?lstm_cell|lstm_block_wrapper|lstm_fused_cell)",
    "cudnn/params_canonical/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell",
)
_CELL = re.compile(f"(.*?)/(?:{'|'.join(_CELL_NAMES)})/(kernel|weights|bias|biases)")
_NATIVE = re.compile(r"(.*/rec)/(W|W_re|b)")
_BATCH_NORM = re.compile(r"(.*/batch_norm)/(?:.*_)?(beta|gamma|mean|variance)")


@dataclass(frozen=True)
class Conversion:
    """`convert` gets the wanted shape and the values of `names`."""

    names: Sequence[str]
    convert: Callable[..., np.ndarray] | None = None


def find_conversion(name: str, stored: Collection[str]) -> Conversion | None:
    if name in stored:
        return Conversion([name])
    if match := _BATCH_NORM.fullmatch(name):
        alike = [
            other for other in stored if (found := _BATCH_NORM.fullmatch(other)) and found.groups() == match.groups()
        ]
        return Conversion(alike, lambda shape, value: value.reshape(shape)) if len(alike) == 1 else None
    if match := _CELL.fullmatch(name):
        scope, is_bias = match[1], match[2].startswith("bias")
        if cell := _cell_variable(scope, stored, is_bias=is_bias):
            return cell
        parts = [f"{scope}/{part}" for part in (["b"] if is_bias else ["W", "W_re"])]
        joined = Conversion(parts, lambda _, *values: _with_other_gate_order(np.concatenate(values)))
        return joined if all(part in stored for part in parts) else None
    if (match := _NATIVE.fullmatch(name)) and (cell := _cell_variable(match[1], stored, is_bias=match[2] == "b")):
        as_cell = cell.convert or (lambda _, value: value)
        return Conversion(cell.names, lambda *given: _with_other_gate_order(_rows(as_cell(*given), match[2])))
    return None


def _cell_variable(scope: str, stored: Collection[str], *, is_bias: bool) -> Conversion | None:
    """The kernel or the bias, in the layout of TensorFlow's LSTMCell."""
    for match in filter(None, map(_CELL.fullmatch, stored)):
        if match[1] == scope and match[2].startswith("bias") == is_bias:
            return Conversion([match[0]])
    parts = [f"{scope}/cudnn/CudnnRNNParamsToCanonical:{number}" for number in range(17)]
    if [part in stored for part in parts] == [True] * 16 + [False]:  # any more would be a second layer or direction
        return Conversion(parts[:16], lambda _, *values: _from_cudnn(values, is_bias=is_bias))
    return None


def _from_cudnn(values: Sequence[np.ndarray], *, is_bias: bool) -> np.ndarray:
    """cuDNN has 8 matrices, each [width, inputs] or flat, and then 8 biases.

    Of each 8, the first half is for the input and the second for the state. Gates are input, forget, candidate, output.
    """
    width = values[-1].size
    halves = np.split(np.stack(values[8:]), 2) if is_bias else (np.stack(values[:4]), np.stack(values[4:8]))
    for_input, for_state = (half[[0, 2, 1, 3]].reshape(4 * width, -1).T for half in halves)
    return (for_input + for_state)[0] if is_bias else np.concatenate([for_input, for_state])


def _rows(value: np.ndarray, part: str) -> np.ndarray:
    """A cell's kernel has the rows for the input, and then those for the state."""
    width = value.shape[-1] // 4
    return {"W": value[:-width], "W_re": value[-width:], "b": value}[part]


def _with_other_gate_order(value: np.ndarray) -> np.ndarray:
    first, second, *others = np.split(value, 4, -1)
    return np.concatenate([second, first, *others], -1)
