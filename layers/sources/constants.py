"""Layers that give constants, lengths, positions and facts about the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.axes.indexing import only_source
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import AUTO, Raw


def dims_of(shape: Sequence[int | Dim], ctx: InferContext) -> list[Dim]:
    """Return the axes of `shape`, with a new Dim for each plain size. The last is a feature axis."""
    known = {dim: dim for x in ctx.refs.values() for dim in x.dims}
    dims = []
    for axis, size in enumerate(shape):
        kind = DimKind.Feature if axis == len(shape) - 1 else DimKind.Spatial
        dims.append(known.get(size, size) if isinstance(size, Dim) else ctx.new_dim(f"axis{axis}", size, kind))
    return dims


def fill_output(raw: Raw, output: Tensor, ctx: EmitContext) -> Raw:
    """Return `raw`, which has the last axes of `output`, repeated along the others."""
    return tf.broadcast_to(raw, [ctx.size(dim) for dim in output.dims]) if output.dims else raw


def listed_references(option: str, names: str | Sequence[str] | None) -> dict[str, str]:
    """Return the references of an option that names any number of layers."""
    names = [names] if isinstance(names, str) else names or ()
    return {f"{option} {index}": name for index, name in enumerate(names)}


class Sourceless(MultiSourceLayer):
    """A layer that does not read the layers in "from"."""

    takes_extra_axes = only_copies = True

    def reads_sources(self, *, searching: bool) -> bool:
        return False


@final
@dataclass(frozen=True, kw_only=True)
class ConstantLayer(Sourceless):
    """Gives a number or an array. It fills `shape`, and `with_batch_dim` repeats it for each sequence.

    `shape_deps` names the layers that define the lengths of the dynamic axes in `shape`.
    """

    layer_class = "constant"

    value: bool | int | float | np.ndarray = 0.0
    shape: Sequence[int | Dim] | None = None
    shape_deps: str | Sequence[str] = ()
    dtype: str | None = None
    with_batch_dim: bool = False
    sparse_dim: Dim | None = None
    feature_dim: Dim | None = None

    def references(self) -> dict[str, str]:
        return listed_references("shape_deps", self.shape_deps)

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        dims = dims_of(np.shape(self.value) if self.shape is None else self.shape, ctx)
        if self.with_batch_dim and batch_dim not in dims:
            dims.insert(0, batch_dim)
        dtype = self.dtype or np.asarray(self.value).dtype.name.replace("64", "32")
        feature = self.feature_dim or AUTO
        return Plan(output=Tensor(ctx.path, dims, dtype, sparse_dim=self.sparse_dim, feature_dim=feature))

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return self.infer(known, ctx).output

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return fill_output(tf.constant(np.asarray(self.value, plan.output.dtype)), plan.output, ctx)


def _measured_axis(axis: Axes, sources: Sequence[Tensor]) -> Dim:
    """Return the axis that an option names. A Dim need not be among the sources' axes."""
    if isinstance(axis, Dim):
        return next((dim for x in sources for dim in x.dims if dim == axis), axis)
    x = only_source(sources)
    if axis != "sparse_dim":
        return resolve_axis(x, axis)
    if not x.sparse_dim:
        raise OptionError("axis", f'"sparse_dim" needs labels, found {x}.')
    return x.sparse_dim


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
        axis = _measured_axis(self.axis, sources)
        time = ctx.new_dim("time", 1) if self.add_time_axis else None
        dims = [batch_dim] if axis.has_padding() or time else []
        if time:
            dims.append(time)
        labels = ctx.new_dim("lengths", None) if self.sparse else None
        output = Tensor(ctx.path, dims, self.dtype, time_dim=time, sparse_dim=labels)
        return Plan(output=output, axes=(axis,), measures=None if time else axis)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (axis,) = plan.axes
        raw = ctx.lengths(axis) if batch_dim in plan.output.dims else ctx.size(axis)
        return fill_output(tf.cast(raw[:, None] if self.add_time_axis else raw, self.dtype), plan.output, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class RangeInAxisLayer(MultiSourceLayer):
    """Gives the positions 0, 1, ... along `axis`, with no other axis. The axis "sparse_dim" gives all labels."""

    layer_class = "range_in_axis"
    takes_extra_axes = only_copies = True

    axis: Axes
    dtype: str = "int32"
    sparse: bool = False
    unbroadcast: Literal[False] = False
    keepdims: Literal[False] = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        axis = _measured_axis(self.axis, sources)
        output = Tensor(ctx.path, [axis], self.dtype, sparse_dim=axis if self.sparse else None)
        return Plan(output=output, axes=(axis,), needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return fill_output(tf.cast(tf.range(ctx.size(plan.axes[0])), self.dtype), plan.output, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class RangeLayer(Sourceless):
    """Gives the numbers from `start` up to, but without, `limit`, in steps of `delta`."""

    layer_class = "range"

    limit: int | float
    start: int | float = 0
    delta: int | float = 1
    dtype: str | None = None
    sparse: bool = False
    out_spatial_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if not self.delta:
            raise OptionError("delta", "must not be 0.")
        size = max(int(np.ceil((self.limit - self.start) / self.delta)), 0)
        dim = self.out_spatial_dim or ctx.new_dim("range", size)
        if dim.size not in (None, size):
            raise OptionError("out_spatial_dim", f"is {dim}, but the range has {size} numbers.")
        is_whole = all(float(number).is_integer() for number in (self.start, self.limit, self.delta))
        dtype = self.dtype or ("int32" if is_whole else "float32")
        labels = ctx.new_dim("labels", None) if self.sparse else None
        return Plan(output=Tensor(ctx.path, [dim], dtype, sparse_dim=labels), axes=(dim,), details=size)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if plan.axes[0].is_dynamic():
            ctx.define_lengths(plan.axes[0], plan.details)
        numbers = self.start + self.delta * tf.cast(tf.range(plan.details), tf.float64)
        return tf.cast(numbers, plan.output.dtype)


@final
@dataclass(frozen=True, kw_only=True)
class RangeFromLengthLayer(MultiSourceLayer):
    """Gives the positions 0, 1, ... along a new axis, whose lengths are its input: a scalar, or [B]."""

    layer_class = "range_from_length"
    only_copies = True

    dtype: str = "int32"
    sparse: bool = False
    out_spatial_dim: Dim | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        x = only_source(sources)
        if "int" not in x.dtype or x.dims not in ((), (batch_dim,)):
            raise OptionError("from", f"needs one whole number, or one for each sequence. Found {x}.")
        dim = self.out_spatial_dim or x.measures or ctx.new_dim("time", None)
        if dim.is_dynamic() and not x.dims:
            dim = dim.without_padding()
        labels = ctx.new_dim("labels", None) if self.sparse else None
        output = Tensor(ctx.path, [dim], self.dtype, sparse_dim=labels)
        is_new = dim.is_dynamic() and dim != x.measures
        return Plan(output=output, axes=(dim,), has_own_lengths=is_new, needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (dim,) = plan.axes
        if plan.has_own_lengths and not ctx.has_lengths(dim):
            lengths = tf.maximum(tf.cast(sources[0].raw_tensor, tf.int32), 0)
            ctx.define_lengths(dim, lengths)
        return tf.cast(tf.range(ctx.size(dim)), self.dtype)


@final
@dataclass(frozen=True)
class TrainFlagLayer(Sourceless):
    """Gives True in a training step, and False in evaluation, forwarding and search."""

    layer_class = "train_flag"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=Tensor(ctx.path, [], "bool"))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return tf.constant(ctx.training)


@final
@dataclass(frozen=True)
class GlobalTrainStepLayer(Sourceless):
    """Gives the number of training steps so far, as int64."""

    layer_class = "global_train_step"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=Tensor(ctx.path, [], "int64"))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return tf.identity(ctx.train_step)
