"""The LSTM recurrence, with a hand-written gradient.

Only what depends on the step before stays in the two loops: one product with the recurrent weights, and the gates.
The caller projects the inputs of all steps at once, and the weights' gradient is one product after the loop.
"""

from collections.abc import Callable
from typing import NamedTuple

from tfengine.arithmetic.packing import Packing, join_steps, step_list, take_rows
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


class _Trace(NamedTuple):
    """What the backward loop needs from a forward step."""

    candidate: Raw
    input_gate: Raw
    forget_gate: Raw
    output_gate: Raw
    squashed_cell: Raw
    cell_before: Raw
    output_before: Raw


def packed_lstm(projected: Raw, weights: Raw, packing: Packing, precision: str, *, differentiable: bool) -> Raw:
    """Packed outputs [rows, H] from packed projected inputs [rows, 4H] and recurrent weights [H, 4H]."""
    if not differentiable:
        return _forward(projected, tf.cast(weights, precision), packing, keep_trace=False)[0]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def run(projected: Raw, weights: Raw) -> tuple[Raw, Callable[[Raw], tuple[Raw, Raw]]]:
        weights = tf.cast(weights, precision)
        outputs, trace = _forward(projected, weights, packing, keep_trace=True)
        return outputs, lambda d_outputs: _backward(d_outputs, weights, packing, _Trace(*trace))

    return run(projected, weights)


def _forward(projected: Raw, weights: Raw, packing: Packing, *, keep_trace: bool) -> tuple[Raw, list[Raw]]:
    width = weights.shape[0]
    # Rows that lie a multiple of 4 KB apart compete for the same cache lines, which slows the product by a third.
    spaced = tf.pad(weights, [[0, 0], [0, 16]]) if width % 256 == 0 else weights

    def body(step: Raw, output: Raw, cell: Raw, outputs: Raw, trace: list[Raw]) -> tuple[Raw, ...]:
        count = tf.gather(packing.counts, step)
        output_before, cell_before = take_rows(output, 0, count), take_rows(cell, 0, count)
        recurrent = tf.slice(_matmul(output_before, spaced), [0, 0], [-1, 4 * width])
        blocks = tf.split(recurrent + packing.rows_at(projected, step), 4, axis=1)
        candidate = tf.tanh(blocks[0])
        input_gate, forget_gate, output_gate = map(tf.sigmoid, blocks[1:])
        cell = candidate * input_gate + cell_before * forget_gate
        squashed = tf.tanh(cell)
        output = squashed * output_gate
        values = _Trace(candidate, input_gate, forget_gate, output_gate, squashed, cell_before, output_before)
        trace = [steps.write(step, value) for steps, value in zip(trace, values, strict=keep_trace)]
        return step + 1, output, cell, outputs.write(step, output), trace

    zeros = packing.zeros(width)
    trace = [step_list(packing.steps, width) for _ in _Trace._fields if keep_trace]
    start = (0, zeros, zeros, step_list(packing.steps, width), trace)
    *_, outputs, trace = tf.while_loop(lambda step, *_: step < packing.steps, body, start, parallel_iterations=1)
    return join_steps(outputs, width), trace


def _backward(d_outputs: Raw, weights: Raw, packing: Packing, trace: _Trace) -> tuple[Raw, Raw]:
    width = weights.shape[0]
    d_outputs, transposed = tf.convert_to_tensor(d_outputs), tf.transpose(weights)
    # Going backwards, sequences join: they have no gradient from later steps yet.
    joining = tf.concat([[0], packing.counts], 0) - tf.concat([packing.counts, [0]], 0)

    def body(step: Raw, d_output: Raw, d_cell: Raw, d_blocks: Raw) -> tuple[Raw, ...]:
        room = [[0, tf.gather(joining, step + 1)], [0, 0]]
        at = _Trace(*(steps.read(step) for steps in trace))
        d_output = tf.pad(d_output, room) + packing.rows_at(d_outputs, step)
        d_cell = tf.pad(d_cell, room) + tf.raw_ops.TanhGrad(y=at.squashed_cell, dy=d_output * at.output_gate)
        blocks = [
            tf.raw_ops.TanhGrad(y=at.candidate, dy=d_cell * at.input_gate),
            tf.raw_ops.SigmoidGrad(y=at.input_gate, dy=d_cell * at.candidate),
            tf.raw_ops.SigmoidGrad(y=at.forget_gate, dy=d_cell * at.cell_before),
            tf.raw_ops.SigmoidGrad(y=at.output_gate, dy=d_output * at.squashed_cell),
        ]
        d_step = tf.concat(blocks, 1)
        return step - 1, _matmul(d_step, transposed), d_cell * at.forget_gate, d_blocks.write(step, d_step)

    nothing = take_rows(packing.zeros(width), 0, tf.minimum(packing.steps, 0))
    start = (packing.steps - 1, nothing, nothing, step_list(packing.steps, 4 * width))
    d_projected = join_steps(
        tf.while_loop(lambda step, *_: step >= 0, body, start, parallel_iterations=1)[-1], 4 * width
    )
    before = join_steps(trace.output_before, width)
    return d_projected, _matmul(before, tf.cast(d_projected, weights.dtype), transpose_a=True)


def _matmul(left: Raw, right: Raw, *, transpose_a: bool = False) -> Raw:
    """In the precision of `right`."""
    return tf.cast(tf.matmul(tf.cast(left, right.dtype), right, transpose_a=transpose_a), tf.float32)
