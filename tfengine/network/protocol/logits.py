"""The logits that a softmax or a sigmoid was given, carried beside its result.

Small probabilities round to 0, so losses and logarithms work on the logits. They are attached to the TensorFlow value,
because that is all that users' code hands to `safe_log`.
Code that moves a value without changing it uses `move_with_logits`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tfengine.backend import tf
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw

Normalizer = Literal["softmax", "log_softmax", "sigmoid", "log_sigmoid", "exp"]
_ATTRIBUTE = "tfengine_logits"


@dataclass(frozen=True)
class Logits:
    """`raw` has the axes of the value that `activation` made from it. Its padding holds anything."""

    activation: Normalizer
    raw: Raw
    axis: int | None = None
    """The axis of a softmax or log_softmax."""

    def activate(self) -> Raw:
        """The value, with these logits beside it."""
        if self.axis is None:
            return with_logits(getattr(tf.math, self.activation)(self.raw), self)
        return with_logits(getattr(tf.nn, self.activation)(self.raw, self.axis), self)

    def logarithm(self) -> Raw | None:
        """Of the value. None if that is a logarithm itself."""
        if self.activation == "softmax":
            return log_softmax(self.raw, self.axis)
        if self.activation == "sigmoid":
            return log_sigmoid(self.raw)
        return self.raw if self.activation == "exp" else None

    def moved(self, raw: Raw, before: Sequence[Dim], after: Sequence[Dim]) -> "Logits | None":
        """The same logits as `raw`, whose axes are `after`. None if the axis of a softmax is gone."""
        if self.axis is None:
            return replace(self, raw=raw)
        return replace(self, raw=raw, axis=after.index(before[self.axis])) if before[self.axis] in after else None


def logits_of(raw: Raw) -> Logits | None:
    return getattr(raw, _ATTRIBUTE, None)


def with_logits(raw: Raw, logits: Logits | None) -> Raw:
    if logits:
        setattr(raw, _ATTRIBUTE, logits)
    return raw


def feature_logits(x: Tensor, *activations: Normalizer) -> Raw | None:
    """The logits of `x`, with its axes, if one of `activations` made it. A softmax has to be over the features."""
    logits = logits_of(x.raw_tensor)
    if not logits or logits.activation not in activations:
        return None
    return logits.raw if logits.axis is None or x.dims[logits.axis] == x.feature_dim else None


def move_with_logits(raw: Raw, move: Callable[[Raw], Raw], before: Sequence[Dim], after: Sequence[Dim]) -> Raw:
    """`move(raw)`, with its logits moved alike. `before` and `after` are the axes of `raw` and of the result."""
    result, logits = move(raw), logits_of(raw)
    if result is raw or not logits:
        return result
    return with_logits(result, logits.moved(move(logits.raw), before, after))


def softmax(x: Raw, axis: int | None = None) -> Raw:
    return _along_axis("softmax", x, axis)


def log_softmax(x: Raw, axis: int | None = None) -> Raw:
    return _along_axis("log_softmax", x, axis)


def sigmoid(x: Raw) -> Raw:
    return Logits("sigmoid", tf.convert_to_tensor(x)).activate()


def log_sigmoid(x: Raw) -> Raw:
    return Logits("log_sigmoid", tf.convert_to_tensor(x)).activate()


def exp(x: Raw) -> Raw:
    return Logits("exp", tf.convert_to_tensor(x)).activate()


def _along_axis(activation: Normalizer, x: Raw, axis: int | None) -> Raw:
    x = tf.convert_to_tensor(x)
    if x.shape.rank is None or not isinstance(axis, int | None):
        return getattr(tf.nn, activation)(x, axis)
    return Logits(activation, x, (-1 if axis is None else axis) % x.shape.rank).activate()


WITH_LOGITS: dict[str, Callable[..., Raw]] = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "sigmoid": sigmoid,
    "log_sigmoid": log_sigmoid,
    "exp": exp,
}
"""TensorFlow's functions of these names, with the logits beside the result."""
