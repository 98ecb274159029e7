"""Normalisation by the root mean square."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class RmsNormLayer(Layer):
    """Divides each frame by the root mean square of its features, then applies a learned scale."""

    layer_class = "rms_norm"
    takes_extra_axes = True

    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        check_range(self, "epsilon", least=0)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if x.sparse or x.feature_dim is None or x.dim is None:
            raise UserError("the input has no feature axis of known size to normalise.")
        return Plan(output=x, params={"scale": Param([x.dim], 1.0)}, axes=(x.feature_dim,))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.epsilon > 0

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        mean_square = tf.reduce_mean(tf.square(x.raw_tensor), x.axis(plan.axes[0]), keepdims=True)
        normal = x.raw_tensor * tf.math.rsqrt(mean_square + self.epsilon)
        return normal * arrange(ctx.params["scale"], plan.axes, x.dims)
