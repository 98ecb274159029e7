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
    """How to get a variable: read the stored arrays `names`, and call `convert(shape, *arrays)` if it is set."""

    names: Sequence[str]
    convert: Callable[..., np.ndarray] | None = None


def find_conversion(name: str, stored: Collection[str]) -> Conversion | None:
    """Return how to get the variable `name` from the `stored` names, or None if they do not have it."""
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
        parts = [f"{scope}/b"] if is_bias else [f"{scope}/W", f"{scope}/W_re"]
        joined = Conversion(parts, lambda _, *values: _swap_first_two_gates(np.concatenate(values)))
        return joined if all(part in stored for part in parts) else None
    if (match := _NATIVE.fullmatch(name)) and (cell := _cell_variable(match[1], stored, is_bias=match[2] == "b")):
        as_cell = cell.convert or (lambda _, value: value)
        return Conversion(cell.names, lambda *given: _swap_first_two_gates(_select_rows(as_cell(*given), match[2])))
    return None


def _cell_variable(scope: str, stored: Collection[str], *, is_bias: bool) -> Conversion | None:
    """Return how to get an LSTM's kernel [inputs + width, 4 * width] or bias, in the layout of LSTMCell."""
    for match in filter(None, map(_CELL.fullmatch, stored)):
        if match[1] == scope and match[2].startswith("bias") == is_bias:
            return Conversion([match[0]])
    parts = [f"{scope}/cudnn/CudnnRNNParamsToCanonical:{number}" for number in range(17)]
    if all(part in stored for part in parts[:16]) and parts[16] not in stored:  # more would be another layer
        return Conversion(parts[:16], lambda _, *values: _from_cudnn(values, is_bias=is_bias))
    return None


def _from_cudnn(values: Sequence[np.ndarray], *, is_bias: bool) -> np.ndarray:
    """Convert cuDNN's 8 matrices, each [width, inputs] or flat, and 8 biases to an LSTMCell's kernel or bias.

    Of each 8, the first half is for the input and the second for the state. The gates are input, forget, candidate,
    output.
    """
    width = values[-1].size
    halves = np.split(np.stack(values[8:]), 2) if is_bias else (np.stack(values[:4]), np.stack(values[4:8]))
    for_input, for_state = (half[[0, 2, 1, 3]].reshape(4 * width, -1).T for half in halves)
    return (for_input + for_state)[0] if is_bias else np.concatenate([for_input, for_state])


def _select_rows(value: np.ndarray, part: str) -> np.ndarray:
    """Return the part "W", "W_re" or "b" of a cell's variable. Its kernel has the input's rows, then the state's."""
    width = value.shape[-1] // 4
    return {"W": value[:-width], "W_re": value[-width:], "b": value}[part]


def _swap_first_two_gates(value: np.ndarray) -> np.ndarray:
    """Convert [..., 4 * width] between the gate orders of LSTMCell and of the native LSTM, in either direction."""
    first, second, *others = np.split(value, 4, -1)
    return np.concatenate([second, first, *others], -1)
