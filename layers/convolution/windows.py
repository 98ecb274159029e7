"""The geometry that convolution and pooling share: which axes a window slides along, and how they are padded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tfengine.errors import OptionError
from tfengine.tensor import Dim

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
