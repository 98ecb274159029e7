"""Softmax cross entropy."""

from typing import Any

from tfengine.arithmetic.native_ops.graph import Shape, add_op, dense_gradient, gradient_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def cross_entropy(logits: Raw, rows: Raw | None, labels: Raw, smoothing: float) -> tuple[Raw, Raw]:
    """The kernel for `Arithmetic.cross_entropy`."""
    rows = tf.range(tf.size(labels)) if rows is None else rows
    shapes: list[Shape] = [labels.shape, labels.shape, [None, 2]]
    losses, best, _ = add_op("CrossEntropy", [logits, rows, labels, float(smoothing)], shapes)
    return losses, tf.cast(best, tf.int32)


@gradient_of("CrossEntropy")
def _cross_entropy_gradient(op: Any, d_losses: Raw, *_: Raw) -> list[Raw | None]:
    inputs = [*op.inputs, op.outputs[2], dense_gradient(d_losses, op.outputs[0])]
    return [*add_op("CrossEntropyGradient", inputs, [op.inputs[0].shape]), None, None, None]
