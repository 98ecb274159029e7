"""Compute statistics of values that arrive in several arrays."""

import math
from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array


@dataclass(frozen=True)
class Statistics:
    """Statistics of the finite values, which are None if there are none, and the count of the other values."""

    mean: float | None
    deviation: float | None
    least: float | None
    greatest: float | None
    not_finite: int


class Moments:
    """Accumulates the mean, variance, minimum and maximum of the arrays that are added."""

    def __init__(self) -> None:
        self._count = self._not_finite = 0
        self._mean = self._squares = 0.0
        self._least, self._greatest = math.inf, -math.inf

    def add(self, values: Array) -> None:
        values = np.ravel(values)
        finite = values[np.isfinite(values)].astype(np.float64)
        self._not_finite += values.size - finite.size
        if finite.size:
            # Combine each array's variance, since a plain sum of squares loses a small spread around a large mean.
            total, shift = self._count + finite.size, float(finite.mean()) - self._mean
            self._squares += float(finite.var()) * finite.size + shift * shift * self._count * finite.size / total
            self._mean, self._count = self._mean + shift * finite.size / total, total
            self._least, self._greatest = min(self._least, finite.min()), max(self._greatest, finite.max())

    def statistics(self) -> Statistics:
        if not self._count:
            return Statistics(None, None, None, None, self._not_finite)
        deviation = math.sqrt(self._squares / self._count)
        return Statistics(self._mean, deviation, float(self._least), float(self._greatest), self._not_finite)
