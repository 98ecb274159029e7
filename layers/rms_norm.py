"""Normalisation by the root mean square."""

from dataclasses import dataclass
from typing import final

from tfengine.layers.normalization import feature_axis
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
        dim, size = feature_axis(x)
        return Plan(output=x, params={"scale": Param([size], 1.0)}, axes=(dim,))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.epsilon > 0

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        order = sorted(x.dims, key=lambda dim: dim in plan.axes)
        raw = ctx.arithmetic.rms_norm(arrange(x.raw_tensor, x.dims, order), ctx.params["scale"], self.epsilon)
        return arrange(raw, order, x.dims)
