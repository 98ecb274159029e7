"""The transposed convolution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import Activated, Activation, activate
from tfengine.layers.axes.indexing import gather, pad_right
from tfengine.layers.convolution.filters import Filtering
from tfengine.layers.convolution.windows import Window, for_each_axis
from tfengine.layers.linear import input_size
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Plan
from tfengine.network.protocol.layout import arrange, fit_axis, zero_padding
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axes
from tfengine.tensor.tensor import AUTO, Raw

_FILTER = "W_native_transposed_conv"


class _Upsampling(NamedTuple):
    """One axis of a transposed convolution."""

    old: Dim
    window: Window
    """That of the convolution which leads from the output back to the input."""
    removed: int
    formula: Dim
    """The output's axis, unless the user has named one that has lengths already."""
    new: Dim


class _Details(NamedTuple):
    axes: list[_Upsampling]
    filter_axes: list[Dim]


@final
@dataclass(frozen=True, kw_only=True)
class TransposedConvLayer(Activated, Filtering):
    """Upsamples one or two axes by `strides` with a transposed convolution. `strides` defaults to `filter_size`.

    The axes are `in_spatial_dims`, by default all but batch and feature. Several lengths give the same one when
    convolved with a stride: `output_padding` counts from the shortest, and a Dim in `out_spatial_dims` that has lengths
    already gives its own. `remove_padding` is the number of frames that are then cut from each end. `filter`,
    `filter_perm`, `bias` and `use_time_mask` are as for `conv`.
    """

    layer_class = "transposed_conv"
    makes_features = True

    strides: int | Sequence[int] | None = None
    padding: Literal["same", "valid"] = "same"
    remove_padding: int | Sequence[int] = 0
    output_padding: int | Sequence[int | None] | None = None
    in_spatial_dims: Sequence[Dim | str] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    with_bias: bool = True
    activation: Activation = None
    use_time_mask: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_Details]:
        check_range(self, "strides", least=1)
        check_range(self, "remove_padding", least=0)
        if x.sparse or batch_dim not in x.dims or x.feature_dim is None:
            raise UserError('the input needs a batch axis and a feature axis. Embed labels with a "linear" layer.')
        old = x.spatial_dims if self.in_spatial_dims is None else resolve_axes(x, self.in_spatial_dims)
        if not 1 <= len(old) == len(self.filter_size) <= 2 or not set(old) <= set(x.spatial_dims):
            raise OptionError(
                "filter_size",
                f'needs one entry for each of the axes {list(old)}, as does "strides". One or two axes are supported.',
            )
        options = {
            "strides": self.strides or self.filter_sizes,
            "remove_padding": self.remove_padding,
            "output_padding": self.output_padding,
            "out_spatial_dims": self.out_spatial_dims,
        }
        by_axis = [for_each_axis(option, value, len(old)) for option, value in options.items()]
        axes = [self._upsampling(*values) for values in zip(old, self.filter_sizes, *by_axis, strict=True)]
        shape = [*[*self.filter_sizes, 1][:2], ctx.out_size, input_size(x)]
        others, new = [dim for dim in x.spatial_dims if dim not in old], [axis.new for axis in axes]
        time = new[old.index(x.time_dim)] if x.time_dim in old else AUTO
        return Plan(
            output=x.with_dims([batch_dim, *others, *new, ctx.out_dim], time_dim=time, feature_dim=ctx.out_dim),
            params=self.own_params(_FILTER, shape, self.with_bias, ctx),
            axes=old,
            details=_Details(axes, self.filter_axes([ctx.out_dim, input_size(x)], ctx)),
            needs_whole_sequences=True,
        )

    def _upsampling(
        self, old: Dim, size: int, stride: int, removed: int, added: int | None, named: Dim | None
    ) -> _Upsampling:
        if added is None:
            extra = max(size - stride, 0) if self.padding == "valid" else 0
        elif added < 0:
            raise OptionError("output_padding", f"{added} may not be negative.")
        else:
            extra = size - stride + added - (size // 2 * 2 if self.padding == "same" else 0)
        formula = old * stride + (extra - 2 * removed)
        return _Upsampling(old, Window(size, stride, 1, self.padding), removed, formula, named or formula)

    def emit(self, plan: Plan[_Details], x: Tensor, ctx: EmitContext) -> Raw:
        axes, first = plan.details.axes, len(x.dims) - len(plan.axes) - 1
        order = [*plan.output.dims[:first], *plan.axes]
        raw = zero_padding(x, plan.axes) if ctx.batch_invariant or self.use_time_mask else x.raw_tensor
        raw = self._overlap_add(arrange(raw, x.dims, [*order, *x.without(order).dims]), plan, ctx)
        for position, axis in enumerate(axes, first):
            if not ctx.has_lengths(axis.new):
                ctx.define_lengths(axis.new, ctx.lengths(axis.formula), ctx.size(axis.formula))
            raw = _cut(plan.output.with_value(raw), position, axis, ctx)
        bias = self.bias_values(ctx)
        return activate(self.activation, plan.output, raw if bias is None else tf.nn.bias_add(raw, bias), ctx)

    def _overlap_add(self, raw: Raw, plan: Plan[_Details], ctx: EmitContext) -> Raw:
        """Return all frames that the filter reaches. `raw` is [other axes, upsampled axes, feature]."""
        windows = [axis.window for axis in plan.details.axes]
        for axis in range(len(raw.shape) - len(windows) - 1, len(raw.shape) - 1):
            if raw.shape[axis] is None:  # for an empty axis, oneDNN's gradient has the wrong shape
                raw = fit_axis(raw, axis, tf.maximum(tf.shape(raw)[axis], 1))
        shape = shape_of(raw)
        outer, inner = shape[: -len(windows) - 1], shape[-len(windows) - 1 : -1]
        sizes = [
            n * window.stride + max(window.size - window.stride, 0) for n, window in zip(inner, windows, strict=True)
        ]

        def in_2d(values: Sequence[Any]) -> list[Any]:
            return [*values, 1][:2]

        def convolve(values: Raw, kernel: Raw) -> Raw:
            result = [math.prod(outer), *in_2d(sizes), plan.output.dim]
            return tf.nn.conv2d_transpose(values, kernel, result, in_2d([window.stride for window in windows]), "VALID")

        filter_shape = [*in_2d(self.filter_sizes), plan.output.dim, shape[-1]]
        weight = self.filter_weight(_FILTER, plan.details.filter_axes, filter_shape, ctx)
        raw = ctx.arithmetic.apply_weight(
            convolve, tf.reshape(raw, [math.prod(outer), *in_2d(inner), shape[-1]]), weight
        )
        return tf.reshape(raw, [*outer, *sizes, plan.output.dim])


def _cut(x: Tensor, position: int, axis: _Upsampling, ctx: EmitContext) -> Raw:
    """Cut the output's frames from all that the filter reaches, which `x` holds on the axis at `position`."""
    window, new = axis.window, axis.new
    # Only an axis with lengths of its own can end at different places within a stride.
    if not (ctx.batch_invariant and window.left_padding_depends_on_length and new != axis.formula):
        start = window.left_padding(ctx.size(new) + 2 * axis.removed, dynamic=False) + axis.removed
        return fit_axis(x.raw_tensor[(*[slice(None)] * position, slice(start, None))], position, ctx.size(new))
    starts = window.left_padding(ctx.lengths(new) + 2 * axis.removed, dynamic=True) + axis.removed
    indices = tf.minimum(starts[:, None] + tf.range(ctx.size(new)), tf.shape(x.raw_tensor)[position])
    positions = Tensor("positions", [batch_dim, new], raw_tensor=indices)
    return gather(x.with_value(pad_right(x, new, 1)), new, positions, x.dims)
