"""A decoder's attention over an encoder in one layer, which computes the weights and the weighted sum."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.dot import contract
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


def _time_and_features(ctx: InferContext | EmitContext, option: str) -> tuple[Dim, Dim]:
    """Return the time and the feature axis of the layer that `option` names."""
    x = ctx.refs[option]
    if x.time_dim is None or x.feature_dim in (None, x.time_dim) or x.dtype != "float32" or batch_dim not in x.dims:
        raise OptionError(option, f"needs floats with a batch, a time and a feature axis, found {x}.")
    assert x.feature_dim
    return x.time_dim, x.feature_dim


def _check_base(ctx: InferContext, option: str) -> tuple[Dim, Dim]:
    """Return the same as `_time_and_features`, for a layer that may have no further axes."""
    if len(ctx.refs[option].dims) > 3:
        raise OptionError(option, f'has more axes than [B, T, F]: {ctx.refs[option]}. Use "generic_attention".')
    return _time_and_features(ctx, option)


@dataclass(frozen=True, kw_only=True)
class _GlobalAttention(Layer):
    """Attention over all frames, with the input as the query, `base_ctx` as the keys and `base` as the values."""

    takes_extra_axes = True
    reference_options = ("base", "base_ctx")

    base: str
    base_ctx: str

    @abstractmethod
    def _energies(self, query: Tensor, keys: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw:
        """Return the energies with the axes `dims`. The query and the keys have the same feature axis."""

    def _params(self, key_size: int) -> dict[str, Param]:
        return {}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        (time, features), (key_time, key_features) = _check_base(ctx, "base"), _check_base(ctx, "base_ctx")
        if time.dynamic_roots() != key_time.dynamic_roots() or time.size != key_time.size:
            raise OptionError("base_ctx", f'has the time axis {key_time}, but "base" has {time}.')
        if x.feature_dim is None or x.dtype != "float32" or x.dim != key_features.size:
            raise UserError(f'the input needs {key_features.size} features, as "base_ctx" has. Add a "linear" layer.')
        if time in x.dims or key_time in x.dims:
            raise UserError('the input has the time axis of "base". Use the layer in a loop, or "self_attention".')
        rows = with_batch_axis(x, 0).without([x.feature_dim]).dims
        output = Tensor(ctx.path, [*rows, features], time_dim=x.time_dim)
        return Plan(output=output, params=self._params(x.dim or 0), axes=(time,), needs_whole_sequences=True)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        if "base" not in ctx.refs:
            return super().guess_output(known, ctx)
        return Tensor(ctx.path, [batch_dim, _time_and_features(ctx, "base")[1]])

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (time,), (key_time, key_features) = plan.axes, _time_and_features(ctx, "base_ctx")
        shared = Dim.generate(ctx.path, "key", key_features.size, DimKind.Feature)
        query = x.replacing({x.feature_dim or x.dims[-1]: shared}).with_value(x.raw_tensor)
        keys = ctx.refs["base_ctx"]
        keys = keys.replacing({key_time: time, key_features: shared}).with_value(keys.raw_tensor)
        spec = Tensor(ctx.path, [*plan.output.dims[:-1], time])
        energies = ctx.bind(spec, self._energies(query, keys, spec.dims, ctx))
        weights = energies.with_value(tf.nn.softmax(fill_padding(energies, tf.float32.min, [time])))
        weights = weights.with_value(fill_padding(weights, 0, [time]))  # an empty sequence has only padding
        return contract(weights, ctx.refs["base"], {}, plan.output.dims, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class DotAttentionLayer(_GlobalAttention):
    """Attends over the frames of `base`, with the input as the query and the frames of `base_ctx` as the keys.

    A frame's energy is the dot product of query and key, times `energy_factor`.
    """

    layer_class = "dot_attention"

    energy_factor: float | None = None

    def _energies(self, query: Tensor, keys: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw:
        return contract(query, keys, {}, dims, ctx) * (self.energy_factor or 1.0)


@final
@dataclass(frozen=True, kw_only=True)
class ConcatAttentionLayer(_GlobalAttention):
    """Attends as `dot_attention` does, but with additive attention: a frame's energy is `v . tanh(query + key)`."""

    layer_class = "concat_attention"

    def _params(self, key_size: int) -> dict[str, Param]:
        return {"v": Param([key_size], "glorot_uniform")}

    def _energies(self, query: Tensor, keys: Tensor, dims: Sequence[Dim], ctx: EmitContext) -> Raw:
        order = [*dims, *(dim for dim in query.dims if dim not in dims)]
        summed = arrange(query.raw_tensor, query.dims, order) + arrange(keys.raw_tensor, keys.dims, order)
        return tf.reduce_sum(tf.tanh(summed) * ctx.params["v"], -1)


@final
@dataclass(frozen=True, kw_only=True)
class GaussWindowAttentionLayer(Layer):
    """Sums the `window_size` frames of `base` around the position that the input gives, [B] or [B, 1].

    The weights are the density of a normal distribution with the deviation `std`. Outside the sequence, its first or
    last frame is repeated. `inner_size` gives that many sums, on a new axis, for positions that start
    `inner_size / 2` frames earlier and lie `inner_size_step` apart.
    """

    layer_class = "gauss_window_attention"
    reference_options = ("base",)

    base: str
    window_size: int
    std: float = 1.0
    inner_size: int | None = None
    inner_size_step: float = 0.5

    def __post_init__(self) -> None:
        check_range(self, "window_size", "inner_size", least=1)
        if self.std <= 0:
            raise OptionError("std", f"must be above 0, found {self.std}.")

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        time, _ = _check_base(ctx, "base")
        if x.dtype != "float32" or [dim for dim in x.dims if dim.size != 1] != [batch_dim]:
            raise UserError("the input has to be one position for each sequence, as floats [B] or [B, 1].")
        return Plan(output=self._output(ctx), axes=(time,), needs_whole_sequences=True)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return self._output(ctx) if "base" in ctx.refs else None

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (time,), base = plan.axes, ctx.refs["base"]
        centres, lengths = tf.reshape(x.raw_tensor, [-1, 1]), ctx.lengths(time)[:, None]
        positions = tf.cast(tf.round(centres), tf.int32) - self.window_size // 2 + tf.range(self.window_size)
        # One frame of zeros in front is all that an empty sequence reads.
        frames = arrange(base.raw_tensor, base.dims, [batch_dim, time, plan.output.dims[-1]])
        frames = tf.pad(frames, [[0, 0], [1, 0], [0, 0]])
        window = tf.gather(frames, tf.minimum(tf.maximum(positions, 0) + 1, lengths), batch_dims=1)
        if self.inner_size:
            centres += tf.range(self.inner_size, dtype=tf.float32) * self.inner_size_step - self.inner_size / 2
        distances = (centres[:, :, None] - tf.cast(positions, tf.float32)[:, None]) / self.std
        sums = tf.matmul(tf.exp(-0.5 * distances**2) / (self.std * math.sqrt(2 * math.pi)), window)
        return sums if self.inner_size else sums[:, 0]

    def _output(self, ctx: InferContext) -> Tensor:
        inner = [ctx.new_dim("inner", self.inner_size)] if self.inner_size else []
        return Tensor(ctx.path, [batch_dim, *inner, _time_and_features(ctx, "base")[1]], time_dim=None)
