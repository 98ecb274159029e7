"""Encodings of absolute and relative positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import only_source
from tfengine.layers.linear import with_features
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import align, arrange, broadcast
from tfengine.tensor import Dim, Tensor, batch_dim, single_step_dim
from tfengine.tensor.axes import Axes
from tfengine.tensor.tensor import Raw


def sinusoids(positions: Raw, channels: int) -> Raw:
    """Encode `positions`, [...], as [..., channels]: sines and then cosines, with timescales from 1 to 10,000."""
    count = channels // 2
    rates = tf.exp(tf.range(count, dtype=tf.float32) * (-math.log(1e4) / max(count - 1, 1)))
    angles = tf.cast(positions, tf.float32)[..., None] * rates
    parts = [tf.sin(angles), tf.cos(angles)]
    if channels % 2:
        parts.append(tf.zeros_like(angles[..., :1]))
    return tf.concat(parts, -1)


@final
@dataclass(frozen=True, kw_only=True)
class PositionalEncodingLayer(Layer):
    """Encodes each frame's position along `axis` as sines and cosines. With `add_to_input`, it adds them to the input.

    A `constant` from 0 on is the position of all frames. The layer `offset` is added to the positions.
    """

    layer_class = "positional_encoding"
    makes_features = True
    reference_options = ("offset",)

    axis: Axes = "T"
    add_to_input: bool = False
    constant: int = -1
    offset: str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        output, time = x, ctx.recurrent_axis(x, self.axis)
        if not self.add_to_input:
            output = (
                with_features(x, ctx.out_dim) if x.dim else x.with_type("float32").with_dims([*x.dims, ctx.out_dim])
            )
        if output.feature_dim is None or (time is None and x.dims[0] != batch_dim):
            raise UserError('the input needs a batch and a feature axis. Embed labels with a "linear" layer.')
        if (offset := ctx.refs.get("offset")) and "int" not in offset.dtype:
            raise OptionError("offset", f'needs whole numbers, found {offset}. Convert it with a "cast" layer.')
        axes = (time, output.feature_dim) if time else (output.feature_dim,)
        return Plan(output=output, axes=axes, steps=ctx.in_loop and time is None, needs_whole_sequences=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"position": tf.zeros([ctx.size(batch_dim)], tf.int32)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        *time, feature = plan.axes
        dims, frames = plan.output.dims, plan.output.without([feature])
        if self.constant >= 0 or not (time or plan.steps):
            positions = arrange(tf.constant(max(self.constant, 0)), [], frames.dims)
        elif plan.steps:
            positions = arrange(ctx.state["position"], dims[: dims.index(batch_dim) + 1], frames.dims)
            ctx.state["position"] += 1
        else:
            positions = arrange(tf.range(ctx.size(time[0])), time, frames.dims)
        if self.offset:
            positions += tf.cast(align(ctx.refs["offset"], frames), tf.int32)
        signal = arrange(sinusoids(positions, feature.size or 0), [*frames.dims, feature], dims)
        return x.raw_tensor + signal if self.add_to_input else tf.broadcast_to(signal, list(map(ctx.size, dims)))


@final
@dataclass(frozen=True, kw_only=True)
class RelativePositionalEncodingLayer(MultiSourceLayer):
    """Holds relative position vectors, [2 * clipping + 1, n_out], for the `key_shift` of `self_attention`.

    There is one for each distance up to `clipping`, in both directions. They are learned, or sinusoids if `fixed`.

    With `key_value_spatial_dim`, it gives the vector for each query and key instead: [queries, keys, n_out]. The
    queries lie along `query_spatial_dim`, from the position `query_offset` on. If that axis is None, or the steps of a
    loop, there is one query, and the output is [keys, n_out]. In a loop, its position is by default the step's number.
    """

    layer_class = "relative_positional_encoding"
    makes_features = takes_extra_axes = True

    clipping: int = 16
    fixed: bool = False
    forward_weights_init: Initializer = "glorot_uniform"
    key_value_spatial_dim: Dim | str | None = None
    query_spatial_dim: Dim | str | None = "T"
    query_offset: int | None = None

    def reads_sources(self, *, searching: bool) -> bool:
        return self.key_value_spatial_dim is not None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        num_distances = 2 * self.clipping + 1
        params = (
            {} if self.fixed else {"encoding_matrix": Param([num_distances, ctx.out_size], self.forward_weights_init)}
        )
        if self.key_value_spatial_dim is None:
            if self.query_spatial_dim != "T" or self.query_offset is not None:
                raise OptionError("key_value_spatial_dim", "missing. The options for the queries need it.")
            return Plan(output=Tensor(ctx.path, [ctx.new_dim("distance", num_distances), ctx.out_dim]), params=params)
        x = only_source(sources)
        keys, queries = (_axis_or_step(x, axis, ctx) for axis in (self.key_value_spatial_dim, self.query_spatial_dim))
        if keys is None or keys == queries:
            raise OptionError("key_value_spatial_dim", "needs an axis of its own, such as that of a cum_concat layer.")
        axes = (queries, keys) if queries else (keys,)
        follows_step = ctx.in_loop and queries is None and self.query_offset is None
        output = Tensor(ctx.path, [*axes, ctx.out_dim], feature_dim=ctx.out_dim)
        return Plan(output=output, params=params, axes=axes, has_own_lengths=follows_step)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if self.fixed:
            table = sinusoids(tf.range(2 * self.clipping + 1), plan.output.dim or 0)
        else:
            table = ctx.params["encoding_matrix"]
        if not plan.axes:
            return table
        *queries, keys = plan.axes
        position = ctx.loop_step if plan.has_own_lengths else self.query_offset or 0
        if queries:
            position += tf.range(ctx.size(queries[0]))[:, None]
        distances = tf.clip_by_value(tf.range(ctx.size(keys)) - position, -self.clipping, self.clipping)
        vectors = plan.output.without(plan.output.dims[: -len(plan.axes) - 1])
        return broadcast(vectors.with_value(tf.gather(table, distances + self.clipping)), plan.output, ctx).raw_tensor


def _axis_or_step(x: Tensor, axis: Dim | str | None, ctx: InferContext) -> Dim | None:
    """Resolve an axis that, if it is a Dim, `x` need not have. None stands for a single position."""
    if isinstance(axis, Dim) and axis not in (single_step_dim, ctx.loop_time):
        return axis
    return None if axis is None else ctx.recurrent_axis(x, axis)
