"""A cursor over an epoch's planned batches."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from tfengine.data.batch import Batch
from tfengine.data.planning import Planner


class BatchSetGenerator:
    """The batches of one epoch, planned as they are asked for. `Dataset.generate_batches` makes it.

    `len()` and iteration cover the whole epoch, and leave the cursor where it is.
    """

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._passes = 0
        self.reset()

    def reset(self) -> None:
        """Go back to the first batch. With `shuffle_batches`, each pass has another order."""
        self._passes += 1
        self._upcoming = iter(self)
        self._ahead: deque[Batch] = deque()
        self._position = 0
        self._count: int | None = None
        self.failure: BaseException | None = None

    def __iter__(self) -> Iterator[Batch]:
        if not self._planner.options.shuffle_batches:
            yield from self._planner
            return
        batches = list(self._planner)
        self._count = len(batches)
        random = np.random.RandomState([self._planner.dataset.seed % 2**32, self._passes])
        yield from (batches[index] for index in random.permutation(len(batches)))

    def __len__(self) -> int:
        if self._count is None:
            self._count = sum(1 for _ in self._planner)
        return self._count

    def peek_next_n(self, n: int) -> list[Batch]:
        """The next `n` batches, or as many as are left."""
        if self.failure:
            # A generator that has raised is exhausted, and would pass for the end of the epoch.
            raise self.failure
        try:
            self._ahead.extend(itertools.islice(self._upcoming, max(n - len(self._ahead), 0)))
        except BaseException as error:
            self.failure = error
            raise
        return list(itertools.islice(self._ahead, n))

    def has_more(self) -> bool:
        return bool(self.peek_next_n(1))

    def advance(self, n: int) -> None:
        if (left := len(self.peek_next_n(n))) < n:
            raise IndexError(f"cannot advance by {n}: {left} batches are left. Ask has_more() first.")
        for _ in range(n):
            self._ahead.popleft()
        self._position += n

    def get_current_batch_idx(self) -> int:
        return self._position

    def completed_frac(self) -> float:
        """The share of the epoch that lies behind the cursor. It is 1 only at the end."""
        if not self.has_more():
            return 1.0
        if self._planner.options.shuffle_batches:
            return self._position / len(self)
        return self._planner.dataset.get_complete_frac(self._ahead[0].start_seq - 1) if self._position else 0.0
