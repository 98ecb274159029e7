"""Affine maps and embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import final

from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import Activated, Activation, activate, is_safe_on_padding
from tfengine.network.protocol.arithmetic import Weight
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.operations import Affine, Fusable
from tfengine.network.protocol.padding import needed_rows
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


def input_size(x: Tensor) -> int:
    """Return the number of features or labels of `x`, which is the input size of a weight matrix."""
    if x.dim is None:
        raise UserError('the input has no feature axis of known size. Add one with "expand_dims", or set "dim".')
    if not x.sparse and x.dtype != "float32":
        raise UserError(f'the input is {x.dtype}. In extern_data, make it "float32", or "sparse" if it holds labels.')
    return x.dim


def with_features(x: Tensor, dim: Dim) -> Tensor:
    """Return the description of `x` after its features or labels are mapped to `dim`."""
    if x.sparse or x.feature_dim is None:
        return x.with_type("float32").with_dims([*x.dims, dim], feature_dim=dim)
    keeps_axis = dim.generated and dim.size == x.dim
    return x.replacing({} if keeps_axis else {x.feature_dim: dim})


def projector(x: Tensor, rows: Sequence[Dim], ctx: EmitContext) -> Callable[..., Raw]:
    """Return a function that calls `ctx.arithmetic.project` with the hints that let it skip work.

    It serves for `x`, whose axes besides the features are `rows`, and for any state with the same rows.
    """
    feature_parts = x.feature_dim.summands() if x.feature_dim else []

    def project(raw: Raw, weight: Weight, bias: Raw | None = None, *, relu: bool = False) -> Raw:
        repeated_parts: Sequence[int] = ()
        if ctx.running and ctx.beam:  # hypotheses of a search often have equal rows
            repeated_parts = feature_parts if sum(feature_parts) == raw.shape[-1] else [raw.shape[-1]]
        needed = needed_rows(x, rows, ctx)
        return ctx.arithmetic.project(raw, weight, bias, relu=relu, needed=needed, repeated_parts=repeated_parts)

    return project


@dataclass(frozen=True, kw_only=True)
class _Affine(Activated, Layer):
    """The parameters and the matmul that `linear` and `softmax` share."""

    makes_features = True
    takes_extra_axes = True

    with_bias: bool = True
    use_transposed_weights: bool = False
    forward_weights_init: Initializer = "glorot_uniform"
    bias_init: Initializer = 0.0

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        shape = [input_size(x), ctx.out_size]
        parts = [x.feature_dim.summands() if x.feature_dim else shape[:1], shape[1:]]
        if self.use_transposed_weights:
            params = {
                "W": Param(
                    shape[::-1], self.forward_weights_init, parts=parts[::-1], input_axis=None if x.sparse else 1
                )
            }
        else:
            params = {"W": Param(shape, self.forward_weights_init, parts=parts, input_axis=None if x.sparse else 0)}
        if self.with_bias:
            params["b"] = Param(shape[1:], self.bias_init)
        elif not isinstance(self.bias_init, float) or self.bias_init:
            raise OptionError("bias_init", 'needs "with_bias": True.')
        return Plan(output=with_features(x, ctx.out_dim), params=params)

    def _apply(self, activation: Activation, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        def features_last(tensor: Tensor) -> list[Dim]:
            return sorted(tensor.dims, key=lambda dim: dim == tensor.feature_dim)

        raw = projector(x, features_last(x)[:-1], ctx)(
            arrange(x.raw_tensor, x.dims, features_last(x)),
            ctx.weight("W", transposed=self.use_transposed_weights),
            ctx.params.get("b"),
            relu=activation == "relu",
        )
        raw = arrange(raw, features_last(plan.output), plan.output.dims)
        return raw if activation == "relu" else activate(activation, plan.output, raw, ctx)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return is_safe_on_padding(getattr(self, "activation", None))


@final
@dataclass(frozen=True, kw_only=True)
class LinearLayer(Fusable, _Affine):
    """Computes `activation(x W + b)` on the feature axis. On sparse input it is an embedding."""

    layer_class = "linear"

    activation: Activation = None

    def operation(self, plan: Plan) -> Affine | None:
        if self.activation:
            return None
        return Affine(weight="W", bias="b" if self.with_bias else None, transposed=self.use_transposed_weights)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return self._apply(self.activation, plan, x, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class SoftmaxLayer(_Affine):
    """Computes `softmax(x W + b)` on the feature axis."""

    layer_class = "softmax"

    def ends_in_softmax(self) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return self._apply("softmax", plan, x, ctx)
