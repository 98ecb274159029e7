"""Dynamic loss scaling for float16: multiply the loss by the largest factor whose gradients do not overflow."""

import numpy as np

from tfengine.backend import tf
from tfengine.tensor.tensor import Arrays

_FIRST, _LEAST, _MOST = 2.0**10, 2.0**-14, 2.0**24  # a loss is a sum over frames, so the factor may fall below 1
_STEPS_TO_DOUBLE = 1000
SLOT = "loss_scale"


class LossScale:
    """Holds the factor, which is fed in each step and saved among the optimizer's slots."""

    def __init__(self) -> None:
        self.placeholder = tf.compat.v1.placeholder(tf.float32, [])
        self.factor, self._good_steps = _FIRST, 0

    def note_step(self, *, overflowed: bool) -> bool:
        """Halve the factor after an overflow, and double it after many steps without one.

        Return False if the factor is at its minimum already, and so cannot be the cause of the overflow.
        """
        if overflowed and self.factor <= _LEAST:
            return False
        self._good_steps = 0 if overflowed else self._good_steps + 1
        if overflowed:
            self.factor /= 2
        elif self._good_steps >= _STEPS_TO_DOUBLE:
            self.factor, self._good_steps = min(2 * self.factor, _MOST), 0
        return True

    def as_slots(self) -> Arrays:
        return {SLOT: np.array([self.factor, self._good_steps], np.float32)}

    def restore(self, slots: Arrays) -> None:
        self.factor, self._good_steps = slots[SLOT].tolist() if SLOT in slots else (_FIRST, 0)
