"""Masking of random spans in training, as speech encoders are pretrained and fine-tuned with."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.linear import input_size
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class MaskSpansLayer(Layer):
    """In training, masks random spans of `length` positions along `axis`. Otherwise it passes its input on.

    Spans may overlap, and cover `share` of the positions on average. Masked values become 0 or, with `learned`, those
    of a learned frame.
    """

    layer_class = "mask_spans"

    share: float
    length: int = 10
    axis: Axes = "T"
    learned: bool = False

    def __post_init__(self) -> None:
        check_range(self, "share", least=0, below=1)
        check_range(self, "length", least=1)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        size, dim = input_size(x), resolve_axis(x, self.axis)
        if x.sparse or dim == batch_dim or batch_dim not in x.dims:
            raise OptionError("axis", f"needs an axis beside the batch axis of a dense input, found {x}.")
        params = {"frame": Param([size], 0.0, is_optional=True)} if self.learned else {}
        return Plan(output=x, params=params, axes=(dim,), needs_whole_sequences=True)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not ctx.training or not self.share:
            return x.raw_tensor
        (dim,) = plan.axes
        # A span may start before the sequence, so that the first positions are masked as often as the others.
        noise = ctx.uniform([ctx.size(batch_dim), ctx.size(dim) + self.length - 1], "starts")
        starts = tf.cast(noise < 1 - (1 - self.share) ** (1 / self.length), tf.int32)
        counts = tf.pad(tf.cumsum(starts, 1), [[0, 0], [1, 0]])
        is_masked = arrange(counts[:, self.length :] > counts[:, : -self.length], [batch_dim, dim], x.dims)
        features = [dim for dim in x.dims if dim == x.feature_dim]
        return tf.where(
            is_masked, arrange(ctx.params["frame"], features, x.dims) if self.learned else 0.0, x.raw_tensor
        )
