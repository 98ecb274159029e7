"""Resume an epoch that a different number of ranks began, with no sequence skipped or repeated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from tfengine.data.feeding.provider import FeedDictDataProvider

Position = Mapping[str, Any]


def is_resharded(positions: Sequence[Position]) -> bool:
    """Return whether these states were saved by ranks that were already finishing other ranks' shards."""
    return "shares" in positions[0]


def common_position(positions: Sequence[Position]) -> Position | None:
    """Return the state from which any number of ranks can resume, for ranks that took turns at one plan's batches.

    That is the furthest state, provided that every batch before it has been trained. Otherwise this returns None.
    """
    if is_resharded(positions):
        return None
    furthest = max(positions, key=lambda position: position["batch"])
    upcoming = [at["batch"] + (rank - at["batch"]) % len(positions) for rank, at in enumerate(positions)]
    return furthest if min(upcoming) >= furthest["batch"] else None


class ReshardedProvider:
    """A provider that reads the rest of some shards of an earlier job, one shard after another.

    `positions` are the states that all ranks of that job saved. `open_shard(shard, count)` returns the provider that
    rank `shard` of `count` had. A rank that gets no shard has no batches until the next epoch. The constructor raises a
    `DataError` if the data has changed. The methods are those of `FeedDictDataProvider`.
    """

    def __init__(
        self,
        open_shard: Callable[[int, int], FeedDictDataProvider],
        positions: Sequence[Position],
        rank: int,
        num_ranks: int,
    ) -> None:
        if is_resharded(positions):
            shards = {int(shard): at for position in positions for shard, at in position["shares"].items()}
            positions = [shards[shard] for shard in range(len(shards))]
        self._open_shard, self._count = open_shard, len(positions)
        self._positions = {shard: positions[shard] for shard in range(rank, self._count, num_ranks)}
        self._pending = list(self._positions)
        self._done: dict[int, float] = {}
        for shard in reversed(self._pending):  # any error is raised now, and the first shard stays open
            self._open(shard)
        if not self._pending:
            self._provider = open_shard(0, self._count)
        self.dataset, self.data_keys = self._provider.dataset, self._provider.data_keys

    def _open(self, shard: int) -> None:
        """Open the provider of one shard at its saved position."""
        self._provider = self._open_shard(shard, self._count)
        self._provider.load_state_dict(self._positions[shard], strict=False)
        self._done[shard] = self._provider.get_complete_frac()

    def __enter__(self) -> Self:
        if self._pending:
            self._provider.start_threads()
        return self

    def __exit__(self, *_: object) -> None:
        self._provider.stop_threads()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while self.have_more_data():
            yield next(iter(self._provider))

    def have_more_data(self) -> bool:
        while self._pending and not self._provider.have_more_data():
            shard = self._pending.pop(0)
            self._positions[shard], self._done[shard] = self._provider.state_dict(), 1.0
            self._provider.stop_threads()
            if self._pending:
                self._open(self._pending[0])
                self._provider.start_threads()
        return bool(self._pending)

    def position_frac(self) -> float:
        return self.get_complete_frac()

    def get_complete_frac(self) -> float:
        if self._pending:
            self._done[self._pending[0]] = max(self._done[self._pending[0]], self._provider.get_complete_frac())
        return sum(self._done.values()) / (len(self._done) or 1)

    @property
    def num_batches_taken(self) -> int:
        return self._provider.num_batches_taken

    def count_new_seqs(self) -> int:
        return self._provider.count_new_seqs()

    def state_dict(self) -> dict[str, Any]:
        positions = self._positions | {shard: self._provider.state_dict() for shard in self._pending[:1]}
        shards = {str(shard): position for shard, position in positions.items()}
        return {"batch": sum(position["batch"] for position in positions.values()), "shares": shards}
