"""Layers with one learned weight for each position along some axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axes
from tfengine.tensor.tensor import Raw


def _weighted_axes(x: Tensor, axes: Axes) -> tuple[Dim, ...]:
    """Return the selected axes in the input's order, which is that of the weights."""
    dims = resolve_axes(x, axes)
    if not dims or batch_dim in dims or x.dtype != "float32":
        raise OptionError("axes", "needs at least one axis of an input of floats, and not the batch axis.")
    return tuple(sorted(dims, key=x.axis))


@final
@dataclass(frozen=True, kw_only=True)
class ElemwiseProdLayer(Layer):
    """Multiplies by learned weights that have the static `axes`, and start as ones. `size` may state their shape."""

    layer_class = "elemwise_prod"
    takes_extra_axes = True

    axes: Axes
    size: Sequence[int] | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        dims = _weighted_axes(x, self.axes)
        shape = [dim.size or 0 for dim in dims]
        if not all(map(Dim.is_static, dims)) or list(self.size or shape) != shape:
            raise OptionError("axes", f'{list(dims)} have to be static, with the sizes of any "size".')
        return Plan(output=x, params={"W": Param(shape, 1.0)}, axes=dims)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return x.raw_tensor * arrange(ctx.params["W"], plan.axes, x.dims)


@final
@dataclass(frozen=True, kw_only=True)
class WeightedSumLayer(Layer[list[Dim]]):
    """Sums over up to three `axes` with learned weights, which start as those of a mean.

    With `size`, it sums within a sliding window of that size, and keeps the axes unless `keep_dims` is False.
    """

    layer_class = "weighted_sum"

    axes: Axes
    padding: Literal["same", "valid"] | None = None
    size: Sequence[int] | None = None
    keep_dims: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[Dim]]:
        check_range(self, "size", least=1)
        dims = _weighted_axes(x, self.axes)
        shape = list(self.size or [dim.size or 0 for dim in dims])
        if len(shape) != len(dims) or len(dims) > 3 or 0 in shape:
            raise OptionError("size", f"needs a size for each of the axes {list(dims)}, which can be up to three.")
        new = [dim if self.padding == "same" else dim - (size - 1) for dim, size in zip(dims, shape, strict=True)]
        keeps = self.size is not None if self.keep_dims is None else self.keep_dims
        if any(dim.size == 0 or (dim.size != 1 and not keeps) for dim in new):
            raise OptionError("size", f'leaves the axes {new}. Change it, "padding" or "keep_dims".')
        output = x.replacing(dict(zip(dims, new, strict=True))) if keeps else x.without(dims)
        return Plan(output=output, params={"W": Param(shape, 1 / math.prod(shape))}, axes=dims, details=new)

    def emit(self, plan: Plan[list[Dim]], x: Tensor, ctx: EmitContext) -> Raw:
        others, weights = x.without(plan.axes).dims, ctx.params["W"]
        raw = arrange(zero_padding_if_invariant(x, plan.axes, ctx), x.dims, [*others, *plan.axes])
        outer, inner = shape_of(raw)[: len(others)], shape_of(raw)[len(others) :]
        raw = tf.reshape(raw, [math.prod(outer), *inner, 1])
        lefts = [(size - 1) // 2 if self.padding == "same" else 0 for size in weights.shape]
        raw = tf.pad(raw, [[0, 0], *zip(lefts, weights.shape, strict=True), [0, 0]])
        sizes = [ctx.size(dim) for dim in plan.details]
        raw = tf.nn.convolution(raw, weights[..., None, None])[(slice(None), *map(slice, sizes))]
        if len(plan.output.dims) == len(others):
            return tf.reshape(raw, outer)
        return arrange(tf.reshape(raw, [*outer, *sizes]), [*others, *plan.details], plan.output.dims)
