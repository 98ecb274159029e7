"""Relative positions from a wide convolution over time."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import Activated, Activation, activate
from tfengine.layers.linear import input_size
from tfengine.network.protocol.arithmetic import Weight, WindowAxis, shape_of
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class ConvPositionalEncodingLayer(Activated, Layer):
    """Adds a grouped convolution over time, with a bias and an `activation`, to its input, as wav2vec 2.0 does.

    The window starts `size // 2` frames before each frame. The filter has weight normalisation: each of its `size` taps
    is a learned `direction`, scaled to the norm `gain`.
    """

    layer_class = "conv_positional_encoding"

    size: int = 128
    groups: int = 16
    activation: Activation = "gelu"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "size", "groups", least=1)
        width = input_size(x)
        if x.sparse or len(x.dims) != 3 or not x.time_dim or not x.feature_dim:
            raise UserError(f"needs an input with a batch, a time and a feature axis, found {x}.")
        if width % self.groups:
            raise OptionError("groups", f"{self.groups} must divide the {width} features.")
        params = {
            "direction": Param([self.size, width // self.groups, width], "glorot_uniform"),
            "gain": Param([self.size], (width / self.size) ** 0.5),  # keeps the variance of the input
            "bias": Param([width], 0.0),
        }
        return Plan(output=x, params=params, axes=(x.time_dim, x.feature_dim), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        order, direction = [batch_dim, *plan.axes], tf.cast(ctx.params["direction"], tf.float32)
        norms = tf.sqrt(tf.reduce_sum(tf.square(direction), [1, 2]))
        weight = Weight(direction * (ctx.params["gain"] / norms)[:, None, None])
        frames, lengths = arrange(x.raw_tensor, x.dims, order), x.lengths.get(plan.axes[0])
        needed = lengths if ctx.skips_padding else None
        axis = WindowAxis(
            size=self.size, outputs=shape_of(frames)[1], left=self.size // 2, lengths=lengths, needed=needed
        )
        convolved = ctx.arithmetic.convolve(frames, weight, ctx.params["bias"], [axis], groups=self.groups)
        return x.raw_tensor + activate(self.activation, x, arrange(convolved, order, x.dims), ctx)
