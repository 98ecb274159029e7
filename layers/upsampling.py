"""The transposed convolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import Activated, Activation, activate
from tfengine.layers.linear import input_size
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class TransposedConvLayer(Activated, Layer[list[Dim]]):
    """Upsamples one or two axes by `strides` with a transposed convolution. `strides` defaults to `filter_size`.

    `remove_padding` is the number of frames that are then cut from each end.
    """

    layer_class = "transposed_conv"
    makes_features = True

    filter_size: Sequence[int]
    strides: Sequence[int] | None = None
    padding: Literal["same", "valid"] = "same"
    remove_padding: int = 0
    with_bias: bool = True
    activation: Activation = None
    forward_weights_init: Initializer = "glorot_uniform"
    bias_init: Initializer = 0.0

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[list[Dim]]:
        check_range(self, "filter_size", "strides", least=1)
        check_range(self, "remove_padding", least=0)
        old, strides = x.spatial_dims, self.strides or self.filter_size
        if x.sparse or batch_dim not in x.dims:
            raise UserError('the input needs a batch axis and a feature axis. Embed labels with a "linear" layer.')
        if not 1 <= len(old) == len(self.filter_size) == len(strides) <= 2:
            raise OptionError(
                "filter_size",
                f'needs one entry for each of the axes {list(old)}, as does "strides". One or two axes are supported.',
            )
        extras = [
            max(size - stride, 0) if self.padding == "valid" else 0
            for size, stride in zip(self.filter_size, strides, strict=True)
        ]
        full = [dim * stride + extra for dim, stride, extra in zip(old, strides, extras, strict=True)]
        shape = [*[*self.filter_size, 1][:2], ctx.out_size, input_size(x)]
        params = {"W_native_transposed_conv": Param(shape, self.forward_weights_init)}
        if self.with_bias:
            params["bias"] = Param([ctx.out_size], self.bias_init)
        output = Tensor(ctx.path, [batch_dim, *(dim - 2 * self.remove_padding for dim in full), ctx.out_dim])
        return Plan(output=output, params=params, axes=old, details=full, needs_whole_sequences=True)

    def emit(self, plan: Plan[list[Dim]], x: Tensor, ctx: EmitContext) -> Raw:
        order, is_1d = [batch_dim, *plan.axes], len(plan.axes) == 1
        raw = arrange(zero_padding_if_invariant(x, plan.axes, ctx), x.dims, [*order, *x.without(order).dims])
        sizes, strides = [ctx.size(dim) for dim in plan.details], list(self.strides or self.filter_size)
        if is_1d:  # run it as a 2D convolution whose second axis has size 1
            raw, sizes, strides = raw[:, :, None], [*sizes, 1], [*strides, 1]
        shape = [ctx.size(batch_dim), *sizes, plan.output.dim]

        def convolve(values: Raw, kernel: Raw) -> Raw:
            return tf.nn.conv2d_transpose(values, kernel, shape, strides, self.padding.upper())

        raw = ctx.arithmetic.apply_weight(convolve, raw, ctx.weight("W_native_transposed_conv"))
        if is_1d:
            raw = raw[:, :, 0]
        if self.remove_padding:
            inner = slice(self.remove_padding, -self.remove_padding)
            raw = raw[(slice(None), *(inner for _ in plan.axes))]
        if self.with_bias:
            raw += ctx.params["bias"]
        return activate(self.activation, plan.output, raw, ctx)
