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
    """The input `raw` of an `activation`. It has the axes of the result, and its padding may hold anything."""

    activation: Normalizer
    raw: Raw
    axis: int | None = None
    """The axis of a softmax or log_softmax."""

    def activate(self) -> Raw:
        """Apply the activation, and return the result with these logits attached."""
        if self.axis is None:
            return with_logits(getattr(tf.math, self.activation)(self.raw), self)
        return with_logits(getattr(tf.nn, self.activation)(self.raw, self.axis), self)

    def logarithm(self) -> Raw | None:
        """Return the exact logarithm of the activation's result. None if that is a logarithm already."""
        if self.activation == "softmax":
            return log_softmax(self.raw, self.axis)
        if self.activation == "sigmoid":
            return log_sigmoid(self.raw)
        return self.raw if self.activation == "exp" else None

    def with_axes(self, raw: Raw, before: Sequence[Dim], after: Sequence[Dim]) -> "Logits | None":
        """Return these logits with the value `raw`, whose axes have changed from `before` to `after`.

        Returns None if the axis of a softmax is gone.
        """
        if self.axis is None:
            return replace(self, raw=raw)
        dim = before[self.axis]
        return replace(self, raw=raw, axis=after.index(dim)) if dim in after else None


def logits_of(raw: Raw) -> Logits | None:
    """Return the logits that are attached to a value, if any."""
    return getattr(raw, _ATTRIBUTE, None)


def with_logits(raw: Raw, logits: Logits | None) -> Raw:
    """Attach `logits` to `raw`, and return it."""
    if logits:
        setattr(raw, _ATTRIBUTE, logits)
    return raw


def feature_logits(x: Tensor, *activations: Normalizer) -> Raw | None:
    """Return the logits of `x`, with its axes, if one of `activations` made it. A softmax must be over the features."""
    logits = logits_of(x.raw_tensor)
    if not logits or logits.activation not in activations:
        return None
    return logits.raw if logits.axis is None or x.dims[logits.axis] == x.feature_dim else None


def move_with_logits(raw: Raw, move: Callable[[Raw], Raw], before: Sequence[Dim], after: Sequence[Dim]) -> Raw:
    """Return `move(raw)`, with its logits moved too. `before` and `after` are the axes of `raw` and of the result."""
    result, logits = move(raw), logits_of(raw)
    if result is raw or not logits:
        return result
    return with_logits(result, logits.with_axes(move(logits.raw), before, after))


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
    if axis is None:
        axis = -1
    return Logits(activation, x, axis % x.shape.rank).activate()


WITH_LOGITS: dict[str, Callable[..., Raw]] = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "sigmoid": sigmoid,
    "log_sigmoid": log_sigmoid,
    "exp": exp,
}
"""Replacements for TensorFlow's functions of these names, which attach the logits to their result."""
