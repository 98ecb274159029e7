"""Reductions and softmaxes along any axis. Both leave out padding."""

from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import LOWEST
from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.layer import Layer, Plan
from tfengine.network.layout import arrange, count_valid, fill_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, has_position, resolve_axes, resolve_axis, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class ReduceLayer(Layer):
    """Reduce over `axis` (or `axes`). A position counts with the batch axis first, or at `enforce_batch_dim_axis`."""

    layer_class = "reduce"

    mode: Literal["sum", "mean", "avg", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"]
    axis: Axes | None = None
    axes: Axes | None = None
    keep_dims: bool = False
    enforce_batch_dim_axis: int | None = None
    use_time_mask: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if (self.axis is None) == (self.axes is None):
            raise OptionError("axis", 'give exactly one of "axis" and "axes".')
        if x.sparse:
            raise UserError('the input is sparse. Embed it with a "linear" layer first.')
        x = self._laid_out(x)
        dims = resolve_axes(x, self.axes if self.axis is None else self.axis)
        if not dims or (self.mode.startswith("arg") and len(dims) > 1):
            raise OptionError("axis", f"selects {list(dims)}, which {self.mode} cannot reduce.")
        if batch_dim in dims and any(dim not in dims for dim in x.dynamic_dims):
            raise OptionError("axis", "selects the batch axis, so it has to select all dynamic axes too.")
        output = x.without(dims)
        if self.keep_dims:
            kinds = {dim: DimKind.Feature if dim == x.feature_dim else DimKind.Spatial for dim in dims}
            output = x.replacing({dim: ctx.new_dim(f"kept{x.axis(dim)}", 1, kinds[dim]) for dim in dims})
        return Plan(output=output.with_type("int32", dims[0]) if self.mode.startswith("arg") else output, axes=dims)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        layout = self._laid_out(x)
        x = layout.with_value(arrange(x.raw_tensor, x.dims, layout.dims))
        masked = ctx.batch_invariant or self.use_time_mask is not False
        raw = fill_padding(x, self._neutral(x), plan.axes) if masked else x.raw_tensor
        axes = [x.axis(dim) for dim in plan.axes]
        if self.mode.startswith("arg"):
            result = getattr(tf, self.mode)(raw, axes[0], output_type=tf.int32)
            return tf.expand_dims(result, axes[0]) if self.keep_dims else result
        if self.mode not in ("mean", "avg"):
            result = getattr(tf, f"reduce_{self.mode}")(raw, axes, keepdims=True)
        elif masked and any(map(Dim.is_dynamic, plan.axes)):
            count = tf.cast(tf.maximum(count_valid(x, plan.axes), 1.0), raw.dtype)
            result = tf.cast(tf.reduce_sum(raw, axes, keepdims=True) / count, raw.dtype)
        else:
            result = tf.reduce_mean(raw, axes, keepdims=True)
        return result if self.keep_dims else tf.squeeze(result, axes)

    def _laid_out(self, x: Tensor) -> Tensor:
        if self.enforce_batch_dim_axis is not None or has_position([self.axis, self.axes]):
            return with_batch_axis(x, self.enforce_batch_dim_axis or 0)
        return x.with_value(None)

    def _neutral(self, x: Tensor) -> Any:
        if self.mode in ("max", "argmax", "logsumexp"):
            return tf.as_dtype(x.dtype).min
        return tf.as_dtype(x.dtype).max if self.mode in ("min", "argmin") else self.mode == "all"


@final
@dataclass(frozen=True, kw_only=True)
class SoftmaxOverSpatialLayer(Layer):
    """A softmax over `axis`, which becomes the last. Padding weighs 0, also in a sequence of length 0."""

    layer_class = "softmax_over_spatial"

    axis: Axes = "T"
    energy_factor: float | None = None
    log_space: bool = False
    use_time_mask: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        dim = resolve_axis(x, self.axis)
        output = x.with_dims(sorted(x.dims, key=lambda other: other == dim))
        return Plan(output=output, axes=(dim,), needs_whole_sequences=dim.is_dynamic())

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        energy = arrange(x.raw_tensor, x.dims, plan.output.dims)
        if self.energy_factor:
            energy *= self.energy_factor
        dims = plan.axes if ctx.batch_invariant or self.use_time_mask is not False else ()
        energy = fill_padding(ctx.bind(plan.output, energy), LOWEST, dims)
        result, outside = (tf.nn.log_softmax(energy), LOWEST) if self.log_space else (tf.nn.softmax(energy), 0)
        return fill_padding(ctx.bind(plan.output, result), outside, dims)
