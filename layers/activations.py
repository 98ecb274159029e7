"""Activation functions by name, and logarithms that stay finite."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from tfengine.backend import tf
from tfengine.errors import OptionError, suggest
from tfengine.network.protocol.arithmetic import ACTIVATIONS
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.expressions import evaluate, is_elementwise
from tfengine.network.protocol.layer import Plan
from tfengine.network.protocol.layout import fill_padding, zero_padding
from tfengine.network.protocol.logits import WITH_LOGITS, logits_of
from tfengine.network.protocol.padding import padding_safe_ops, with_finite_padding
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw

Activation: TypeAlias = str | Callable[..., Any] | None
"""A name, a formula such as "tf.tanh(x) * 2" or "relu + 1", or a function of a TensorFlow tensor."""

LOWEST = -3.0e38
"""Stands in for minus infinity, which would turn a sequence of length 0 into NaN."""

_IN_NN = "elu leaky_relu log_softmax relu6 selu softmax softplus softsign"
_IN_MATH = (
    "abs ceil cos erf exp expm1 floor log log1p log_sigmoid negative reciprocal round rsqrt "
    "sigmoid sign sin sqrt square tan tanh"
)

_SINGULAR = {"exp", "expm1", "log", "log1p", "reciprocal", "rsqrt", "sqrt", "tan"}
"""The functions whose value or gradient may be inf or NaN on padding."""
_SOFTMAXES = ("softmax", "log_softmax")


def clip_straight_through(x: Raw, low: float, high: float = math.inf) -> Raw:
    """Clip `x` to [low, high], but let the gradient pass as if nothing were clipped."""
    clip = tf.grad_pass_through(lambda value: tf.clip_by_value(value, low, high))
    return clip(x)


def safe_log(x: Raw, eps: float = 1e-20) -> Raw:
    """Return the logarithm of `x`: exactly if its logits are attached, and otherwise after clipping it to `eps`."""
    if (logits := logits_of(x)) and (exact := logits.logarithm()) is not None:
        return exact
    with padding_safe_ops():
        return tf.math.log(clip_straight_through(x, eps))


def safe_exp(x: Raw, eps: float = 1e-20) -> Raw:
    """Return the exponential of `x`, clipped to [eps, 1 / eps]."""
    with padding_safe_ops():
        return WITH_LOGITS["exp"](clip_straight_through(x, math.log(eps), -math.log(eps)))


def _tensorflow_function(module: str, name: str) -> Callable[..., Raw]:
    """Return `tf.<module>.<name>` without importing TensorFlow until it is called."""
    return lambda x, **options: getattr(getattr(tf, module), name)(x, **options)


FUNCTIONS: dict[str, Callable[..., Raw]] = {
    **{name: _tensorflow_function("nn", name) for name in _IN_NN.split()},
    **{name: _tensorflow_function("math", name) for name in _IN_MATH.split()},
    **ACTIVATIONS,
    **WITH_LOGITS,
    "neg": _tensorflow_function("math", "negative"),
    "identity": lambda x: x,
    "none": lambda x: x,
    "stop_gradient": lambda x: tf.stop_gradient(x),
    "gelu2": lambda x: x * tf.sigmoid(1.702 * x),
    "safe_log": safe_log,
    "safe_exp": safe_exp,
}


def activation_function(activation: Activation) -> Callable[..., Raw]:
    """Return the function that a name or a formula stands for, or raise an `OptionError`."""
    if callable(activation):
        return activation
    formula = activation or "identity"
    if "(" not in formula:
        names = re.compile(r"\b[A-Za-z_]\w*")
        for name in names.findall(formula):
            if name not in FUNCTIONS:
                raise OptionError("activation", f'"{name}" is unknown. {suggest(name, FUNCTIONS)}')
        if formula in FUNCTIONS:
            return FUNCTIONS[formula]
        formula = names.sub(r"\g<0>(x)", formula)
    try:
        return evaluate(f"lambda x: {formula}", "activation", {"tf": tf, **FUNCTIONS})
    except OptionError:
        raise OptionError("activation", f'"{activation}" is neither a name nor a formula in x.') from None


def activate(activation: Activation, spec: Tensor, raw: Raw, ctx: EmitContext, **options: Any) -> Raw:
    """Apply an activation to `raw`, which `spec` describes. A softmax runs over the feature axis, or else the last."""
    if isinstance(activation, str) and activation in ACTIVATIONS and not options:
        return ctx.arithmetic.activate(activation, raw)
    function, x = activation_function(activation), ctx.bind(spec.with_type(raw.dtype.name), raw)
    if activation in _SOFTMAXES:
        axis = options.pop("axis", spec.axis(spec.feature_dim or spec.dims[-1]))
        if not (ctx.batch_invariant and spec.dims[axis].is_dynamic()):
            return function(raw, axis, **options)
        # Not LOWEST, which would overflow in a layer that reads the logarithms.
        return zero_padding(x.with_value(function(fill_padding(x, -1e20, [spec.dims[axis]]), axis, **options)))
    if is_safe_on_padding(activation):
        return function(raw, **options)
    if isinstance(activation, str) and activation in _SINGULAR:
        return with_finite_padding(lambda inputs: function(inputs[0].raw_tensor, **options), [x], spec, ctx)
    return ctx.run_user_code(lambda inputs, _: function(inputs[0].raw_tensor, **options), [x], spec)


def is_safe_on_padding(activation: Activation) -> bool:
    """Return whether the activation is known to be framewise, with a finite value and gradient at 0."""
    return not activation or (isinstance(activation, str) and activation in FUNCTIONS.keys() - _SINGULAR)


def _is_framewise(activation: Activation, output: Tensor) -> bool:
    """Return whether the activation is known to treat each frame of `output` independently."""
    if not isinstance(activation, str):
        return activation is None
    if "softmax" in activation and not (output.feature_dim and output.feature_dim.is_static()):
        return False
    if activation in FUNCTIONS or not activation:
        return True
    return is_elementwise(activation, "activation") and ("softmax" not in activation or output.dims[-1].is_static())


class Activated:
    """A mixin for a layer with activations, which are checked when its options are parsed."""

    def __post_init__(self) -> None:
        for activation in self._activations():
            activation_function(activation)

    def _activations(self) -> list[Activation]:
        return [getattr(self, "activation", None)]

    def ends_in_softmax(self) -> bool:
        return getattr(self, "activation", None) == "softmax"

    def is_framewise(self, plan: Plan) -> bool:
        are_framewise = all(_is_framewise(activation, plan.output) for activation in self._activations())
        return are_framewise and super().is_framewise(plan)  # type: ignore[misc]
