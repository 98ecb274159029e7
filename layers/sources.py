"""Layers that give constants, variables, lengths and positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.indexing import only_source
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import MultiSourceLayer, Param, Plan
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


def _dims_of(shape: Sequence[int | Dim], ctx: InferContext) -> list[Dim]:
    """Return the axes of `shape`, with a new Dim for each plain size. The last is a feature axis."""
    dims = []
    for axis, size in enumerate(shape):
        kind = DimKind.Feature if axis == len(shape) - 1 else DimKind.Spatial
        dims.append(size if isinstance(size, Dim) else ctx.new_dim(f"axis{axis}", size, kind))
    return dims


def _broadcast_to(raw: Raw, output: Tensor, ctx: EmitContext) -> Raw:
    return tf.broadcast_to(raw, [ctx.size(dim) for dim in output.dims]) if output.dims else raw


class _Sourceless(MultiSourceLayer):
    """A layer that does not read the layers in "from"."""

    takes_extra_axes = True

    def reads_sources(self, *, searching: bool) -> bool:
        return False


@final
@dataclass(frozen=True, kw_only=True)
class ConstantLayer(_Sourceless):
    """Gives a number or an array. It fills `shape`, and `with_batch_dim` repeats it for each sequence."""

    layer_class = "constant"

    value: bool | int | float | np.ndarray = 0.0
    shape: Sequence[int | Dim] | None = None
    dtype: str | None = None
    with_batch_dim: bool = False
    sparse_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        dims = _dims_of(np.shape(self.value) if self.shape is None else self.shape, ctx)
        if self.with_batch_dim and batch_dim not in dims:
            dims.insert(0, batch_dim)
        dtype = self.dtype or np.asarray(self.value).dtype.name.replace("64", "32")
        return Plan(output=Tensor(ctx.path, dims, dtype, sparse_dim=self.sparse_dim))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return _broadcast_to(tf.constant(np.asarray(self.value, plan.output.dtype)), plan.output, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class VariableLayer(_Sourceless):
    """Gives a parameter of `shape`, initialised by `init`. Its name is the layer's, or `param_name`.

    `add_batch_axis` repeats it for each sequence, and `add_time_axis` adds a time axis of size 1.
    """

    layer_class = "variable"

    shape: Sequence[int | Dim]
    init: Initializer | None = None
    dtype: Literal["float32"] = "float32"
    add_batch_axis: bool = False
    add_time_axis: bool = False
    param_name: str | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        dims = _dims_of(self.shape, ctx)
        if not all(map(Dim.is_static, dims)):
            raise OptionError("shape", "needs static sizes.")
        param = Param([dim.size or 0 for dim in dims], 0.0 if self.init is None else self.init)
        time = ctx.new_dim("time", 1) if self.add_time_axis else None
        if time:
            dims.insert(0, time)
        if self.add_batch_axis:
            dims.insert(0, batch_dim)
        output = Tensor(ctx.path, dims, time_dim=time)
        return Plan(output=output, params={self.param_name or ctx.name: param})

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (value,) = ctx.params.values()
        return _broadcast_to(value, plan.output, ctx) if self.add_batch_axis or self.add_time_axis else value


@final
@dataclass(frozen=True, kw_only=True)
class LengthLayer(MultiSourceLayer):
    """Gives each sequence's length on `axis`, or the size of a static axis. `add_time_axis` adds an axis of size 1."""

    layer_class = "length"
    takes_extra_axes = only_copies = True

    axis: Axes = "T"
    add_time_axis: bool = False
    dtype: str = "int32"
    sparse: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        axis = self.axis if isinstance(self.axis, Dim) else resolve_axis(only_source(sources), self.axis)
        time = ctx.new_dim("time", 1) if self.add_time_axis else None
        dims = [batch_dim] if axis.is_dynamic() or time else []
        if time:
            dims.append(time)
        labels = ctx.new_dim("lengths", None) if self.sparse else None
        output = Tensor(ctx.path, dims, self.dtype, time_dim=time, sparse_dim=labels)
        return Plan(output=output, axes=(axis,))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (axis,) = plan.axes
        raw = ctx.lengths(axis) if batch_dim in plan.output.dims else ctx.size(axis)
        return _broadcast_to(tf.cast(raw[:, None] if self.add_time_axis else raw, self.dtype), plan.output, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class RangeInAxisLayer(MultiSourceLayer):
    """Gives the positions 0, 1, ... along `axis`, with no other axis."""

    layer_class = "range_in_axis"
    takes_extra_axes = only_copies = True

    axis: Axes
    dtype: str = "int32"
    sparse: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        axis = self.axis if isinstance(self.axis, Dim) else resolve_axis(only_source(sources), self.axis)
        output = Tensor(ctx.path, [axis], self.dtype, sparse_dim=axis if self.sparse else None)
        return Plan(output=output, axes=(axis,), needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return _broadcast_to(tf.cast(tf.range(ctx.size(plan.axes[0])), self.dtype), plan.output, ctx)
