"""The LSTM, on whole sequences and for one step."""

from typing import Any

from tfengine.arithmetic.native_ops.graph import Precision, add_op, gradient_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def lstm_cell(from_input: Raw, from_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
    """The kernel for `Arithmetic.lstm_cell`."""
    output, cell, _ = add_op("LstmCell", [from_input, from_state, cell], [cell.shape, cell.shape, from_state.shape])
    return output, cell


def lstm(projected: Raw, recurrent: Raw, lengths: Raw, *, reverse: bool, precision: Precision) -> Raw:
    """Run an LSTM on `projected` inputs, [T, B, 4H], with the `recurrent` matrix, [H, 4H]. Return [T, B, H]."""
    state_shape = [None, None, recurrent.shape[0]]
    return add_op(
        "Lstm", [projected, recurrent, lengths], [state_shape, projected.shape, state_shape], [reverse, precision]
    )[0]


@gradient_of("LstmCell")
def _lstm_cell_gradient(op: Any, d_output: Raw | None, d_cell: Raw | None, _: Raw) -> list[Raw]:
    previous_cell, (_, cell, gates) = op.inputs[2], op.outputs
    incoming = [tf.zeros_like(cell) if gradient is None else gradient for gradient in (d_output, d_cell)]
    shapes = [gates.shape, previous_cell.shape]
    d_gates, d_previous_cell = add_op("LstmCellGradient", [gates, previous_cell, cell, *incoming], shapes)
    return [d_gates, d_gates, d_previous_cell]


@gradient_of("Lstm")
def _lstm_gradient(op: Any, d_outputs: Raw, *_: Raw) -> list[Raw | None]:
    _, weights, lengths = op.inputs
    outputs, gates, cells = op.outputs
    inputs = [gates, weights, lengths, outputs, cells, d_outputs]
    shapes = [gates.shape, weights.shape, outputs.shape]
    d_projected, d_weights, _ = add_op("LstmGradient", inputs, shapes, op.get_attr("options"))
    return [d_projected, d_weights, None]
