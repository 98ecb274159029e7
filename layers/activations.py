"""Activation functions by name, and logarithms that stay finite."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from tfengine.backend import tf
from tfengine.errors import OptionError, suggest
from tfengine.network.contexts import EmitContext
from tfengine.network.expressions import evaluate
from tfengine.network.layout import fill_padding
from tfengine.network.logits import CARRYING, logits_of
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw

Activation: TypeAlias = str | Callable[..., Any] | None
"""A name, a formula such as "tf.tanh(x) * 2" or "relu + 1", or a function of a TensorFlow tensor."""

LOWEST = -3.0e38
"""Stands in for minus infinity, which would turn a sequence of length 0 into NaN."""

_IN_NN = "elu gelu leaky_relu log_softmax relu relu6 selu silu softmax softplus softsign swish"
_IN_MATH = (
    "abs ceil cos erf exp expm1 floor log log1p log_sigmoid negative reciprocal round rsqrt "
    "sigmoid sign sin sqrt square tan tanh"
)


def input_of(raw: Raw, op_type: str) -> Raw | None:
    """What `raw` was computed from, if an op of this type made it. That gives a loss the logits of a softmax."""
    return raw.op.inputs[0] if raw.op.type == op_type else None


def clip_passing_gradient(x: Raw, low: float, high: float = math.inf) -> Raw:
    clip = tf.grad_pass_through(lambda value: tf.clip_by_value(value, low, high))
    return clip(x)


def safe_log(x: Raw, eps: float = 1e-20) -> Raw:
    """The exact logarithm if `x` has its logits beside it, and else that of at least `eps`."""
    if (logits := logits_of(x)) and logits.activation != "log_softmax":
        return logits.log_probabilities()
    return tf.math.log(clip_passing_gradient(x, eps))


def safe_exp(x: Raw, eps: float = 1e-20) -> Raw:
    return tf.exp(clip_passing_gradient(x, math.log(eps), -math.log(eps)))


def _tensorflow_function(module: str, name: str) -> Callable[..., Raw]:
    return lambda x, **options: getattr(getattr(tf, module), name)(x, **options)


FUNCTIONS: dict[str, Callable[..., Raw]] = {
    **{name: _tensorflow_function("nn", name) for name in _IN_NN.split()},
    **{name: _tensorflow_function("math", name) for name in _IN_MATH.split()},
    **CARRYING,
    "neg": _tensorflow_function("math", "negative"),
    "identity": lambda x: x,
    "none": lambda x: x,
    "stop_gradient": lambda x: tf.stop_gradient(x),
    "gelu2": lambda x: x * tf.sigmoid(1.702 * x),
    "safe_log": safe_log,
    "safe_exp": safe_exp,
}


def activation_function(activation: Activation) -> Callable[..., Raw]:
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
    if activation in ("softmax", "log_softmax"):
        dim = spec.feature_dim or spec.dims[-1]
        options.setdefault("axis", spec.axis(dim))
        if ctx.batch_invariant:
            raw = fill_padding(ctx.bind(spec, raw), LOWEST, [dim])
    return activation_function(activation)(raw, **options)


def is_tame(activation: Activation) -> bool:
    """Whether it is known to be finite at 0, with its slope, and to keep frames apart."""
    return activation is None or activation in (*_IN_NN.split(), "identity", "sigmoid", "log_sigmoid", "tanh")


class Activated:
    """Mixin that checks a layer's `activation` when its options are parsed."""

    def __post_init__(self) -> None:
        activation_function(getattr(self, "activation", None))
