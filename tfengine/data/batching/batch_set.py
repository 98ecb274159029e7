"""A cursor over an epoch's planned batches."""

import itertools
import logging
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tfengine.data.batching.batch import Batch, ResumePoint
from tfengine.data.batching.equal_steps import BatchCount
from tfengine.data.batching.planning import Planner
from tfengine.errors import DataError

logger = logging.getLogger("tfengine.data")
STATE_FORMAT = 2


@dataclass(frozen=True)
class Position:
    """A position of the cursor: the number of the next batch and, unless the epoch is over, that batch and its tag."""

    number: int
    batch: Batch | None
    tag: str | None


class BatchSetGenerator:
    """The batch plan of one epoch, with a cursor. Batches are planned as they are needed.

    Get it from :meth:`Dataset.generate_batches`. ``len()`` and iteration cover the whole epoch, and do not move the
    cursor. A planned batch holds no data. It has ``seq_idx`` (its sequences' positions in the epoch), ``num_slices``
    (its number of rows) and ``lengths(key)`` (the frames in each row).
    """

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._passes = 0
        self._batch_count: BatchCount | None = None
        self.reset()

    @property
    def _is_planned_whole(self) -> bool:
        """Whether the whole epoch must be planned before its first batch is known."""
        return self._planner.options.shuffle_batches or self._batch_count is not None

    def reset(self) -> None:
        """Move the cursor back to the first batch. With ``shuffle_batches``, each pass has a different order."""
        self._passes += 1
        self._upcoming = iter(self)
        self._peeked: deque[Batch] = deque()
        self._position = 0
        self._origin: tuple[int, ResumePoint | None] = 0, ResumePoint()
        self._count: int | None = None
        self.failure: BaseException | None = None

    def rewind(self) -> None:
        """Move the cursor back to the first batch, in the order of the first pass.

        :meta private:
        """
        self._passes = 0
        self.reset()

    def __iter__(self) -> Iterator[Batch]:
        if not self._is_planned_whole:
            yield from self._planner
            return
        batches = list(self._planner)
        if self._planner.options.shuffle_batches:
            random = np.random.RandomState([self._planner.dataset.seed % 2**32, self._passes])
            batches = [batches[index] for index in random.permutation(len(batches))]
        if self._batch_count:
            batches = self._batch_count.apply(batches)
        self._count = len(batches)
        yield from batches

    def __len__(self) -> int:
        if self._count is None:
            self._count = self._batch_count.count if self._batch_count else self._planner.count_from(ResumePoint())
        return self._count

    def batch_numbers(self) -> range:
        """Return the numbers of the batches from where the cursor was reset or restored to the end of the epoch.

        :meta private:
        """
        first, point = self._origin
        if point is None:
            return range(first, first)
        return range(first, len(self) if self._is_planned_whole else first + self._planner.count_from(point))

    @property
    def is_open_ended(self) -> bool:
        """Whether only reading a stream to its end would tell the number of batches.

        :meta private:
        """
        return self._batch_count is None and not self._planner.dataset.knows_num_seqs

    def peek_next_n(self, n: int) -> list[Batch]:
        """Return the next ``n`` planned batches, or as many as are left, without moving the cursor.

        :raises DataError: If the dataset's lengths cannot be read or do not fit the options.
        """
        if self.failure:
            # A generator that has raised is exhausted, and would look like the end of the epoch.
            raise self.failure
        try:
            self._peeked.extend(itertools.islice(self._upcoming, max(n - len(self._peeked), 0)))
        except BaseException as error:
            self.failure = error
            raise
        return list(itertools.islice(self._peeked, n))

    def has_more(self) -> bool:
        """Return whether a batch is left at the cursor."""
        return bool(self.peek_next_n(1))

    def advance(self, n: int) -> None:
        """Move the cursor forward by ``n`` batches.

        :raises IndexError: If fewer are left.
        """
        left = len(self.peek_next_n(n))
        if left < n:
            raise IndexError(f"cannot advance by {n}: {left} batches are left. Ask has_more() first.")
        for _ in range(n):
            self._peeked.popleft()
        self._position += n

    def get_current_batch_idx(self) -> int:
        """Return the number of the batch at the cursor, counted from 0."""
        return self._position

    def completed_frac(self) -> float:
        """Return the fraction of the epoch, from 0 to 1, that lies before the cursor. It is 1 only at the end."""
        if not self.has_more():
            return 1.0
        if self._is_planned_whole:
            return self._position / len(self)
        return self._planner.dataset.get_complete_frac(self._peeked[0].start_seq - 1) if self._position else 0.0

    def resize(self, batch_count: BatchCount) -> None:
        """Split or drop batches to reach a given number, and rewind.

        :meta private:
        """
        self._batch_count = batch_count
        self.rewind()

    def position(self) -> Position:
        """Return the position of the cursor.

        :meta private:
        """
        batch = self._peeked[0] if self.has_more() else None
        return Position(self._position, batch, self._planner.dataset.get_tag(batch.start_seq) if batch else None)

    def state_at(self, position: Position) -> dict[str, Any]:
        """Return a position as a dict of plain values. Checkpoints store it, so its keys must not change.

        :meta private:
        """
        old_pass = self._planner.dataset.old_pass
        return {
            "format": STATE_FORMAT,
            "epoch": self._planner.dataset.epoch,
            "options": self._options(),
            "passes": self._passes,
            "batch": position.number,
            "mark": asdict(position.batch.resume_point) if position.batch else None,
            "tag": position.tag,
            "num_batches": self._batch_count.count if self._batch_count else None,
            "drops_tail": bool(self._batch_count and self._batch_count.seed is None),
            "old_pass": list(old_pass) if old_pass else None,
        }

    def restore(self, state: Mapping[str, Any], *, strict: bool) -> None:
        """Move the cursor to a result of ``state_at``. After an error, the cursor is at the first batch.

        :meta private:
        """
        dataset = self._planner.dataset
        try:
            self._check_state(state, strict=strict)
            self._apply_format_1_plan(state)
            self._passes, self._position, self._peeked = state["passes"], state["batch"], deque()
            point = None if state["mark"] is None else ResumePoint(**state["mark"])
            self._origin, self._count = (self._position, point), None
            if point is None:
                self._upcoming = iter(())
            elif self._is_planned_whole:
                self._upcoming = itertools.islice(self, self._position, None)
            else:
                self._upcoming = self._planner.batches_from(point)
            tag = self.position().tag
            if tag != state["tag"]:
                if state["format"] == 1 and strict:
                    logger.warning(
                        'dataset "%s": the state is from tfengine 0.1.0, and the order has changed since. '
                        "So the epoch starts over.",
                        dataset.name,
                    )
                    self.rewind()
                    return
                found = f'"{tag}"' if tag is not None else "the end"
                raise DataError(
                    f'dataset "{dataset.name}": batch {self._position + 1} began with "{state["tag"]}" when the state '
                    f"was saved, and now with {found}. The data or its order has changed."
                )
        except (LookupError, TypeError, DataError) as error:
            self.rewind()
            if isinstance(error, DataError):
                raise
            raise DataError(f"the state is not one that state_dict() gave ({error!r}).") from error

    def _apply_format_1_plan(self, state: Mapping[str, Any]) -> None:
        """Finish an epoch that began under state format 1 with the same file shards and the same dropped batches."""
        dataset, old_pass = self._planner.dataset, state.get("old_pass")
        if state["format"] == 1 and dataset.shards_itself and dataset.placement.num_ranks > 1:
            old_pass = state["epoch"], dataset.placement.num_ranks
        if old_pass and tuple(old_pass) != dataset.old_pass:
            dataset.finish_old_pass(*old_pass)
            dataset.init_seq_order(dataset.epoch)
            count = state.get("num_batches")
            self._batch_count = replace(self._batch_count, count=count) if self._batch_count and count else None
        if self._batch_count and state.get("drops_tail", True):
            self._batch_count = replace(self._batch_count, seed=None)

    def _check_state(self, state: Mapping[str, Any], *, strict: bool) -> None:
        """Raise a `DataError` if the state is of a newer format, another epoch or, if `strict`, other batch options."""
        dataset = self._planner.dataset
        if state["format"] > STATE_FORMAT:
            raise DataError(f"the state has format {state['format']}, from a newer tfengine. Upgrade tfengine.")
        if state["epoch"] != dataset.epoch:
            raise DataError(
                f'dataset "{dataset.name}": is in epoch {dataset.epoch}, but the state is of epoch {state["epoch"]}. '
                'Begin the epoch state["epoch"] first.'
            )
        if not strict:
            return
        for name, now in self._options().items():
            before = state["options"].get(name, now)
            if before != now:
                raise DataError(
                    f'dataset "{dataset.name}": {name} was {before} when the state was saved, and is {now} now. '
                    "Set it back, or pass strict=False to resume from the same sequence."
                )

    def _options(self) -> dict[str, str]:
        options = vars(self._planner.options) | {"chunking": self._planner.dataset.options.chunks()}
        return {name: repr(value) for name, value in options.items() if name != "used_data_keys"}
