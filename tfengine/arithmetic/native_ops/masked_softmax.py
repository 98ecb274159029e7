"""A softmax that leaves out padding."""

from typing import Any

from tfengine.arithmetic.native_ops.graph import add_op, dense_gradient, gradient_of
from tfengine.tensor.tensor import Raw


def masked_softmax(x: Raw, lengths: Raw) -> Raw:
    """The kernel for `Arithmetic.masked_softmax`."""
    return add_op("MaskedSoftmax", [x, lengths], [x.shape])[0]


@gradient_of("MaskedSoftmax")
def _masked_softmax_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    (y,), lengths = op.outputs, op.inputs[1]
    return [*add_op("MaskedSoftmaxGradient", [y, lengths, dense_gradient(d_y, y)], [y.shape]), None]
