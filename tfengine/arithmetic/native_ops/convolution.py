"""Convolution, with its masks, padding, bias and ReLU."""

from collections.abc import Sequence
from typing import Any

from tfengine.arithmetic.convolution import WindowAxis
from tfengine.arithmetic.native_ops.graph import Precision, add_op, dense_gradient, gradient_of
from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_ALL = 2**31 - 1
"""A length that the kernel cuts to the size of its axis."""


def convolve(
    x: Raw, kernel: Raw, bias: Raw | None, axes: Sequence[WindowAxis], *, groups: int, relu: bool, precision: Precision
) -> Raw:
    """The kernel for `Arithmetic.convolve`."""
    if 1 < groups == x.shape[-1] < kernel.shape[-1]:  # depthwise, with several filters for each channel
        repeated = tf.stack([x] * (kernel.shape[-1] // groups), -1)
        x, groups = tf.reshape(repeated, [*shape_of(x)[:-1], kernel.shape[-1]]), kernel.shape[-1]
    batch_size = tf.shape(x)[:1]

    def by_sequence(value: Any) -> Raw:
        return tf.broadcast_to(_ALL if value is None else tf.cast(value, tf.int32), batch_size)

    extents = tf.stack([[by_sequence(value) for value in (axis.left, axis.lengths, axis.needed)] for axis in axes])
    sizes = [axis.outputs for axis in axes]
    shape = [*x.shape[: -len(axes) - 1], *(size if isinstance(size, int) else None for size in sizes), kernel.shape[-1]]
    windows = [number for axis in axes for number in (axis.size, axis.stride, axis.dilation)]
    inputs = [x, kernel, [] if bias is None else bias, extents, sizes]
    return add_op("Convolution", inputs, [shape], [relu, groups, precision, *windows])[0]


@gradient_of("Convolution")
def _convolution_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, kernel, bias, extents, _ = op.inputs
    relu, *geometry = op.get_attr("options")
    d_y = dense_gradient(d_y, op.outputs[0])
    if relu:
        d_y = tf.raw_ops.ReluGrad(gradients=d_y, features=op.outputs[0])
    has_bias, input_sizes = bias.shape[0] != 0, tf.shape(x)[1 - len(kernel.shape) : -1]
    options = [has_bias, *geometry]
    (d_x,) = add_op("ConvolutionInputGradient", [d_y, kernel, extents, input_sizes], [x.shape], options)
    d_kernel, d_bias = add_op("ConvolutionFilterGradient", [x, d_y, extents], [kernel.shape, bias.shape], options)
    return [d_x, d_kernel, d_bias if has_bias else None, None, None]
