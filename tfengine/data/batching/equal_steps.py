"""Bring an epoch to a given number of batches, so that all ranks take the same number of steps."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfengine.data.batching.batch import Batch


@dataclass(frozen=True)
class BatchCount:
    """The number of batches that an epoch must have."""

    count: int
    seed: int | None
    """The seed that chooses which surplus batches to drop. With None, the last ones are dropped."""

    def apply(self, batches: list[Batch]) -> list[Batch]:
        """Return exactly `count` batches: drop the surplus, or split the batches with the most rows."""
        if len(batches) < self.count:
            return _split(batches, self.count)
        if self.seed is None:
            return batches[: self.count]
        kept = np.random.RandomState(self.seed).permutation(len(batches))[: self.count]
        return [batches[number] for number in np.sort(kept)]


def _split(batches: Sequence[Batch], count: int) -> list[Batch]:
    """Return `count` batches. Each further split goes to the batch whose parts have the most rows."""
    parts = [1] * len(batches)
    largest = [(-float(len(batch.segments)), number) for number, batch in enumerate(batches)]
    heapq.heapify(largest)
    for _ in range(count - len(batches)):
        number = largest[0][1]
        parts[number] += 1
        heapq.heapreplace(largest, (-len(batches[number].segments) / parts[number], number))
    return [
        _slice_batch(batch, slice(len(batch.segments) * part // total, len(batch.segments) * (part + 1) // total))
        for batch, total in zip(batches, parts, strict=True)
        for part in range(total)
    ]


def _slice_batch(batch: Batch, at: slice) -> Batch:
    offsets = None if batch.offsets is None else batch.offsets[at] - batch.offsets[at][0]
    return replace(batch, segments=batch.segments[at], offsets=offsets)
