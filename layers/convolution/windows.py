"""The geometry that convolution and pooling share: which axes a window slides along, and how they are padded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.tensor import Dim
from tfengine.tensor.tensor import Raw

PaddingMode: TypeAlias = Literal["same", "valid", "same_static"] | int
Padding: TypeAlias = PaddingMode | Sequence[int]


@dataclass(frozen=True)
class Window:
    """The size, stride, dilation and padding of a sliding window along one axis."""

    size: int
    stride: int
    dilation: int
    padding: PaddingMode

    @property
    def reach(self) -> int:
        """How many frames the window spans beyond its first."""
        return (self.size - 1) * self.dilation

    @property
    def reads_past_end(self) -> bool:
        """Whether a valid output may cover frames beyond the end of its sequence."""
        if self.padding in ("same", "same_static"):
            return self.reach > 0
        return self.padding not in ("valid", 0)

    @property
    def left_padding_depends_on_length(self) -> bool:
        """Whether the padding in front of a sequence depends on its length."""
        return self.padding == "same" and self.stride > 1 and self.reach >= 2

    def output_dim(self, dim: Dim) -> Dim:
        """Return the axis that results from sliding the window along `dim`."""
        if self.padding in ("same", "same_static"):
            return dim.ceildiv_right(self.stride)
        both_sides = 2 * self.padding if isinstance(self.padding, int) else 0
        return (dim + (both_sides - self.reach)).ceildiv_right(self.stride)

    def left_padding(self, length: Any, *, dynamic: bool) -> Any:
        """Return the number of frames to add on the left. `length`, an int or a tensor, matters for strided "same"."""
        if self.padding not in ("same", "same_static"):
            return self.padding if isinstance(self.padding, int) else 0
        if self.stride == 1 or self.reach < 2:
            return self.reach // 2
        if self.padding == "same_static" and dynamic:
            return max(self.reach + 1 - self.stride, 0) // 2
        total = self.reach - (length - 1) % self.stride
        return (total + abs(total)) // 4  # half of max(total, 0)

    def pad(self, raw: Raw, axis: int, outputs: Any, value: float, *, dynamic: bool, lengths: Raw | None) -> Raw:
        """Pad `axis` of `raw` with `value`, so that `outputs` windows fit, and at least one.

        With `lengths`, [B], where the left padding depends on them, each sequence is padded as if it were alone.
        """
        size = shape_of(raw)[axis]
        needed = (_at_least(outputs, 1) - 1) * self.stride + self.reach + 1
        if lengths is not None and self.left_padding_depends_on_length:
            return _pad_each_sequence(raw, axis, self.left_padding(lengths, dynamic=True), lengths, needed, value)
        left = self.left_padding(size, dynamic=dynamic)
        return _pad_axis(raw, axis, left, _at_least(needed - left - size, 0), value)


def make_windows(
    sizes: Sequence[int], strides: int | Sequence[int], dilations: int | Sequence[int], padding: Padding
) -> list[Window]:
    """Return a window for each axis. An option that is one value applies to all axes."""
    options = {"strides": strides, "dilation_rate": dilations, "padding": padding}
    by_axis = [for_each_axis(option, value, len(sizes)) for option, value in options.items()]
    return [Window(*values) for values in zip(sizes, *by_axis, strict=True)]


def for_each_axis(option: str, value: Any, num_axes: int) -> Sequence[Any]:
    """Return an option's entry for each axis of a window. One value applies to all."""
    if isinstance(value, tuple) and len(value) != num_axes:
        raise OptionError(option, f"has {len(value)} entries, but the window has {num_axes} axes.")
    return value if isinstance(value, tuple) else [value] * num_axes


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
