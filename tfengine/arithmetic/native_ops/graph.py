"""Add a compiled op to the graph, and declare its gradient."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor.tensor import Raw

Shape = Sequence[int | None]
_Gradient = Callable[..., Sequence[Raw | None]]
_GRADIENTS: dict[str, _Gradient] = {}


class Precision(enum.IntEnum):
    """The type in which a kernel multiplies, as its options give it. Only `Matmul` has int8."""

    FLOAT32 = 0
    BFLOAT16 = 1
    INT8 = 2


def gradient_of(name: str) -> Callable[[_Gradient], _Gradient]:
    """Declare the gradient of an op. An op without one counts as a gradient itself, and refuses to be derived."""
    return lambda gradient: _GRADIENTS.setdefault(name, gradient)


def add_op(name: str, inputs: Sequence[Any], shapes: Sequence[Shape], options: Sequence[int] = ()) -> list[Raw]:
    """Add an op of `kernels/ops.cc` to the graph, and return its outputs with the given static `shapes`."""
    _register_gradient(name)
    attribute = tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue(i=map(int, options)))
    op = tf.compat.v1.get_default_graph().create_op(
        f"Tfengine{name}", list(map(tf.convert_to_tensor, inputs)), attrs={"options": attribute}
    )
    for output, shape in zip(op.outputs, shapes, strict=True):
        output.set_shape(shape)
    return op.outputs


def row_mask(needed: Raw | None) -> Raw:
    """Return the kernels' form of `needed`, in which a scalar stands for all rows."""
    return True if needed is None else needed


def dense_gradient(gradient: Raw, value: Raw) -> Raw:
    """Return `gradient`, which may be `IndexedSlices`, as a tensor with the static shape of `value`."""
    gradient = tf.convert_to_tensor(gradient)
    gradient.set_shape(value.shape)
    return gradient


@functools.cache
def _register_gradient(name: str) -> None:
    tf.RegisterGradient(f"Tfengine{name}")(_GRADIENTS.get(name, _refuse_second_derivative))


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise UserError("the compiled kernels have no second derivatives. Set native_kernels = False.")
