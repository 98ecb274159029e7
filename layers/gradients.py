"""Layers that read or replace gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import align, count_valid, zero_padding
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


def _check_input(x: Tensor, ctx: InferContext) -> None:
    if x.dtype != "float32":
        raise OptionError("from", f"needs float32 values, found {x}.")
    if ctx.in_loop:
        raise UserError("is supported only outside loops. Put it before or after the loop.")


@final
@dataclass(frozen=True, kw_only=True)
class GradientLayer(MultiSourceLayer):
    """Gives the gradient of the layer `y`, a scalar, with respect to the layer `x`. It takes no sources."""

    layer_class = "gradient"
    reference_options = ("y", "x")

    y: str
    x: str

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if ctx.refs["y"].dims:
            raise OptionError("y", f'needs a scalar, found {ctx.refs["y"]}. Sum it with a "reduce" layer.')
        return Plan(output=ctx.refs["x"])

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (gradient,) = tf.gradients(ctx.refs["y"].raw_tensor, ctx.refs["x"].raw_tensor)
        if gradient is None:
            raise OptionError("y", f'"{self.y}" has no gradient with respect to "{self.x}".')
        return gradient


@final
@dataclass(frozen=True, kw_only=True)
class SyntheticGradientLayer(Layer):
    """Passes its input on, and gives it the output of the layer `gradient` in place of the true gradient.

    That layer learns to predict the true one: the mean squared error, times `meta_loss_scale`, joins the objective.
    """

    layer_class = "synthetic_gradient"
    reference_options = ("gradient",)

    gradient: str
    meta_loss_scale: float = 1.0

    def __post_init__(self) -> None:
        check_range(self, "meta_loss_scale", least=0)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        _check_input(x, ctx)
        return Plan(output=x)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if not ctx.training:
            return x.raw_tensor
        predicted = tf.broadcast_to(align(ctx.refs["gradient"], x), tf.shape(x.raw_tensor))
        predicted = zero_padding(x.with_value(tf.ensure_shape(predicted, x.batch_shape)))
        # This term is 0, and its gradient with respect to the input is the prediction.
        change = zero_padding(x.with_value(x.raw_tensor - tf.stop_gradient(x.raw_tensor)))
        ctx.add_to_objective(tf.reduce_sum(change * tf.stop_gradient(predicted)))

        def prediction_error(true: Raw) -> Raw:
            squares = tf.reduce_sum(tf.square(predicted - tf.stop_gradient(zero_padding(x.with_value(true)))))
            return self.meta_loss_scale * squares / tf.maximum(tf.reduce_sum(count_valid(x, x.dims)), 1.0)

        output = tf.identity(tf.stop_gradient(x.raw_tensor))
        ctx.add_gradient_loss(output, prediction_error)
        return output


@final
@dataclass(frozen=True, kw_only=True)
class TikhonovRegularizationLayer(Layer):
    """Passes its input on, and adds half the squared norm of its gradient, times `meta_loss_scale`, to the objective.

    The layers after it need second derivatives, which recurrent units and the native kernels do not have.
    """

    layer_class = "tikhonov_regularization"

    meta_loss_scale: float = 1.0

    def __post_init__(self) -> None:
        check_range(self, "meta_loss_scale", least=0)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        _check_input(x, ctx)
        return Plan(output=x, params={"dummy": Param([], 0.0, trainable=False)})  # RETURNN's checkpoints have it

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        output = tf.identity(x.raw_tensor)
        if ctx.training:
            scale = self.meta_loss_scale
            ctx.add_gradient_loss(output, lambda gradient: scale * tf.nn.l2_loss(zero_padding(x.with_value(gradient))))
        return output
