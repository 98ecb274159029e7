"""The option `out_type`: an output described by plain sizes and positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tfengine.errors import OptionError
from tfengine.network.protocol.contexts import LayerContext
from tfengine.options import parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import AUTO, Marker


@dataclass(frozen=True, kw_only=True)
class OutType:
    """How an output differs from another tensor. `shape` leaves out the batch axis, but the positions count it."""

    name: str | None = None
    dim: int | None = None
    shape: Sequence[int | None] | None = None
    dims: Sequence[Dim] | None = None
    dim_tags: Sequence[Dim] | None = None
    dtype: str | None = None
    sparse: bool | None = None
    sparse_dim: Dim | None = None
    batch_dim_axis: int | None = 0
    time_dim_axis: int | Literal["auto"] | None = "auto"
    feature_dim_axis: int | Literal["auto"] | None = "auto"

    def apply(self, like: Tensor, ctx: LayerContext, *, size: int | None = None, in_loop: bool = False) -> Tensor:
        """Return `like`, changed as this option says. `size` is used if `dim` is not set."""
        size = self.dim or size
        keeps_size = size in (None, like.dim)
        sparse = like.sparse if self.sparse is None else self.sparse
        sparse = sparse or self.sparse_dim is not None
        feature = Dim.generate(ctx.path, "feature", size, DimKind.Feature)
        if keeps_size and like.feature_dim:
            feature = like.feature_dim
        x, dims = like, self.dims or self.dim_tags
        if dims is not None:
            x = like.with_dims(dims)
        elif self.shape is not None:
            x = self._from_shape(like, ctx, in_loop)
        elif sparse:
            x = like.without([like.feature_dim] if like.feature_dim else [])
        elif size and like.feature_dim:
            x = like.replacing({like.feature_dim: feature})
        elif size:
            x = like.with_dims([*like.dims, feature])
        if self.shape is None and self.time_dim_axis is None and x.time_dim:
            x = x.with_dims(x.dims, time_dim=None)
        if not sparse:
            return x.with_type(self.dtype or like.dtype, None)
        labels = like.sparse_dim if keeps_size and like.sparse else feature
        dtype = like.dtype if like.sparse else "int32"
        return x.with_type(self.dtype or dtype, self.sparse_dim or labels)

    def _from_shape(self, like: Tensor, ctx: LayerContext, in_loop: bool) -> Tensor:
        """Return the tensor that `shape` describes. Each size stands for the next axis of `like` that has it.

        In a loop, a dynamic size that `like` lacks stands for the steps, and is left out.
        """
        unused, axes = list(like.without([batch_dim]).dims), list[Dim | None]()
        for axis, size in enumerate(self.shape or ()):
            dim = next((dim for dim in unused if dim.size == size), None)
            if dim:
                unused.remove(dim)
            elif size or not in_loop:
                dim = Dim.generate(ctx.path, f"axis{axis}", size)
            axes.append(dim)
        if self.batch_dim_axis is not None:
            axes.insert(self.batch_dim_axis, batch_dim)

        def dim_at(option: str, axis: int | Literal["auto"] | None) -> Marker:
            if axis is None:
                return None
            if axis == "auto":
                return AUTO
            if not -len(axes) <= axis < len(axes):
                raise OptionError("out_type", f'entry "{option}": {axis} is not an axis of the shape {self.shape}.')
            return axes[axis] or AUTO

        time = dim_at("time_dim_axis", self.time_dim_axis)
        feature = dim_at("feature_dim_axis", self.feature_dim_axis)
        return Tensor(like.name, [dim for dim in axes if dim], time_dim=time, feature_dim=feature)


def check_out_type(given: Any, output: Tensor) -> None:
    """Compare `out_type` with the output that a layer has inferred. Dynamic axes and the order of axes are ignored."""
    if callable(given):
        raise OptionError("out_type", "can be a function only in an eval layer. Give a dict, or remove it.")
    stated = parse_nested("out_type", OutType, given)
    sizes = sorted(filter(None, output.shape))
    if (
        stated.dim not in (None, output.dim)
        or stated.dtype not in (None, output.dtype)
        or stated.sparse not in (None, output.sparse)
        or (stated.shape is not None and sorted(filter(None, stated.shape)) != sizes)
    ):
        raise OptionError("out_type", f"is {given}, but the output is {output.describe()}. Correct or remove it.")
