"""RETURNN's `Data`: a `Tensor` whose axes are addressed by position."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.errors import suggest
from tfengine.network.protocol.contexts import LayerContext
from tfengine.network.protocol.layout import arrange, padding_mask
from tfengine.tensor import Dim, Tensor, TensorDict, batch_dim, single_step_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.marked import ImplicitDim, ImplicitDynSizeDim, ImplicitSparseDim, MarkedDim, OptionalDim
from tfengine.tensor.tensor import Raw

__all__ = [
    "Data",
    "Dim",
    "DimensionTag",
    "FeatureDim",
    "ImplicitDim",
    "ImplicitDynSizeDim",
    "ImplicitSparseDim",
    "MarkedDim",
    "OptionalDim",
    "SpatialDim",
    "Tensor",
    "TensorDict",
    "batch_dim",
    "single_step_dim",
]


def DimensionTag(
    kind: Any = Dim.Types.Unspecified, description: str | None = None, dimension: int | None = None
) -> Dim:
    return Dim(dimension, name=description, kind=kind)


DimensionTag.Types = Dim.Types  # type: ignore[attr-defined]


def SpatialDim(description: str, dimension: int | None = None) -> Dim:
    return Dim(dimension, name=description, kind=Dim.Types.Spatial)


def FeatureDim(description: str, dimension: int | None) -> Dim:
    return Dim(dimension, name=description, kind=Dim.Types.Feature)


@dataclass(frozen=True)
class LengthsOf:
    """A placeholder for an axis's lengths before there is a graph, so that a template can refer to them."""

    dim: Dim


class Data(Tensor):
    """A `Tensor` with the attributes and methods of RETURNN's `Data`."""

    def __init__(
        self, name: str, *, placeholder: Raw = None, size_placeholder: Mapping[int, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(name, raw_tensor=placeholder, **options)
        self.size_placeholder = size_placeholder or {}

    @classmethod
    def of(cls, x: Tensor) -> "Data":
        """Wrap a tensor. If it has no time axis, as in a hoisted layer, its first dynamic axis serves as time."""
        data = cls.__new__(cls)
        vars(data).update(vars(x), lengths=dict(x.lengths))
        if x.time_dim is None and x.dynamic_dims and x.dynamic_dims[0] != x.feature_dim:
            data._time_dim = x.dynamic_dims[0]
        return data

    def __getattr__(self, name: str) -> Any:
        known = [other for other in dir(type(self)) if not other.startswith("_")]
        raise AttributeError(f'"{name}" of RETURNN\'s Data is not supported. {suggest(name, known, most=8)}')

    def _axis_of(self, dim: Dim | None) -> int | None:
        return self.dims.index(dim) if dim in self.dims else None

    batch_dim_axis = property(lambda self: self._axis_of(batch_dim))
    time_dim_axis = property(lambda self: self._axis_of(self.time_dim))
    feature_dim_axis = property(lambda self: self._axis_of(self.feature_dim))
    ndim = property(lambda self: len(self.shape))
    batch_ndim = property(lambda self: len(self.dims))
    dim_tags = property(lambda self: self.dims)
    batch_shape_dense = property(lambda self: (*self.batch_shape, self.dim) if self.sparse else self.batch_shape)
    undefined = False
    is_batch_major = property(lambda self: self.batch_dim_axis == 0)
    is_time_major = property(lambda self: self.time_dim_axis == 0)

    @property
    def size_placeholder(self) -> Mapping[int, Any]:
        """The lengths [B] of each dynamic axis, by the axis's position when the batch axis is not counted."""
        dims = self.without([batch_dim]).dims
        return {axis: self.lengths.get(dim, LengthsOf(dim)) for axis, dim in enumerate(dims) if dim.is_dynamic()}

    @size_placeholder.setter
    def size_placeholder(self, sizes: Mapping[int, Any]) -> None:
        dims = self.without([batch_dim]).dims
        named = {dims[axis]: size.dim for axis, size in sizes.items() if isinstance(size, LengthsOf)}
        self.lengths = {dims[axis]: size for axis, size in sizes.items() if not isinstance(size, LengthsOf)}
        vars(self).update(vars(self.replacing(named)), raw_tensor=self.raw_tensor)

    def __setattr__(self, name: str, value: Any) -> None:
        """Let a template's `dim` and `shape` be assigned. Each axis whose size changes becomes a new one."""
        if name not in ("dim", "shape"):
            super().__setattr__(name, value)
            return
        axes, sizes = self.without([batch_dim]).dims, value
        if name == "dim":
            axes, sizes = tuple(filter(None, [self.feature_dim])), [value]
        if len(axes) != len(sizes):
            raise AttributeError(f'"{name}" cannot add or remove an axis of {self}. Make a new Data.')
        changes = {
            dim: Dim.generate(self.name, f"axis{self.axis(dim)}", size and int(size), dim.kind)
            for dim, size in zip(axes, sizes, strict=True)
            if dim.size != size
        }
        vars(self).update(vars(self.replacing(changes)), raw_tensor=self.raw_tensor)

    def have_batch_axis(self) -> bool:
        return batch_dim in self.dims

    def have_time_axis(self) -> bool:
        return self.time_dim is not None

    def get_axis_from_description(self, axis: Axes) -> int:
        return self.axis(resolve_axis(self, axis))

    def get_time_dim_tag(self) -> Dim:
        return resolve_axis(self, "T")

    def get_dynamic_axes(self) -> list[int]:
        return list(map(self.axis, self.dynamic_dims))

    def get_dynamic_size(self, axis: int) -> Raw:
        return self.lengths.get(self.dims[axis], LengthsOf(self.dims[axis]))

    def get_sequence_lengths(self) -> Raw:
        """Return the lengths [B] of the time axis."""
        time = self.get_time_dim_tag()
        return (
            self.get_dynamic_size(self.axis(time)) if time.is_dynamic() else tf.fill([self.get_batch_dim()], time.size)
        )

    def get_sequence_mask(self) -> Raw:
        """Return the mask of the valid frames, as [B, T] or [T, B] like the tensor itself."""
        mask = tf.sequence_mask(self.get_sequence_lengths(), self.time_dimension())
        return tf.transpose(mask) if self.axis(self.get_time_dim_tag()) < self.axis(batch_dim) else mask

    def get_sequence_mask_broadcast(self, axis: int | None = None) -> Raw:
        """Return the mask of the valid positions of `axis` (default: time), shaped to broadcast with the tensor."""
        return padding_mask(self, [self.get_time_dim_tag() if axis is None else self.dims[axis]])

    def get_dim(self, axis: int) -> Raw:
        return shape_of(self.raw_tensor)[axis]

    def get_batch_dim(self) -> Raw:
        return self.get_dim(self.axis(batch_dim))

    def time_dimension(self) -> Raw:
        return self.get_dim(self.axis(self.get_time_dim_tag()))

    def copy(self, name: str | None = None) -> "Data":
        return Data.of(copy.copy(self).with_name(name or self.name))

    def copy_template(self, name: str | None = None, dtype: str | None = None) -> "Data":
        template = super().copy_template().with_name(name or self.name)
        return Data.of(template.with_type(dtype or self.dtype, self.sparse_dim))

    def copy_template_excluding_spatial_dim(self, spatial_axis_num: int, name: str | None = None) -> "Data":
        """Return the template without one of its spatial axes, which is given by its position among those."""
        return Data.of(self.copy_template(name).without([self.spatial_dims[spatial_axis_num]]))

    def _transposed(self, dims: Sequence[Dim]) -> "Data":
        raw = None if self.raw_tensor is None else arrange(self.raw_tensor, self.dims, dims)
        return Data.of(self.with_dims(dims).with_value(raw))

    def copy_as_batch_major(self) -> "Data":
        return self._transposed(with_batch_axis(self, 0).dims)

    def copy_as_time_major(self) -> "Data":
        return self._transposed(sorted(self.dims, key=lambda dim: dim != self.get_time_dim_tag()))

    def copy_with_feature_last(self) -> "Data":
        return self._transposed(sorted(self.dims, key=lambda dim: dim == self.feature_dim))

    def get_placeholder_as_batch_major(self) -> Raw:
        return self.copy_as_batch_major().raw_tensor

    def get_placeholder_as_time_major(self) -> Raw:
        return self.copy_as_time_major().raw_tensor


def with_known_axes(described: Tensor, sources: Sequence[Tensor], ctx: LayerContext) -> Tensor:
    """Return a user's output template as a plain `Tensor` with the network's own Dims.

    Each dynamic axis that the user has given only as None becomes the next unused dynamic axis of the sources.
    """
    known = dict.fromkeys(dim for x in sources for dim in x.dynamic_dims)
    unused = [dim for dim in known if dim not in described.dims]
    changes = {}
    for axis, dim in enumerate(described.dims):
        if dim.generated and dim.name.startswith(f"{described.name}:") and all(dim not in x.dims for x in sources):
            own = Dim.generate(ctx.path, f"axis{axis}", dim.size, dim.kind)
            changes[dim] = unused.pop(0) if dim.is_dynamic() and unused else own
    x = described.replacing(changes)
    return Tensor(ctx.path, x.dims, x.dtype, sparse_dim=x.sparse_dim, time_dim=x.time_dim, feature_dim=x.feature_dim)
