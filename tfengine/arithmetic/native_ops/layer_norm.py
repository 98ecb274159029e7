"""Layer normalisation."""

from typing import Any

from tfengine.arithmetic.native_ops.graph import add_op, gradient_of
from tfengine.tensor.tensor import Raw


def layer_norm(x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
    """The kernel for `Arithmetic.layer_norm`."""
    return add_op("LayerNorm", [x, scale, bias, epsilon], [x.shape])[0]


@gradient_of("LayerNorm")
def _layer_norm_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, scale, bias, epsilon = op.inputs
    return [*add_op("LayerNormGradient", [x, scale, epsilon, d_y], [x.shape, scale.shape, bias.shape]), None]
