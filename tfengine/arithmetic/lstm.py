"""The LSTM recurrence, with a hand-written gradient.

The forward and backward loops keep only what depends on the previous step: one matmul with the recurrent weights, and
the gates. The caller projects the inputs of all steps at once, and the weights' gradient is one matmul after the loop.
"""

from collections.abc import Callable
from typing import NamedTuple

from tfengine.arithmetic.packing import Packing, join_steps, step_list, take_rows
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


class _Activations(NamedTuple):
    """The activations of one forward step that the backward loop needs."""

    candidate: Raw
    input_gate: Raw
    forget_gate: Raw
    output_gate: Raw
    tanh_cell: Raw
    previous_cell: Raw
    previous_output: Raw


def packed_lstm(projected: Raw, weights: Raw, packing: Packing, precision: str, *, differentiable: bool) -> Raw:
    """Run an LSTM on packed `projected` inputs, [rows, 4H], with recurrent `weights`, [H, 4H]. Return [rows, H]."""
    if not differentiable:
        return _forward(projected, tf.cast(weights, precision), packing, save_activations=False)[0]

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def run(projected: Raw, weights: Raw) -> tuple[Raw, Callable[[Raw], tuple[Raw, Raw]]]:
        weights = tf.cast(weights, precision)
        outputs, saved = _forward(projected, weights, packing, save_activations=True)
        return outputs, lambda d_outputs: _backward(d_outputs, weights, packing, _Activations(*saved))

    return run(projected, weights)


def _forward(projected: Raw, weights: Raw, packing: Packing, *, save_activations: bool) -> tuple[Raw, list[Raw]]:
    """Return the outputs, [rows, H], and a TensorArray for each field of `_Activations`, if those are saved."""
    width = weights.shape[0]
    # Rows that lie a multiple of 4 KB apart compete for the same cache lines, which slows the matmul by a third.
    spaced = tf.pad(weights, [[0, 0], [0, 16]]) if width % 256 == 0 else weights

    def body(step: Raw, output: Raw, cell: Raw, outputs: Raw, saved: list[Raw]) -> tuple[Raw, ...]:
        count = tf.gather(packing.counts, step)
        previous_output, previous_cell = take_rows(output, 0, count), take_rows(cell, 0, count)
        recurrent = tf.slice(_matmul(previous_output, spaced), [0, 0], [-1, 4 * width])
        blocks = tf.split(recurrent + packing.rows_at(projected, step), 4, axis=1)
        candidate = tf.tanh(blocks[0])
        input_gate, forget_gate, output_gate = map(tf.sigmoid, blocks[1:])
        cell = candidate * input_gate + previous_cell * forget_gate
        tanh_cell = tf.tanh(cell)
        output = tanh_cell * output_gate
        values = _Activations(
            candidate, input_gate, forget_gate, output_gate, tanh_cell, previous_cell, previous_output
        )
        if save_activations:
            saved = [steps.write(step, value) for steps, value in zip(saved, values, strict=True)]
        return step + 1, output, cell, outputs.write(step, output), saved

    zeros = packing.zeros(width)
    saved = []
    if save_activations:
        saved = [step_list(packing.steps, width) for _ in _Activations._fields]
    start = (0, zeros, zeros, step_list(packing.steps, width), saved)
    *_, outputs, saved = tf.while_loop(lambda step, *_: step < packing.steps, body, start, parallel_iterations=1)
    return join_steps(outputs, width), saved


def _backward(d_outputs: Raw, weights: Raw, packing: Packing, saved: _Activations) -> tuple[Raw, Raw]:
    """Return the gradients of the projected inputs, [rows, 4H], and of the recurrent weights, [H, 4H]."""
    width = weights.shape[0]
    d_outputs, transposed = tf.convert_to_tensor(d_outputs), tf.transpose(weights)
    # Going backwards, each sequence joins at its last step, with a gradient of zero from later steps.
    joining = tf.concat([[0], packing.counts], 0) - tf.concat([packing.counts, [0]], 0)

    def body(step: Raw, d_output: Raw, d_cell: Raw, d_blocks: Raw) -> tuple[Raw, ...]:
        padding = [[0, tf.gather(joining, step + 1)], [0, 0]]
        at = _Activations(*(steps.read(step) for steps in saved))
        d_output = tf.pad(d_output, padding) + packing.rows_at(d_outputs, step)
        d_cell = tf.pad(d_cell, padding) + tf.raw_ops.TanhGrad(y=at.tanh_cell, dy=d_output * at.output_gate)
        blocks = [
            tf.raw_ops.TanhGrad(y=at.candidate, dy=d_cell * at.input_gate),
            tf.raw_ops.SigmoidGrad(y=at.input_gate, dy=d_cell * at.candidate),
            tf.raw_ops.SigmoidGrad(y=at.forget_gate, dy=d_cell * at.previous_cell),
            tf.raw_ops.SigmoidGrad(y=at.output_gate, dy=d_output * at.tanh_cell),
        ]
        d_step = tf.concat(blocks, 1)
        return step - 1, _matmul(d_step, transposed), d_cell * at.forget_gate, d_blocks.write(step, d_step)

    no_rows = take_rows(packing.zeros(width), 0, tf.minimum(packing.steps, 0))
    start = (packing.steps - 1, no_rows, no_rows, step_list(packing.steps, 4 * width))
    d_projected = join_steps(
        tf.while_loop(lambda step, *_: step >= 0, body, start, parallel_iterations=1)[-1], 4 * width
    )
    before = join_steps(saved.previous_output, width)
    return d_projected, _matmul(before, tf.cast(d_projected, weights.dtype), transpose_a=True)


def _matmul(left: Raw, right: Raw, *, transpose_a: bool = False) -> Raw:
    """Multiply two matrices in the precision of `right`, and return float32."""
    return tf.cast(tf.matmul(tf.cast(left, right.dtype), right, transpose_a=transpose_a), tf.float32)
