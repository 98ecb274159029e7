"""Reductions and softmaxes along any axis. Both leave out padding."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import LOWEST
from tfengine.layers.axes.indexing import with_extra_frame, within_bounds
from tfengine.network.protocol.arithmetic import beside_inputs, shape_of
from tfengine.network.protocol.capabilities import Attends, AttentionWeights
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, count_valid, fill_padding, zero_padding
from tfengine.network.protocol.logits import log_softmax, softmax
from tfengine.network.protocol.operations import Fusable, Softmax
from tfengine.network.protocol.padding import note_zero_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, has_position, resolve_axes, resolve_axis, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class ReduceLayer(Layer):
    """Reduces `axis` (or `axes`) by `mode`, such as the sum, the mean or the maximum.

    An integer axis counts with the batch axis first, or with it at `enforce_batch_dim_axis`.
    Padding is left out, unless both `use_time_mask` and `batch_invariant` are False.
    """

    layer_class = "reduce"
    takes_extra_axes = True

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
        x = self._reference_layout(x)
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
        masked = ctx.batch_invariant or self.use_time_mask is not False
        if ctx.batch_invariant and self.mode not in ("sum", "mean", "avg", "any", "all"):
            x = functools.reduce(with_extra_frame, filter(Dim.is_dynamic, plan.axes), x)  # an empty axis has no maximum
        raw = fill_padding(x, self._neutral_value(x), plan.axes) if masked else x.raw_tensor
        axes = [x.axis(dim) for dim in plan.axes]
        if self.mode.startswith("arg"):
            result = getattr(tf, self.mode)(raw, axes[0], output_type=tf.int32)
        elif self.mode not in ("mean", "avg"):
            result = getattr(tf, f"reduce_{self.mode}")(raw, axes)
        elif masked and any(map(Dim.is_dynamic, plan.axes)):
            count = tf.cast(tf.maximum(count_valid(x, plan.axes), 1.0), raw.dtype)
            result = tf.cast(tf.squeeze(tf.reduce_sum(raw, axes, keepdims=True) / count, axes), raw.dtype)
        else:
            result = tf.reduce_mean(raw, axes)
        rest = ctx.bind(x.without(plan.axes), result)
        if ctx.batch_invariant and self.mode in ("max", "min", "logsumexp") and any(map(Dim.is_dynamic, plan.axes)):
            result = zero_padding(rest)  # the neutral value would overflow in the next layer
        return arrange(result, rest.dims, plan.output.dims)

    def _reference_layout(self, x: Tensor) -> Tensor:
        """Describe `x` with the batch axis where integer axes assume it."""
        if self.enforce_batch_dim_axis is not None or has_position([self.axis, self.axes]):
            return with_batch_axis(x, self.enforce_batch_dim_axis or 0)
        return x.with_value(None)

    def _neutral_value(self, x: Tensor) -> Any:
        """Return the value for the padding that does not change the result."""
        if self.mode in ("max", "argmax", "logsumexp"):
            return tf.as_dtype(x.dtype).min
        if self.mode in ("min", "argmin"):
            return tf.as_dtype(x.dtype).max
        return True if self.mode == "all" else 0


@final
@dataclass(frozen=True, kw_only=True)
class MathNormLayer(Layer):
    """Computes the `p`-norm over `axis` (or `axes`), leaving out padding."""

    layer_class = "math_norm"
    takes_extra_axes = True

    p: float
    axis: Axes | None = None
    axes: Axes | None = None
    keep_dims: bool = False

    @property
    def _sum(self) -> ReduceLayer:
        return ReduceLayer(mode="sum", axis=self.axis, axes=self.axes, keep_dims=self.keep_dims)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if not 0 < self.p < math.inf or not x.dtype.startswith("float"):
            raise OptionError("p", "has to be positive and finite, and the input needs floats.")
        return self._sum.infer(x, ctx)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        total = self._sum.emit(plan, x.with_value(_power(tf.abs(x.raw_tensor), self.p)), ctx)
        return _power(total, 1 / self.p)


def _power(magnitudes: Raw, exponent: float) -> Raw:
    """Return the power, with a gradient of 0 at 0, where that of a root is infinite."""
    is_zero = tf.equal(magnitudes, 0)
    return tf.where(
        is_zero, tf.zeros_like(magnitudes), tf.where(is_zero, tf.ones_like(magnitudes), magnitudes) ** exponent
    )


@final
@dataclass(frozen=True, kw_only=True)
class BatchSoftmaxLayer(Layer):
    """Computes one softmax for each sequence, over all its frames and features."""

    layer_class = "batch_softmax"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if batch_dim not in x.dims or not x.dtype.startswith("float"):
            raise UserError("needs floats with a batch axis.")
        return Plan(output=with_batch_axis(x, 0), axes=x.without([batch_dim]).dims, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = arrange(fill_padding(x, LOWEST), x.dims, plan.output.dims)
        shape = shape_of(raw)
        weights = tf.reshape(tf.nn.softmax(tf.reshape(raw, [shape[0], math.prod(shape[1:])])), shape)
        return zero_padding(ctx.bind(plan.output, weights))


@final
@dataclass(frozen=True, kw_only=True)
class SoftmaxOverSpatialLayer(Attends, Fusable, Layer):
    """Computes a softmax over `axis`, which becomes the last. Padding gets weight 0, even in an empty sequence.

    `start`, or `window_start` and `window_size`, limit it to some frames. Each is a number or a layer.
    """

    layer_class = "softmax_over_spatial"
    takes_extra_axes = True
    reference_options = ("start", "window_start", "window_size")

    axis: Axes = "T"
    energy_factor: float | None = None
    log_space: bool = False
    start: int | str | None = None
    window_start: int | str | None = None
    window_size: int | str | None = None
    use_time_mask: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if (self.window_start is None) != (self.window_size is None):
            raise OptionError("window_size", 'goes together with "window_start". Give both.')
        dim = resolve_axis(x, self.axis)
        output = x.with_dims(sorted(x.dims, key=lambda other: other == dim))
        return Plan(output=output, axes=(dim,), needs_whole_sequences=dim.is_dynamic())

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return self.infer(known[0], ctx).output if len(known) == 1 else None

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.use_time_mask is not False

    def attention_weights(self, plan: Plan) -> AttentionWeights:
        return AttentionWeights("output", key_dim=plan.axes[0], in_log_space=self.log_space)

    def operation(self, plan: Plan) -> Softmax | None:
        if self.log_space or self.start is not None or self.window_start is not None or self.use_time_mask is False:
            return None
        return Softmax(axis=plan.axes[0], factor=self.energy_factor or 1.0)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        energy = arrange(x.raw_tensor, x.dims, plan.output.dims)
        if self.energy_factor:
            energy *= self.energy_factor
        *rows, axis = plan.output.dims
        if self.operation(plan) and axis.is_dynamic() and batch_dim in rows:
            lengths = beside_inputs(lambda raw: arrange(raw, [batch_dim], rows), ctx.lengths(axis))
            return note_zero_padding(ctx.arithmetic.masked_softmax(energy, lengths), axis)
        inside = within_bounds(plan.output.with_value(energy), plan.axes[0], vars(self), ctx)
        if inside is not None:
            energy = tf.where(inside, energy, LOWEST)
        dims = plan.axes if ctx.batch_invariant or self.use_time_mask is not False else ()
        # Padding ranks below the frames outside the bounds, which share the weight if no frame is inside.
        energy = fill_padding(ctx.bind(plan.output, energy), energy.dtype.min if ctx.batch_invariant else LOWEST, dims)
        result = log_softmax(energy) if self.log_space else softmax(energy)
        outside = LOWEST if self.log_space and not ctx.batch_invariant else 0
        return fill_padding(ctx.bind(plan.output, result), outside, dims)


@final
@dataclass(frozen=True, kw_only=True)
class ReduceOutLayer(Layer):
    """Reduces each group of `num_pieces` consecutive features to one. With "max", this is maxout."""

    layer_class = "reduce_out"
    takes_extra_axes = True

    mode: Literal["max", "sum", "mean", "avg"]
    num_pieces: int

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if x.feature_dim is None or self.num_pieces < 1 or (x.dim or 0) % self.num_pieces:
            raise OptionError("num_pieces", f"{self.num_pieces} must divide the number of features.")
        return Plan(output=x.replacing({x.feature_dim: x.feature_dim // self.num_pieces}), axes=(x.feature_dim,))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        axis, shape = x.axis(plan.axes[0]), shape_of(x.raw_tensor)
        pieces = tf.reshape(x.raw_tensor, [*shape[:axis], plan.output.dim, self.num_pieces, *shape[axis + 1 :]])
        return getattr(tf, f"reduce_{self.mode.replace('avg', 'mean')}")(pieces, axis + 1)
