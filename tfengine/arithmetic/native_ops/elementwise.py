"""Activations, gates, and dropout with the residual sum after it."""

from collections.abc import Sequence
from typing import Any

from tfengine.arithmetic.native_ops.graph import add_op, dense_gradient, gradient_of
from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

ACTIVATIONS = {"relu": 0, "gelu": 1, "gelu_tanh": 2, "swish": 3, "silu": 3}
"""The values of `Activation` in `kernels/activations.h`."""


def activate(name: str, x: Raw) -> Raw:
    """The kernel for `Arithmetic.activate`."""
    return add_op("Activation", [x], [x.shape], [ACTIVATIONS[name]])[0]


def relu_gradient(output: Raw, d_output: Raw) -> Raw:
    """Return the gradient of a ReLU's input. Its output is enough for that, so the input need not be kept."""
    return add_op("ActivationGradient", [output, d_output], [output.shape], [ACTIVATIONS["relu"]])[0]


@gradient_of("Activation")
def _activation_gradient(op: Any, d_y: Raw) -> list[Raw]:
    x, d_y, options = op.inputs[0], dense_gradient(d_y, op.outputs[0]), op.get_attr("options")
    if options == [ACTIVATIONS["relu"]]:
        return [relu_gradient(op.outputs[0], d_y)]
    return add_op("ActivationGradient", [x, d_y], [x.shape], options)


def glu(x: Raw) -> Raw:
    """The kernel for `Arithmetic.glu`."""
    return add_op("Glu", [x], [[*x.shape[:-1], x.shape[-1] and x.shape[-1] // 2]])[0]


@gradient_of("Glu")
def _glu_gradient(op: Any, d_y: Raw) -> list[Raw]:
    return add_op("GluGradient", [op.inputs[0], dense_gradient(d_y, op.outputs[0])], [op.inputs[0].shape])


def dropout(x: Raw, rate: float, seed: Raw, varies: Sequence[bool]) -> Raw:
    """The kernel for `Arithmetic.dropout`, for a mask that varies along the last axis. It stores no mask."""
    shape = tf.shape(x)
    if not all(varies):
        shape = [size if is_own else 1 for size, is_own in zip(shape_of(x), varies, strict=True)]
    return add_op("Dropout", [x, seed, float(rate), shape, []], [x.shape], [False])[0]


def add(left: Raw, right: Raw) -> Raw:
    """Return the sum. If an operand comes from `dropout`, one kernel does both, and the first is left unused."""
    for dropped, residual in ((right, left), (left, right)):
        is_dropout = dropped.op.type == "TfengineDropout" and dropped.op.get_attr("options") == [False]
        if is_dropout and dropped.graph is tf.compat.v1.get_default_graph():
            shape = dropped.shape.merge_with(residual.shape)
            return add_op("Dropout", [*dropped.op.inputs[:-1], residual], [shape], [True])[0]
    return left + right


@gradient_of("Dropout")
def _dropout_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    d_y, (has_residual,) = dense_gradient(d_y, op.outputs[0]), op.get_attr("options")
    (d_x,) = add_op("Dropout", [d_y, *op.inputs[1:-1], []], [d_y.shape], [False])
    return [d_x, None, None, None, d_y if has_residual else None]
