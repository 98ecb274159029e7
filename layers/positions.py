"""Sinusoidal encodings of positions."""

import math
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.linear import with_features
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import align, arrange
from tfengine.tensor import Tensor, batch_dim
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
