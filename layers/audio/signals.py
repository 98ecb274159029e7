"""Layers on complex spectra, and on signals whose channels are concatenated along the feature axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.layers.axes.batch_axis import last_merge
from tfengine.network.protocol.arithmetic import Arithmetic, Weight, shape_of
from tfengine.network.protocol.batch_axis import merge_into_batch, split_from_batch
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import align, arrange, broadcast
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis, with_batch_axis
from tfengine.tensor.batch_layout import MergedBatch
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


def feature_of(x: Tensor, dtype: str | None = None, *, multiple_of: int = 1) -> Dim:
    """Return the feature axis of `x`, after checking its size and, if given, the type."""
    if x.feature_dim is None or x.dim is None or dtype not in (None, x.dtype):
        raise UserError(f"needs {dtype or 'an input'} with a feature axis.")
    if x.dim % multiple_of:
        raise UserError(f"needs a multiple of {multiple_of} features.")
    return x.feature_dim


def plan_on_features(x: Tensor, new: Dim, dtype: str, params: dict[str, Param] | None = None) -> Plan:
    """Plan a layer that maps the features of each frame to `new`. The batch axis comes first, and the features last."""
    old = feature_of(x)
    others = with_batch_axis(x, 0).without([old]).dims
    return Plan(output=x.with_dims([*others, new], feature_dim=new).with_type(dtype), params=params or {}, axes=(old,))


def features_last(plan: Plan, x: Tensor) -> Raw:
    """Return the value of `x` with its axes in the order that `plan_on_features` has chosen."""
    return arrange(x.raw_tensor, x.dims, [*plan.output.dims[:-1], *plan.axes])


@final
@dataclass(frozen=True, kw_only=True)
class AlternatingRealToComplexLayer(Layer):
    """Reads each two features as the real and the imaginary part of a complex one."""

    layer_class = "alternating_real_to_complex"
    takes_extra_axes = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return plan_on_features(x, feature_of(x, "float32", multiple_of=2) // 2, "complex64")

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = features_last(plan, x)
        return tf.complex(raw[..., ::2], raw[..., 1::2])


@final
@dataclass(frozen=True, kw_only=True)
class ComplexToAlternatingRealLayer(Layer):
    """Gives two features for each complex one: its real part, then its imaginary part."""

    layer_class = "complex_to_alternating_real"
    takes_extra_axes = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return plan_on_features(x, feature_of(x, "complex64") * 2, "float32")

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = features_last(plan, x)
        return tf.reshape(tf.stack([tf.math.real(raw), tf.math.imag(raw)], -1), [*shape_of(raw)[:-1], plan.output.dim])


@final
@dataclass(frozen=True, kw_only=True)
class ComplexLinearProjectionLayer(Layer):
    """Applies `nr_of_filters` learned complex filters to a spectrum, and gives the logarithms of the magnitudes.

    The input's features are real and imaginary parts in turn.
    """

    layer_class = "complex_linear_projection"
    takes_extra_axes = True

    nr_of_filters: int
    clp_weights_init: Initializer = "glorot_uniform"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "nr_of_filters", least=1)
        bins = feature_of(x, "float32", multiple_of=2) // 2
        kernel = Param([2, bins.size or 0, self.nr_of_filters], self.clp_weights_init)
        filters = ctx.new_dim("filters", self.nr_of_filters, DimKind.Feature)
        return plan_on_features(x, filters, "float32", {"clp_kernel": kernel})

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw, (real, imaginary) = features_last(plan, x), tf.unstack(ctx.params["clp_kernel"])

        def project(for_real: Raw, for_imaginary: Raw) -> Raw:
            weights = tf.reshape(tf.stack([for_real, for_imaginary], 1), [-1, self.nr_of_filters])
            return Arithmetic().project(raw, Weight(weights))  # features keep their precision under mixed_precision

        return safe_log(tf.abs(tf.complex(project(real, -imaginary), project(imaginary, real))))


@final
@dataclass(frozen=True, kw_only=True)
class TileFeaturesLayer(Layer):
    """Concatenates `repetitions` copies of the features."""

    layer_class = "tile_features"
    takes_extra_axes = True

    repetitions: int = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "repetitions", least=1)
        return plan_on_features(x, feature_of(x) * self.repetitions, x.dtype)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return tf.concat([features_last(plan, x)] * self.repetitions, -1)


@final
@dataclass(frozen=True, kw_only=True)
class SignalMaskingLayer(MultiSourceLayer):
    """Multiplies the layer `signal`, which may be complex, by the layer `mask`."""

    layer_class = "signal_masking"
    takes_extra_axes = True
    reference_options = ("signal", "mask")

    signal: str
    mask: str

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        signal, mask = ctx.refs["signal"], ctx.refs["mask"]
        if mask.dtype not in (signal.dtype, "float32") or signal.dtype not in ("float32", "complex64"):
            raise OptionError("mask", f"{mask} cannot mask {signal}. Both need floats, or the signal complex numbers.")
        return Plan(output=with_batch_axis(signal, 0))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        signal, mask = (align(ctx.refs[name], plan.output) for name in self.reference_options)
        return signal * tf.cast(mask, signal.dtype)


@final
@dataclass(frozen=True, kw_only=True)
class NoiseEstimatorLayer(Layer):
    """Gives, in every frame, the mean of the sequence's first `nr_of_frames` frames or, with -1, of all."""

    layer_class = "first_t_frames_noise_estimator"

    nr_of_frames: int

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.nr_of_frames < 1 and self.nr_of_frames != -1:
            raise OptionError("nr_of_frames", "has to be positive, or -1 for all frames.")
        if batch_dim not in x.dims or x.dtype not in ("float32", "complex64"):
            raise UserError("needs floats or complex numbers with a batch axis.")
        return Plan(output=with_batch_axis(x, 0), axes=(resolve_axis(x, "T"),), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (time,) = plan.axes
        count = arrange(ctx.lengths(time), [batch_dim], x.dims) if ctx.batch_invariant else ctx.size(time)
        if self.nr_of_frames > 0:
            count = tf.minimum(count, self.nr_of_frames)
        counts = arrange(tf.range(ctx.size(time)), [time], x.dims) < count
        shares = tf.cast(counts, tf.float32) / tf.cast(tf.maximum(count, 1), tf.float32)
        mean = tf.reduce_sum(x.raw_tensor * tf.cast(shares, x.dtype), x.axis(time))
        return broadcast(x.without([time]).with_value(mean), plan.output, ctx).raw_tensor


@final
@dataclass(frozen=True, kw_only=True)
class SplitChannelsLayer(Layer[MergedBatch]):
    """Splits the features into `nr_of_channels` equal parts, and makes each channel a row of the batch."""

    layer_class = "split_concatenated_multichannel"
    takes_extra_axes = True

    nr_of_channels: int = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[MergedBatch]:
        check_range(self, "nr_of_channels", least=1)
        if batch_dim not in x.dims:
            raise UserError("needs a batch axis.")
        plan = plan_on_features(x, feature_of(x, multiple_of=self.nr_of_channels) // self.nr_of_channels, x.dtype)
        # Not a Dim of this layer's own, so that a signal and its mask, each split by one layer, fit together.
        layout = MergedBatch(ctx.batch, Dim.generate("signal", "channel", self.nr_of_channels))
        return Plan(output=plan.output, axes=plan.axes, details=layout, batch=layout)

    def emit(self, plan: Plan[MergedBatch], x: Tensor, ctx: EmitContext) -> Raw:
        raw, channel, (*others, feature) = features_last(plan, x), plan.details.dim, plan.output.dims
        raw = tf.reshape(raw, [*shape_of(raw)[:-1], channel.size, feature.size])
        return merge_into_batch(
            x.with_dims([*others, channel, feature]).with_value(raw), channel, plan.details, ctx
        ).raw_tensor


@final
@dataclass(frozen=True, kw_only=True)
class BatchMedianPoolingLayer(Layer[MergedBatch]):
    """Takes the median of the `pool_size` channels that were merged into the batch axis: of two, the larger one."""

    layer_class = "batch_median_pooling"
    takes_extra_axes = True

    pool_size: int = 1

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[MergedBatch]:
        layout = last_merge(ctx.batch)
        if layout.dim.size != self.pool_size:
            raise OptionError("pool_size", f"has to be the size of {layout.dim}, or it would pool over sequences.")
        return Plan(output=with_batch_axis(x, 0), details=layout, batch=layout.parent)

    def emit(self, plan: Plan[MergedBatch], x: Tensor, ctx: EmitContext) -> Raw:
        channel = plan.details.dim
        x = split_from_batch(x, channel, plan.details, ctx)
        raw = arrange(x.raw_tensor, x.dims, [*plan.output.dims, channel])
        return tf.math.top_k(raw, (self.pool_size + 1) // 2).values[..., -1]
