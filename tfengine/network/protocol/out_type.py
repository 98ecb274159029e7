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
    """What differs from another tensor. `shape` leaves out the batch axis, and the positions count it."""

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

    def applied_to(self, like: Tensor, ctx: LayerContext, *, size: int | None = None, in_loop: bool = False) -> Tensor:
        """`size` stands in for a missing `dim`."""
        size, x = self.dim or size, like
        sparse = bool(self.sparse_dim) or (like.sparse if self.sparse is None else self.sparse)
        wanted = Dim.generate(ctx.path, "feature", size, DimKind.Feature)
        wanted = like.feature_dim if size in (None, like.dim) and like.feature_dim else wanted
        if (dims := self.dims or self.dim_tags) is not None:
            x = like.with_dims(dims)
        elif self.shape is not None:
            x = self._shaped(like, ctx, in_loop)
        elif sparse:
            x = like.without([like.feature_dim] if like.feature_dim else [])
        elif size:
            x = like.replacing({like.feature_dim: wanted}) if like.feature_dim else like.with_dims([*like.dims, wanted])
        if self.shape is None and self.time_dim_axis is None and x.time_dim:
            x = x.with_dims(x.dims, time_dim=None)
        labels = self.sparse_dim or (like.sparse_dim if size in (None, like.dim) and like.sparse else wanted)
        return x.with_type(
            self.dtype or ("int32" if sparse and not like.sparse else like.dtype), labels if sparse else None
        )

    def _shaped(self, like: Tensor, ctx: LayerContext, in_loop: bool) -> Tensor:
        """Each size is the next such axis of `like`. In a loop, a dynamic one that it lacks is taken for the steps."""
        unused, places = list(like.without([batch_dim]).dims), list[Dim | None]()
        for axis, size in enumerate(self.shape or ()):
            if found := next((dim for dim in unused if dim.size == size), None):
                unused.remove(found)
            places.append(found or (Dim.generate(ctx.path, f"axis{axis}", size) if size or not in_loop else None))
        if self.batch_dim_axis is not None:
            places.insert(self.batch_dim_axis, batch_dim)

        def marker(option: str) -> Marker:
            axis = getattr(self, option)
            if isinstance(axis, int) and not -len(places) <= axis < len(places):
                raise OptionError("out_type", f'entry "{option}": {axis} is no axis of the shape {self.shape}.')
            return None if axis is None else AUTO if axis == "auto" else places[axis] or AUTO

        time, feature = marker("time_dim_axis"), marker("feature_dim_axis")
        return Tensor(like.name, list(filter(None, places)), time_dim=time, feature_dim=feature)


def check_out_type(given: Any, output: Tensor) -> None:
    """For a layer that knows its output. Its dynamic axes and their order are its own affair."""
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
