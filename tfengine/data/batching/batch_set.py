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
    """The number of the next batch, and that batch unless the epoch is over."""

    number: int
    batch: Batch | None
    tag: str | None


class BatchSetGenerator:
    """The batches of one epoch, planned as they are asked for. `Dataset.generate_batches` makes it.

    `len()` and iteration cover the whole epoch, and leave the cursor where it is.
    """

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._passes = 0
        self._batch_count: BatchCount | None = None
        self.reset()

    def resize(self, batch_count: BatchCount) -> None:
        self._batch_count = batch_count
        self.rewind()

    @property
    def _is_planned_whole(self) -> bool:
        return self._planner.options.shuffle_batches or self._batch_count is not None

    def reset(self) -> None:
        """Go back to the first batch. With `shuffle_batches`, each pass has another order."""
        self._passes += 1
        self._upcoming = iter(self)
        self._ahead: deque[Batch] = deque()
        self._position = 0
        self._count: int | None = None
        self.failure: BaseException | None = None

    def rewind(self) -> None:
        """Go back to the first batch of the first pass."""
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
            self._count = self._batch_count.count if self._batch_count else sum(1 for _ in self._planner)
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

    def position(self) -> Position:
        batch = self._ahead[0] if self.has_more() else None
        return Position(self._position, batch, self._planner.dataset.get_tag(batch.start_seq) if batch else None)

    def state_at(self, position: Position) -> dict[str, Any]:
        return {
            "format": STATE_FORMAT,
            "epoch": self._planner.dataset.epoch,
            "options": self._options(),
            "passes": self._passes,
            "batch": position.number,
            "mark": position.batch and asdict(position.batch.mark),
            "tag": position.tag,
            "num_batches": self._batch_count and self._batch_count.count,
            "drops_tail": bool(self._batch_count and self._batch_count.seed is None),
            "old_pass": list(old_pass) if (old_pass := self._planner.dataset.old_pass) else None,
        }

    def restore(self, state: Mapping[str, Any], *, strict: bool) -> None:
        """Move the cursor to what `state_at` gave. After an error, it is at the first batch."""
        dataset = self._planner.dataset
        try:
            self._check(state, strict=strict)
            self._plan_as_before(state)
            self._passes, self._position, self._ahead = state["passes"], state["batch"], deque()
            if state["mark"] is None:
                self._upcoming = iter(())
            elif self._is_planned_whole:
                self._upcoming = itertools.islice(self, self._position, None)
            else:
                self._upcoming = self._planner.batches_from(ResumePoint(**state["mark"]))
            if (tag := self.position().tag) != state["tag"]:
                if state["format"] == 1 and strict:
                    logger.warning(
                        'dataset "%s": the state is from tfengine 0.1.0, and the order is another now. '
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

    def _plan_as_before(self, state: Mapping[str, Any]) -> None:
        """An epoch that began under format 1 ends with the shares of files, and the last round, that it had."""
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

    def _check(self, state: Mapping[str, Any], *, strict: bool) -> None:
        dataset = self._planner.dataset
        if state["format"] > STATE_FORMAT:
            raise DataError(f"the state has format {state['format']}, from a newer tfengine. Upgrade tfengine.")
        if state["epoch"] != dataset.epoch:
            raise DataError(
                f'dataset "{dataset.name}": is in epoch {dataset.epoch}, but the state is of epoch {state["epoch"]}. '
                'Begin the epoch state["epoch"] first.'
            )
        for name, now in self._options().items() if strict else ():
            if (before := state["options"].get(name, now)) != now:
                raise DataError(
                    f'dataset "{dataset.name}": {name} was {before} when the state was saved, and is {now} now. '
                    "Set it back, or pass strict=False to go on from the same sequence."
                )

    def _options(self) -> dict[str, str]:
        options = vars(self._planner.options) | {"chunking": self._planner.dataset.options.chunks()}
        return {name: repr(value) for name, value in options.items() if name != "used_data_keys"}

    def completed_frac(self) -> float:
        """The share of the epoch that lies behind the cursor. It is 1 only at the end."""
        if not self.has_more():
            return 1.0
        if self._is_planned_whole:
            return self._position / len(self)
        return self._planner.dataset.get_complete_frac(self._ahead[0].start_seq - 1) if self._position else 0.0
