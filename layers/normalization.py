"""Normalisation, and running statistics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.capabilities import UpdatesVariables
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange, count_valid, padding_mask
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axes
from tfengine.tensor.tensor import Raw


def feature_axis(x: Tensor) -> tuple[Dim, int]:
    """Return the feature axis of `x` and its size, or refuse an input that has none to normalise."""
    if x.sparse or x.feature_dim is None or x.dim is None:
        raise UserError("the input has no feature axis of known size to normalise.")
    return x.feature_dim, x.dim


@final
@dataclass(frozen=True, kw_only=True)
class LayerNormLayer(Layer):
    """Normalises each frame over its features, then applies a learned scale and bias."""

    layer_class = "layer_norm"
    takes_extra_axes = True

    epsilon: float = 1e-6

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        dim, size = feature_axis(x)
        return Plan(output=x, params={"scale": Param([size], 1.0), "bias": Param([size], 0.0)}, axes=(dim,))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.epsilon > 0

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        order = sorted(x.dims, key=lambda dim: dim in plan.axes)
        raw = arrange(x.raw_tensor, x.dims, order)
        return arrange(
            ctx.arithmetic.layer_norm(raw, ctx.params["scale"], ctx.params["bias"], self.epsilon), order, x.dims
        )


@final
@dataclass(frozen=True, kw_only=True)
class NormLayer(Layer[tuple[Dim, ...]]):
    """Normalises over `axis` (or `axes`), then applies a `scale` and a `bias` that have the axes `param_shape`.

    Padding counts only with `batch_invariant = False`.
    """

    layer_class = "norm"
    takes_extra_axes = True

    axis: Axes | None = None
    axes: Axes | None = None
    param_shape: Axes = "F"
    scale: bool = True
    bias: bool = True
    epsilon: float = 1e-6

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[tuple[Dim, ...]]:
        if (self.axis is None) == (self.axes is None):
            raise OptionError("axis", 'give exactly one of "axis" and "axes".')
        own = resolve_axes(x, self.param_shape) if self.scale or self.bias else ()
        if x.sparse or not all(dim.is_static() for dim in own):
            raise OptionError("param_shape", "needs static axes of a dense input.")
        shape, values = [dim.size or 0 for dim in own], {"scale": 1.0, "bias": 0.0}
        params = {name: Param(shape, value) for name, value in values.items() if getattr(self, name)}
        dims = resolve_axes(x, self.axes if self.axis is None else self.axis)
        return Plan(output=x, params=params, axes=dims, details=own)

    def emit(self, plan: Plan[tuple[Dim, ...]], x: Tensor, ctx: EmitContext) -> Raw:
        mean, variance, _ = _moments(x, plan.axes, ctx, masked=ctx.batch_invariant)
        params = {name: arrange(raw, plan.details, x.dims) for name, raw in ctx.params.items()}
        factor = tf.math.rsqrt(variance + self.epsilon) * params.get("scale", 1.0)
        return ctx.arithmetic.normalize(x.raw_tensor, mean, factor, params.get("bias"))


@final
@dataclass(frozen=True, kw_only=True)
class AccumulateMeanLayer(UpdatesVariables, Layer):
    """Outputs an exponential moving average of the input's mean over `axes`. A new batch has weight `exp_average`.

    A frozen layer keeps its value. It starts from `initial_value`, by default 0 or, with `is_prob_distribution`, the
    uniform distribution.
    """

    layer_class = "accumulate_mean"

    exp_average: float
    axes: Axes = "BT"
    initial_value: float | None = None
    is_prob_distribution: bool | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        dims = resolve_axes(x, self.axes)
        output = x.without(dims)
        if x.sparse or None in output.batch_shape:
            raise OptionError("axes", "has to select the batch axis and all dynamic axes of a dense input.")
        shape = [size or 0 for size in output.batch_shape]
        default = 1 / math.prod(shape) if self.is_prob_distribution else 0.0
        mean = Param(shape, default if self.initial_value is None else self.initial_value, trainable=False)
        return Plan(output=output, params={"mean_1": mean}, axes=dims)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        old = ctx.params["mean_1"]
        if ctx.learns_statistics:
            mean, _, count = _batch_moments(x, plan.axes, ctx, masked=True)
            weight = self.exp_average * tf.minimum(tf.reshape(count, []), 1)  # an empty batch changes nothing
            ctx.assign("mean_1", old + weight * (tf.reshape(mean, old.shape) - old))
        return old


@final
@dataclass(frozen=True, kw_only=True)
class BatchNormLayer(UpdatesVariables, Layer):
    """Normalises each feature: by the batch's statistics in training, and by running ones otherwise.

    Padding never counts, and the running statistics are updated only in training. A frozen layer keeps them, and
    normalises by them in training too. `force_sample` uses each sequence's own statistics in place of the running ones.

    `momentum` is the weight of the new batch. At `behavior_version` 12, its default changes from 0.99 to 0.1, that of
    `param_version` from 0 to 2, and that of `delay_sample_update` from False to True.

    Each position along `axes` has its own statistics, scale and shift. `fused` (or `fused_bn`) stores these as flat
    vectors, and updates the statistics only in training. It does not select a kernel.

    With `batch_invariant = False`, it behaves as RETURNN's does: padding counts if `masked_time` is False, dev data
    updates the statistics unless `update_sample_only_in_training` is set, and a frozen layer updates them too. From
    `behavior_version` 12 on, `masked_time` is then required, and `update_sample_only_in_training` is on by default.
    """

    layer_class = "batch_norm"

    axes: Axes = "F"
    fused: bool = False
    fused_bn: bool = False
    momentum: float | None = None
    epsilon: float = 1e-3
    masked_time: bool | None = None
    update_sample_only_in_training: bool | None = None
    delay_sample_update: bool | None = None
    param_version: Literal[0, 1, 2] | None = None
    use_sample: float = 0.0
    force_sample: bool = False
    use_std: bool = True
    use_shift: bool = True
    gamma_init: Initializer = 1.0
    beta_init: Initializer = 0.0

    def __post_init__(self) -> None:
        check_range(self, "momentum", "epsilon", "use_sample", least=0)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.masked_time is None and ctx.behavior_version >= 12 and not ctx.batch_invariant:
            raise OptionError("masked_time", "has no default from behavior_version 12 on. True leaves out padding.")
        shape = self._broadcast_shape(x)
        if self._version(ctx) == 2 or self.fused or self.fused_bn:
            shape = [math.prod(shape)]
        params = {"mean": Param(shape, 0.0, trainable=False), "variance": Param(shape, 1.0, trainable=False)}
        if self.use_std:
            params["gamma"] = Param(shape, self.gamma_init)
        if self.use_shift:
            params["beta"] = Param(shape, self.beta_init)
        return Plan(output=x, params={self._prefix(ctx) + name: param for name, param in params.items()})

    def is_framewise(self, plan: Plan) -> bool:
        return not self.force_sample

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        prefix, shape = self._prefix(ctx), self._broadcast_shape(x)
        params = {name.removeprefix(prefix): tf.reshape(ctx.params[name], shape) for name in plan.params}
        mean, variance = self._statistics(x, [params["mean"], params["variance"]], ctx)
        factor = tf.math.rsqrt(variance + self.epsilon) * params.get("gamma", 1)
        return ctx.arithmetic.normalize(x.raw_tensor, mean, factor, params.get("beta"))

    def _broadcast_shape(self, x: Tensor) -> list[int]:
        """Return the shape of one value for each position along `axes`, ready to broadcast against `x`."""
        feature_axis(x)
        own = resolve_axes(x, self.axes)
        if x.feature_dim not in own or not all(dim.is_static() for dim in own):
            raise OptionError("axes", f"needs the feature axis and only static axes, found {list(own)}.")
        return [dim.size if dim.size is not None and dim in own else 1 for dim in x.dims]

    def _statistics(self, x: Tensor, running: list[Raw], ctx: EmitContext) -> list[Raw]:
        """Return the mean and variance to normalise by, and update the `running` ones."""
        modern, dims = ctx.behavior_version >= 12, x.without(resolve_axes(x, self.axes)).dims
        if ctx.batch_invariant and not ctx.learns_statistics:
            if not self.force_sample:
                return running
            return self._mix_with_running(
                _moments(x, [dim for dim in dims if dim != batch_dim], ctx, masked=True)[:2], running
            )
        masked = ctx.batch_invariant or self.masked_time is not False
        mean, variance, count = _batch_moments(x, dims, ctx, masked=masked)
        only_in_training = _or_default(self.update_sample_only_in_training, modern or self.fused or self.fused_bn)
        observed, delayed = [mean, variance], _or_default(self.delay_sample_update, modern)
        if self._is_fused_in_returnn(ctx):  # TensorFlow's fused op has rules of its own
            only_in_training, observed[1] = True, variance * count / tf.maximum(count - 1, 1)
        if ctx.training or not only_in_training:
            default_momentum = 0.1 if modern else 0.99
            momentum = default_momentum if self.momentum is None else self.momentum
            weight = momentum * tf.minimum(count, 1)  # an empty batch changes nothing
            updated = [tf.stop_gradient(old + (new - old) * weight) for old, new in zip(running, observed, strict=True)]
            for name, value in zip(("mean", "variance"), updated, strict=True):
                ctx.assign(self._prefix(ctx) + name, tf.reshape(value, ctx.params[self._prefix(ctx) + name].shape))
            running = running if delayed else updated
        return self._mix_with_running([mean, variance], running) if ctx.training or self.force_sample else running

    def _mix_with_running(self, observed: Sequence[Raw], running: Sequence[Raw]) -> list[Raw]:
        """Return the `observed` statistics, moved towards the `running` ones by the share `use_sample`."""
        share = self.use_sample
        if not share:
            return list(observed)
        return [(1 - share) * new + share * old for new, old in zip(observed, running, strict=True)]

    def _is_fused_in_returnn(self, ctx: LayerContext) -> bool:
        plain = self.use_std and self.use_shift and not self.use_sample and not self.force_sample
        return plain and self._version(ctx) == 2 and self.masked_time is False

    def _version(self, ctx: LayerContext) -> int:
        if self.param_version is not None:
            return self.param_version
        return 2 if ctx.behavior_version >= 12 else 0

    def _prefix(self, ctx: LayerContext) -> str:
        """Return the start of the variables' names, which depends on `param_version`."""
        prefixes = {0: f"{ctx.name}_{ctx.name}_output_", 1: "", 2: "v2_"}
        return "batch_norm/" + prefixes[self._version(ctx)]


def _or_default(option: bool | None, default: bool) -> bool:
    return default if option is None else option


def _moments(x: Tensor, dims: Sequence[Dim], ctx: EmitContext, *, masked: bool) -> tuple[Raw, Raw, Raw]:
    """Return the mean, variance and number of the values along `dims`, which stay as axes of size 1."""
    axes = [x.axis(dim) for dim in dims]
    if masked:
        count = count_valid(x, dims)
    else:
        count = tf.cast(tf.reduce_prod(tf.gather(tf.shape(x.raw_tensor), axes)), tf.float32)
    mean, variance = ctx.arithmetic.moments(x.raw_tensor, axes, padding_mask(x, dims) if masked else None, count)
    return mean, variance, count


def _batch_moments(x: Tensor, dims: Sequence[Dim], ctx: EmitContext, *, masked: bool) -> tuple[Raw, Raw, Raw]:
    """Return `_moments` of this batch, or of all ranks' batches if they share statistics."""
    own = _moments(x, dims, ctx, masked=masked)
    return _moments_of_all_ranks(*own, ctx) if ctx.shares_statistics else own


def _moments_of_all_ranks(mean: Raw, variance: Raw, count: Raw, ctx: EmitContext) -> tuple[Raw, Raw, Raw]:
    """Merge each rank's moments with one all-reduce. In float64, the mean's square does not cancel the variance."""
    shape = mean.shape
    mean, variance, count = (tf.cast(tf.reshape(raw, [-1]), tf.float64) for raw in (mean, variance, count))
    own = tf.stack([tf.broadcast_to(count, mean.shape), count * mean, count * (variance + tf.square(mean))])
    counts, sums, squares = tf.unstack(ctx.sum_statistics(own))
    mean = sums / tf.maximum(counts, 1)
    variance = tf.maximum(squares / tf.maximum(counts, 1) - tf.square(mean), 0)
    mean, variance = (tf.reshape(tf.cast(raw, tf.float32), shape) for raw in (mean, variance))
    return mean, variance, tf.cast(counts[0], tf.float32)
