"""Limits on the labels that a search may choose: a forced prefix, and suppressed labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.tensor.tensor import Raw

EMPTY_SCORE = -1e30
"""The score of a slot in the beam that holds no hypothesis, and of a label that cannot be chosen."""


@dataclass(frozen=True)
class LabelConstraints:
    """What a `LabelChooser` may choose in each step of a search. The fields are named as the options of `choice`."""

    prefix: Sequence[Sequence[int]] = ()
    """For each of the first steps, the labels that it allows."""
    suppress: Sequence[int] = ()
    """The labels that no step after the prefix allows."""
    suppress_first: Sequence[int] = ()
    """The labels that the first step after the prefix does not allow."""

    def __bool__(self) -> bool:
        return bool(self.prefix or self.suppress or self.suppress_first)

    def check(self, num_labels: int | None) -> None:
        """Raise an `OptionError` if a label does not exist, or if a step is left without a label."""
        forced = [label for allowed in self.prefix for label in allowed]
        given = {"prefix": forced, "suppress": self.suppress, "suppress_first": self.suppress_first}
        for option, labels in given.items():
            if labels and num_labels is None:
                raise OptionError(option, "needs a fixed number of labels, but the source scores positions.")
            if wrong := [label for label in labels if not 0 <= label < (num_labels or 0)]:
                raise OptionError(option, f"{wrong[0]} is no label. They lie in 0 to {(num_labels or 0) - 1}.")
        if not all(self.prefix):
            raise OptionError("prefix", "has an empty list. Give each step at least one label.")
        if len({*self.suppress, *self.suppress_first}) == num_labels:
            raise OptionError("suppress" if self.suppress else "suppress_first", "leaves no label. Remove one.")

    def apply(self, log_probs: Raw, step: Raw, first_free_step: Raw | None = None) -> Raw:
        """Return the log probabilities [..., labels] of a step, with `EMPTY_SCORE` for the labels that it forbids.

        Within the prefix they are normalised over the allowed labels, so a single forced label costs nothing.
        `first_free_step` is by default the one after the prefix.
        """
        size, result = log_probs.shape[-1], log_probs
        if self.suppress:
            result = tf.where(_label_mask(self.suppress, size), EMPTY_SCORE, result)
        if self.suppress_first:
            is_first = tf.equal(step, len(self.prefix) if first_free_step is None else first_free_step)
            result = tf.where(is_first & _label_mask(self.suppress_first, size), EMPTY_SCORE, result)
        if not self.prefix:
            return result
        masks = tf.constant(np.stack([_label_mask(labels, size) for labels in self.prefix]))

        def forced() -> Raw:
            finite = tf.maximum(log_probs, -1e20)  # a forced label may have the probability 0
            return tf.nn.log_softmax(tf.where(tf.gather(masks, step), finite, EMPTY_SCORE))

        return tf.cond(step < len(self.prefix), forced, lambda: result)


def _label_mask(labels: Iterable[int], size: int) -> np.ndarray:
    return np.isin(np.arange(size), list(labels))
