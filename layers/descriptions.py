"""Layers that change how a value is typed or described."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fit_axis
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.axes import resolve_axis, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw

_ROLES = {"t": "time_dim", "time_dim_axis": "time_dim", "f": "feature_dim", "feature_dim_axis": "feature_dim"}
_NewDims = Mapping[Dim, Dim]
"""For each axis of the input that is replaced, the output's axis."""


@final
@dataclass(frozen=True, kw_only=True)
class CastLayer(Layer):
    """Converts the input to `dtype`. Labels that become floats are plain numbers."""

    layer_class = "cast"
    takes_extra_axes = only_copies = True

    dtype: str

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        dtype = Tensor(ctx.path, [], self.dtype).dtype
        return Plan(output=x.with_type(dtype, x.sparse_dim if "int" in dtype else None))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return tf.cast(x.raw_tensor, plan.output.dtype)


@final
@dataclass(frozen=True, kw_only=True)
class ReinterpretDataLayer(Layer[_NewDims]):
    """Gives the same values with another description.

    `size_base` gives it the dynamic axes of that layer, and `set_dim_tags` the given Dims, cut or padded to fit.
    `set_axes` says which axes are "T" and "F", and `"switch_axes": "TF"` exchanges the two. `set_sparse`,
    `set_sparse_dim` and `increase_sparse_dim` say whether it holds labels, and how many. `enforce_batch_major` and
    `enforce_time_major` transpose it first.
    """

    layer_class = "reinterpret_data"
    takes_extra_axes = only_copies = True
    reference_options = ("size_base",)

    size_base: str | None = None
    switch_axes: str | Sequence[str] | None = None
    set_axes: Mapping[str, Any] | None = None
    set_dim_tags: Mapping[Any, Dim] | Sequence[Any] | None = None
    enforce_batch_major: bool = False
    enforce_time_major: bool = False
    set_sparse: bool | None = None
    set_sparse_dim: int | Dim | None = None
    increase_sparse_dim: int | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_NewDims]:
        if self.enforce_batch_major:
            x = with_batch_axis(x, 0)
        if self.enforce_time_major and not ctx.steps_through(x):
            time = resolve_axis(x, "T")
            x = x.with_dims(sorted(x.dims, key=lambda dim: dim != time))
        x, base = self._with_roles(x), ctx.refs.get("size_base")
        changes = dict(zip(x.dynamic_dims, base.dynamic_dims, strict=False)) if base else {}
        named = {resolve_axis(x, axis): dim for axis, dim in dict(self.set_dim_tags or {}).items()}
        for old, new in named.items():
            if None not in (old.size, new.size) and old.size != new.size:
                raise OptionError("set_dim_tags", f"{new} has another size than {old}.")
        output = self._with_labels(x.replacing(changes | named), ctx)
        return Plan(output=output, axes=x.dims, details=changes | named)

    def _with_roles(self, x: Tensor) -> Tensor:
        """Return `x` with the time and feature axes that `switch_axes` and `set_axes` name."""
        if self.switch_axes:
            if sorted(_ROLES.get(role.lower(), "") for role in self.switch_axes) != ["feature_dim", "time_dim"]:
                raise OptionError("switch_axes", 'can only exchange "T" and "F". Move the batch axis with "transpose".')
            x = x.with_dims(x.dims, time_dim=x.feature_dim, feature_dim=x.time_dim)
        if unknown := {role.lower() for role in self.set_axes or {}} - set(_ROLES):
            raise OptionError("set_axes", f'cannot set "{min(unknown)}". Use "T" or "F".')
        roles = {_ROLES[role.lower()]: axis for role, axis in (self.set_axes or {}).items()}
        dims = {role: None if axis is None else resolve_axis(x, axis) for role, axis in roles.items()}
        return x.with_dims(x.dims, **dims)

    def _with_labels(self, x: Tensor, ctx: InferContext) -> Tensor:
        """Return `x` as sparse or dense, with the number of labels that the options give."""
        labels = None if self.set_sparse is False else x.sparse_dim
        if isinstance(self.set_sparse_dim, Dim):
            labels = self.set_sparse_dim
        elif (self.set_sparse and not labels) or self.set_sparse_dim not in (None, x.dim):
            labels = ctx.new_dim("labels", self.set_sparse_dim or x.dim, DimKind.Feature)
        if self.increase_sparse_dim:
            if not labels:
                raise OptionError("increase_sparse_dim", "needs sparse input.")
            labels += self.increase_sparse_dim
        if labels and "int" not in x.dtype and x.dtype != "bool":
            raise OptionError("set_sparse", f'labels have to be integers, found {x}. Convert it with a "cast" layer.')
        return x.with_type(x.dtype, labels)

    def ignores_padding(self, plan: Plan[_NewDims], x: Tensor | None) -> bool:
        return all(old == new or old.is_static() for old, new in plan.details.items())

    def emit(self, plan: Plan[_NewDims], x: Tensor, ctx: EmitContext) -> Raw:
        order = [*x.without(plan.axes).dims, *plan.axes]
        resized = [old for old, new in plan.details.items() if old != new and ctx.has_lengths(new)]
        raw = arrange(zero_padding_if_invariant(x, resized, ctx), x.dims, order)
        for old, new in plan.details.items():
            if not ctx.has_lengths(new):
                ctx.define_lengths(new, ctx.lengths(old), ctx.size(old))
            elif old != new and None in (old.size, new.size):
                raw = fit_axis(raw, order.index(old), ctx.size(new))
        return raw
