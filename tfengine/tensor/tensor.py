"""Tensor: an array's axes and type, with or without a value."""

from __future__ import annotations

import copy
import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tfengine.errors import OptionError, UserError
from tfengine.options import check_option, parse_options
from tfengine.tensor.batch_layout import PLAIN_BATCH, BatchLayout
from tfengine.tensor.dim import Dim, DimKind, batch_dim
from tfengine.tensor.shorthand import Shorthand

Raw: TypeAlias = Any
"""A NumPy array or a TensorFlow tensor."""
Arrays = dict[str, np.ndarray]
"""The values of variables, by name."""


class _Default(enum.Enum):
    AUTO = enum.auto()


AUTO: Literal[_Default.AUTO] = _Default.AUTO
Marker: TypeAlias = Dim | Literal[_Default.AUTO] | None
_KEYWORDS = ("dims", "dtype", "sparse_dim", "time_dim", "feature_dim", "available_for_inference")


class Tensor:
    """Describes an array by its Dims, and may hold its value.

    A sparse tensor holds indices into `sparse_dim`. `lengths` gives, for each dynamic Dim, the length of every
    sequence in the batch. By default time is the first dynamic axis, and the feature is the last static one.
    In place of `dims`, the keywords of `Shorthand` give plain sizes: `Tensor("classes", dim=50, sparse=True)`.
    """

    batch: BatchLayout = PLAIN_BATCH
    """What the rows of the batch axis stand for. The builder sets it on each node's output."""
    spans_batch: bool = False
    """It is a layer's output that has no batch axis but stems from a reduction over it, such as the longest length."""
    measures: Dim | None = None
    """For the output of a layer, the axis whose lengths it holds."""

    def __init__(
        self,
        name: str,
        dims: Sequence[Dim] | None = None,
        dtype: str | None = None,
        *,
        sparse_dim: Dim | None = None,
        time_dim: Marker = AUTO,
        feature_dim: Marker = AUTO,
        raw_tensor: Raw = None,
        lengths: Mapping[Dim, Raw] | None = None,
        available_for_inference: bool = True,
        **shorthand: Any,
    ) -> None:
        self.name = name
        self.sparse_dim: Dim | None = check_option("sparse_dim", sparse_dim, Dim | None)
        self._time_dim, self._feature_dim = time_dim, feature_dim
        if dims is None or shorthand:
            self._read_shorthand(shorthand if dims is None else {**shorthand, "dim_tags": dims})
        else:
            self.dims: tuple[Dim, ...] = check_option("dims", dims, Sequence[Dim])
        if dtype is None and raw_tensor is not None:
            dtype = raw_tensor.dtype
        default_dtype = "int32" if self.sparse else "float32"
        self.dtype = _dtype_name(dtype or default_dtype)
        self.raw_tensor = raw_tensor
        self.lengths: dict[Dim, Raw] = dict(lengths or {})
        self.available_for_inference = available_for_inference
        self._check_dims()
        self._check_value()

    def _read_shorthand(self, options: Mapping[str, Any]) -> None:
        implied = {"sparse": True} if self.sparse_dim else {}
        short = parse_options(Shorthand, {**implied, **options}, also_known=_KEYWORDS)
        self.dims = tuple(short.dims(self.name))
        if short.sparse and self.sparse_dim is None:
            self.sparse_dim = Dim.generate(self.name, "labels", short.dim, DimKind.Feature)
        for option, marker in (("time_dim_axis", "_time_dim"), ("feature_dim_axis", "_feature_dim")):
            axis = getattr(short, option)
            if isinstance(axis, int) and not -len(self.dims) <= axis < len(self.dims):
                raise OptionError(option, f"{axis} is not an axis of {list(self.dims)}.")
            if axis != "auto":
                setattr(self, marker, None if axis is None else self.dims[axis])
        if short.shape is not None and tuple(short.shape) != self.shape:
            raise OptionError(
                "shape", f"{short.shape} disagrees with the axes {list(self.dims)}. Remove or correct it."
            )
        if short.dim is not None and short.dim != self.dim:
            raise OptionError("dim", f"{short.dim} disagrees with the axes {list(self.dims)}. Remove or correct it.")

    def _check_dims(self) -> None:
        for dim in self.dims:
            if self.dims.count(dim) > 1:
                raise UserError(f"{dim} occurs twice in {list(self.dims)}. Give each axis a Dim of its own.")
        for option, marker in (("time_dim", self._time_dim), ("feature_dim", self._feature_dim)):
            if marker not in (AUTO, None, *self.dims):
                raise OptionError(option, f"{marker} is not among the axes {list(self.dims)}.")

    def _check_value(self) -> None:
        if isinstance(self.raw_tensor, np.ndarray):
            found = self.raw_tensor.shape
            sizes = self.batch_shape
            if len(found) != len(sizes) or any(size not in (None, n) for size, n in zip(sizes, found, strict=True)):
                raise UserError(f"an array of shape {found} does not fit {self}.")

    @property
    def placeholder(self) -> Raw:
        """Another name for `raw_tensor`."""
        return self.raw_tensor

    @placeholder.setter
    def placeholder(self, value: Raw) -> None:
        self.raw_tensor = value

    @property
    def sparse(self) -> bool:
        """Whether the tensor holds labels, which are indices into `sparse_dim`."""
        return self.sparse_dim is not None

    @property
    def time_dim(self) -> Dim | None:
        """The time axis: by default the first dynamic one."""
        if self._time_dim is not AUTO:
            return self._time_dim
        return next((dim for dim in self.dynamic_dims if dim != self._feature_dim), None)

    @property
    def feature_dim(self) -> Dim | None:
        """The feature axis: by default the last static one, and none for a sparse tensor."""
        if self._feature_dim is not AUTO:
            return self._feature_dim
        if self.sparse:
            return None
        return next((dim for dim in reversed(self.dims) if dim.is_static() and dim != self._time_dim), None)

    @property
    def dim(self) -> int | None:
        """The number of features or, if sparse, of labels."""
        dim = self.sparse_dim or self.feature_dim
        return dim.size if dim else None

    @property
    def dynamic_dims(self) -> tuple[Dim, ...]:
        """The axes on which each sequence has its own length."""
        return tuple(dim for dim in self.dims if dim.is_dynamic())

    @property
    def spatial_dims(self) -> tuple[Dim, ...]:
        """All axes but batch and feature."""
        return tuple(dim for dim in self.dims if dim not in (batch_dim, self.feature_dim))

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        """The sizes of all axes, with None for the batch axis and the dynamic ones."""
        return tuple(dim.size for dim in self.dims)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The sizes without the batch axis."""
        return tuple(dim.size for dim in self.dims if dim != batch_dim)

    def axis(self, dim: Dim) -> int:
        """Return the position of `dim`."""
        if dim not in self.dims:
            raise UserError(f"{dim} is not an axis of {self}.")
        return self.dims.index(dim)

    def with_value(self, raw: Raw, lengths: Mapping[Dim, Raw] | None = None) -> Tensor:
        """Return a copy that holds `raw`, and `lengths` if given."""
        result = copy.copy(self)
        result.raw_tensor, result.lengths = raw, dict(self.lengths if lengths is None else lengths)
        return result

    def copy_template(self) -> Tensor:
        """Return a copy with no value."""
        return self.with_value(None, {})

    def with_dims(self, dims: Iterable[Dim], *, time_dim: Marker = AUTO, feature_dim: Marker = AUTO) -> Tensor:
        """Return a copy with other axes and no value. The time and feature axes keep their roles if they remain."""
        result = self.with_value(None)
        result.dims = tuple(dims)
        result.lengths = {dim: value for dim, value in self.lengths.items() if dim in result.dims}
        if time_dim is AUTO and self.time_dim in result.dims and self.time_dim != feature_dim:
            time_dim = self.time_dim
        if feature_dim is AUTO and self.feature_dim in result.dims and self.feature_dim != time_dim:
            feature_dim = self.feature_dim
        result._time_dim, result._feature_dim = time_dim, feature_dim
        result._check_dims()
        return result

    def with_feature_chosen_as(self, before: Tensor) -> Tensor:
        """Return a copy with no value, which uses the default feature axis (the last static one) if `before` does."""
        result, usual = self.with_value(None), before.with_value(None)
        usual._feature_dim = AUTO
        if usual.feature_dim == before.feature_dim:
            result._feature_dim = AUTO
        return result

    def with_type(self, dtype: str, sparse_dim: Dim | None = None) -> Tensor:
        """Return a copy with another type and no value."""
        result = self.with_value(None)
        result.dtype, result.sparse_dim = dtype, sparse_dim
        if sparse_dim:
            result._feature_dim = AUTO
        return result

    def with_name(self, name: str) -> Tensor:
        """Return a copy with another name and the same value."""
        result = self.with_value(self.raw_tensor)
        result.name = name
        return result

    def on_batch(self, batch: BatchLayout) -> Tensor:
        """Return a copy with the same value, whose batch axis has the rows of `batch`."""
        result = self.with_value(self.raw_tensor)
        result.batch = batch
        return result

    def without(self, dims: Iterable[Dim]) -> Tensor:
        """Return a copy that lacks some axes, with no value."""
        dropped = list(dims)
        return self.with_dims(dim for dim in self.dims if dim not in dropped)

    def replacing(self, changes: Mapping[Dim, Dim]) -> Tensor:
        """Return a copy with no value in which each new Dim takes the place and the role of an old one."""
        time, feature = (changes.get(dim, dim) if dim else AUTO for dim in (self.time_dim, self.feature_dim))
        return self.with_dims((changes.get(dim, dim) for dim in self.dims), time_dim=time, feature_dim=feature)

    def describe(self) -> str:
        """Return the axes and the type as text, such as `[B, time, feature(40)] float32`."""
        labels = f" of {self.sparse_dim}" if self.sparse_dim else ""
        axes = ", ".join(str(self.batch if dim == batch_dim else dim) for dim in self.dims)
        return f"[{axes}] {self.dtype}{labels}"

    def __repr__(self) -> str:
        return f'"{self.name}" {self.describe()}'


def _dtype_name(dtype: Any) -> str:
    name = getattr(dtype, "name", dtype)
    if name in ("string", "bfloat16"):
        return name
    try:
        parsed = np.dtype(name)
    except TypeError:
        raise OptionError("dtype", f'{dtype!r} is not a data type. Use a name such as "float32" or "int32".') from None
    return "string" if parsed.kind in "OSU" else parsed.name
