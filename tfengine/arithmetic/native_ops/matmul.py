"""Matmuls with a weight, and contractions of two tensors."""

from collections.abc import Hashable, Sequence
from typing import Any

from tfengine.arithmetic.native_ops.elementwise import relu_gradient
from tfengine.arithmetic.native_ops.graph import Precision, add_op, dense_gradient, gradient_of, row_mask
from tfengine.arithmetic.native_ops.matvec import is_matvec
from tfengine.arithmetic.plain import Operand
from tfengine.errors import UserError
from tfengine.tensor.tensor import Raw


def matmul(
    x: Raw,
    matrix: Raw,
    bias: Raw | None,
    needed: Raw | None,
    *,
    transposed: bool,
    precision: Precision,
    relu: bool = False,
    repeated_parts: Sequence[int] = (),
) -> Raw:
    """The kernel for `Arithmetic.project`. With int8, it quantises `matrix` once for as long as that stays the same."""
    shape = [*x.shape[:-1], matrix.shape[0 if transposed else 1]]
    inputs: list[Raw] = [x, matrix, [] if bias is None else bias, row_mask(needed)]
    return add_op("Matmul", inputs, [shape], [transposed, relu, precision, *repeated_parts])[0]


@gradient_of("Matmul")
def _matmul_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, matrix, bias, needed = op.inputs
    transposed, relu, precision, *_ = op.get_attr("options")
    if precision == Precision.INT8:
        raise UserError('a matmul in int8 has no gradient. Remove the key "quantize".')
    d_y = dense_gradient(d_y, op.outputs[0])
    if relu:
        d_y = relu_gradient(op.outputs[0], d_y)
    has_bias = bias.shape[0] != 0
    d_matrix, d_bias = add_op(
        "WeightGradient", [x, d_y, needed], [matrix.shape, bias.shape], [transposed, has_bias, precision]
    )
    d_x = matmul(d_y, matrix, None, needed, transposed=not transposed, precision=precision)
    return [d_x, d_matrix, d_bias if has_bias else None, None]


def is_batched_matmul(left: Operand, right: Operand, output: Sequence[Hashable]) -> bool:
    """Whether the kernel can compute this contraction: it takes no diagonal, and sums no axis of one operand alone."""
    for (raw, axes), other_axes in ((left, right[1]), (right, left[1])):
        if len(set(axes)) < len(axes):
            return False
        for name, size in zip(axes, raw.shape, strict=True):
            if size != 1 and name not in {*other_axes, *output}:
                return False
    return True


def contraction(
    left: Raw, right: Raw, left_axes: Sequence[int], right_axes: Sequence[int], output_axes: Sequence[int]
) -> Raw:
    """Add the contraction kernel. Axes with the same number are the same axis."""
    sizes = dict(zip([*left_axes, *right_axes], [*left.shape, *right.shape], strict=True))
    sizes |= {axis: size for axis, size in zip(left_axes, left.shape, strict=True) if size is not None}
    shape = [sizes.get(axis, 1) for axis in output_axes]
    operands = [(left, left_axes), (right, right_axes)]
    for vectors, matrices in (operands, operands[::-1]):
        if is_matvec(vectors, matrices, output_axes):
            return add_op("Matvec", [vectors[0], matrices[0]], [shape], [*vectors[1], *matrices[1], *output_axes])[0]
    return add_op("Contraction", [left, right], [shape], [*left_axes, *right_axes, *output_axes])[0]


@gradient_of("Contraction")
@gradient_of("Matvec")
def _contraction_gradient(op: Any, d_output: Raw) -> list[Raw]:
    (left, right), axes = op.inputs, op.get_attr("options")
    left_end, right_end = len(left.shape), len(left.shape) + len(right.shape)
    left_axes, right_axes, output_axes = axes[:left_end], axes[left_end:right_end], axes[right_end:]
    d_output = dense_gradient(d_output, op.outputs[0])
    return [
        contraction(d_output, right, output_axes, right_axes, left_axes),
        contraction(d_output, left, output_axes, left_axes, right_axes),
    ]
