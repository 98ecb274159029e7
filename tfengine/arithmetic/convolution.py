"""Sliding windows in TensorFlow's ops: masks and padding for convolution and pooling, and grouped convolutions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class WindowAxis:
    """How a window slides along one axis of a batch."""

    size: int
    stride: int = 1
    dilation: int = 1
    outputs: Any
    """The size of the output's axis: an int or a scalar. The input is padded at its end as far as that takes."""
    left: Any = 0
    """The padding in front: an int, a scalar, or [B] together with `lengths`."""
    lengths: Raw | None = None
    """int32 [B]. Frames from here on count as padding. With None, the batch's own padding is read."""
    needed: Raw | None = None
    """A hint, int32 [B]. Outputs from here on may be 0."""

    @property
    def shifts_sequences(self) -> bool:
        """Whether each sequence has its own padding in front."""
        return not isinstance(self.left, int) and len(self.left.shape) == 1


def slide(x: Raw, axes: Sequence[WindowAxis], op: Callable[[Raw], Raw], fills: tuple[float, float] = (0, 0)) -> Raw:
    """Mask and pad `x`, [B, ..., *axes, F], and apply `op`, which gets [batch, *axes, F] and must not pad.

    `fills` are two values: for the batch's padding, and for the padding that windows add. An axis that
    `shifts_sequences` takes the second for both.
    """
    first = len(x.shape) - len(axes) - 1
    for position, axis in enumerate(axes, first):
        if axis.lengths is not None and not axis.shifts_sequences:
            frames = tf.range(tf.shape(x)[position])[(slice(None), *[None] * (len(x.shape) - position - 1))]
            x = tf.where(
                frames < tf.reshape(axis.lengths, [-1, *[1] * (len(x.shape) - 1)]), x, tf.cast(fills[0], x.dtype)
            )
    for position, axis in enumerate(axes, first):
        x = _pad(x, position, axis, fills[1])
    shape, outputs = shape_of(x), [axis.outputs for axis in axes]
    y = op(tf.reshape(x, [math.prod(shape[:first]), *shape[first:]]))
    y = y[(slice(None), *(slice(size) for size in outputs))]
    return tf.reshape(y, [*shape[:first], *outputs, y.shape[-1]])


def run_strided(axes: Sequence[WindowAxis], op: Callable[[list[int], list[int]], Raw]) -> Raw:
    """Return `op(strides, dilations)`. TensorFlow refuses both at once, so strides then become a slice."""
    strides, dilations = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    if max(strides) == 1 or max(dilations) == 1:
        return op(strides, dilations)
    return op([1] * len(strides), dilations)[(slice(None), *(slice(None, None, stride) for stride in strides))]


def convolve_padded(x: Raw, kernel: Raw, axes: Sequence[WindowAxis], groups: int) -> Raw:
    """Convolve `x`, [batch, *axes, in], which has its padding already, with `kernel`, [*sizes, in / groups, out]."""

    def ungrouped(part: Raw, taps: Raw) -> Raw:
        return run_strided(axes, lambda strides, rates: tf.nn.convolution(part, taps, strides, dilations=rates))

    def depthwise(strides: list[int], rates: list[int]) -> Raw:
        taps = tf.reshape(kernel, [1, axes[0].size, groups, -1])
        return tf.nn.depthwise_conv2d(x[:, None], taps, [1, *strides, *strides, 1], "VALID", dilations=[1, *rates])[
            :, 0
        ]

    if groups == 1:
        return ungrouped(x, kernel)
    if groups == x.shape[-1] and len(axes) == 1:
        return run_strided(axes, depthwise)
    # TensorFlow has no gradient for grouped convolutions on a CPU.
    return tf.concat(list(map(ungrouped, tf.split(x, groups, -1), tf.split(kernel, groups, -1))), -1)


def _pad(x: Raw, position: int, axis: WindowAxis, value: float) -> Raw:
    """Pad one axis so that all its windows fit, and at least one, since a convolution refuses a batch without."""
    new_size = (_at_least(axis.outputs, 1) - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1
    if axis.shifts_sequences:
        return _pad_each_sequence(x, position, axis.left, axis.lengths, new_size, value)
    return _pad_axis(x, position, axis.left, _at_least(new_size - axis.left - shape_of(x)[position], 0), value)


def _at_least(value: Any, least: int) -> Any:
    return max(value, least) if isinstance(value, int) else tf.maximum(value, least)


def _pad_axis(raw: Raw, axis: int, left: Any, right: Any, value: float) -> Raw:
    if isinstance(left, int) and isinstance(right, int) and left == right == 0:
        return raw
    paddings = [[left, right] if index == axis else [0, 0] for index in range(len(raw.shape))]
    return tf.pad(raw, paddings, constant_values=value)


def _pad_each_sequence(raw: Raw, axis: int, left: Raw, lengths: Raw, new_size: Raw, value: float) -> Raw:
    """Shift each sequence right by `left`, [B], within an axis of `new_size` that is otherwise filled with `value`.

    `raw` is batch-major. One gather of whole frames shifts, masks and pads.
    """
    shape = shape_of(raw)
    count, as_column = math.prod(shape[:axis]), (slice(None), *[None] * axis)
    total, places = count * shape[axis], tf.range(new_size) - left[as_column]
    frames = _pad_axis(tf.reshape(raw, [total, *shape[axis + 1 :]]), 0, 0, 1, value)
    starts = tf.reshape(tf.range(count) * shape[axis], [*shape[:axis], 1])
    return tf.gather(frames, tf.where((places >= 0) & (places < lengths[as_column]), starts + places, total))
