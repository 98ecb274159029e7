"""Layer normalisation and batch normalisation."""

from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.initializers import Initializer
from tfengine.network.layer import Layer, Param, Plan
from tfengine.network.layout import count_valid, fill_padding
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


def _feature_shape(x: Tensor) -> list[int]:
    """The shape of one value for each feature, ready to broadcast against `x`."""
    if x.sparse or x.dim is None:
        raise UserError("the input has no feature axis of known size to normalise.")
    return [x.dim if dim == x.feature_dim else 1 for dim in x.dims]


@final
@dataclass(frozen=True, kw_only=True)
class LayerNormLayer(Layer):
    """Normalise each frame over its features, then scale and shift it."""

    layer_class = "layer_norm"
    takes_extra_axes = True

    epsilon: float = 1e-6

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        shape = [max(_feature_shape(x))]
        axes = tuple(dim for dim in x.dims if dim == x.feature_dim)
        return Plan(output=x, params={"scale": Param(shape, 1.0), "bias": Param(shape, 0.0)}, axes=axes)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        axis = x.axis(plan.axes[0])
        centred = x.raw_tensor - tf.reduce_mean(x.raw_tensor, axis, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis, keepdims=True)
        scale, bias = (tf.reshape(ctx.params[name], _feature_shape(x)) for name in ("scale", "bias"))
        return centred * tf.math.rsqrt(variance + self.epsilon) * scale + bias


@final
@dataclass(frozen=True, kw_only=True)
class BatchNormLayer(Layer):
    """Normalise each feature: by the batch's statistics in training, by running ones otherwise.

    The options that are None have defaults that changed with behavior_version 12. `momentum` is the weight of the
    new batch. With `batch_invariant`, padding never counts and the running statistics move only in training.
    """

    layer_class = "batch_norm"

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
        shape = [max(_feature_shape(x))] if self._version(ctx) == 2 else _feature_shape(x)
        params = {"mean": Param(shape, 0.0, trainable=False), "variance": Param(shape, 1.0, trainable=False)}
        if self.use_std:
            params["gamma"] = Param(shape, self.gamma_init)
        if self.use_shift:
            params["beta"] = Param(shape, self.beta_init)
        return Plan(output=x, params={self._prefix(ctx) + name: param for name, param in params.items()})

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        prefix, shape = self._prefix(ctx), _feature_shape(x)
        params = {name.removeprefix(prefix): tf.reshape(ctx.params[name], shape) for name in plan.params}
        statistics = self._statistics(x, [params["mean"], params["variance"]], ctx)
        result = (x.raw_tensor - statistics[0]) * (tf.math.rsqrt(statistics[1] + self.epsilon) * params.get("gamma", 1))
        return result + params["beta"] if self.use_shift else result

    def _statistics(self, x: Tensor, running: list[Raw], ctx: EmitContext) -> list[Raw]:
        """The mean and variance to normalise by. Also moves the running ones."""
        modern = ctx.behavior_version >= 12
        masked = ctx.batch_invariant or self.masked_time is not False
        mean, variance, count = _moments(x, masked=masked)
        only_in_training = _or(self.update_sample_only_in_training, modern) or ctx.batch_invariant
        observed, delayed = [mean, variance], _or(self.delay_sample_update, modern)
        if self._is_fused_in_returnn(ctx):  # TensorFlow's fused op has rules of its own
            only_in_training, observed[1] = True, variance * count / tf.maximum(count - 1, 1)
        if ctx.training or not only_in_training:
            momentum = (0.1 if modern else 0.99) if self.momentum is None else self.momentum
            weight = momentum * tf.minimum(count, 1)  # a batch with no frames says nothing
            updated = [tf.stop_gradient(old + (new - old) * weight) for old, new in zip(running, observed, strict=True)]
            for name, value in zip(("mean", "variance"), updated, strict=True):
                ctx.assign(self._prefix(ctx) + name, tf.reshape(value, ctx.params[self._prefix(ctx) + name].shape))
            running = running if delayed else updated
        if not (ctx.training or self.force_sample):
            return running
        share = self.use_sample
        return [
            (1 - share) * new + share * old if share else new
            for new, old in zip((mean, variance), running, strict=True)
        ]

    def _is_fused_in_returnn(self, ctx: LayerContext) -> bool:
        plain = self.use_std and self.use_shift and not self.use_sample and not self.force_sample
        return plain and self._version(ctx) == 2 and self.masked_time is False

    def _version(self, ctx: LayerContext) -> int:
        return (2 if ctx.behavior_version >= 12 else 0) if self.param_version is None else self.param_version

    def _prefix(self, ctx: LayerContext) -> str:
        name = ctx.path.rpartition("/")[2]
        return "batch_norm/" + (f"{name}_{name}_output_", "", "v2_")[self._version(ctx)]


def _or(option: bool | None, default: bool) -> bool:
    return default if option is None else option


def _moments(x: Tensor, *, masked: bool) -> tuple[Raw, Raw, Raw]:
    """Mean, variance and number of the values of each feature."""
    dims = [dim for dim in x.dims if dim != x.feature_dim]
    count = count_valid(x, dims) if masked else tf.cast(tf.size(x.raw_tensor) // x.dim, tf.float32)

    def mean_of(raw: Raw) -> Raw:
        raw = fill_padding(x.with_value(raw), 0) if masked else raw
        return tf.reduce_sum(raw, [x.axis(dim) for dim in dims], keepdims=True) / tf.maximum(count, 1)

    mean = mean_of(x.raw_tensor)
    return mean, mean_of(tf.square(x.raw_tensor - tf.stop_gradient(mean))), count
