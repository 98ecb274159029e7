"""Read a stream as if it were a list."""

import logging
import math
from collections.abc import Callable, Iterator

from tfengine.data.base.seq_reader import SeqCache
from tfengine.data.datasets.wrappers.mapping import MappedSeq
from tfengine.data.ragged import Seq
from tfengine.data.workers.pickling import ProcessLocal
from tfengine.errors import DataError

logger = logging.getLogger("tfengine.data")


class StreamCache(ProcessLocal):
    """Keeps every tag and length, but only recent sequences. To reach an older one, the stream runs again."""

    def __init__(self) -> None:
        self.tags: list[str] = []
        self.fracs: list[float | None] = []
        self.lengths: list[tuple[int, ...]] = []
        self.has_ended = False
        self.cache = SeqCache()
        self._replays = 0
        self.stop()

    def stop(self) -> None:
        self._stream: Iterator[MappedSeq] | None = None
        self._position = 0

    def reach(self, count: float, start: Callable[[], Iterator[MappedSeq]], name: str) -> int:
        """Learn of the first `count` sequences. Returns how many are known."""
        while len(self.tags) < count and not self.has_ended:
            self._step(start, name)
        return len(self.tags)

    def seq(self, seq_idx: int, start: Callable[[], Iterator[MappedSeq]], name: str) -> Seq:
        if self.reach(seq_idx + 1, start, name) <= seq_idx:
            raise IndexError(f'dataset "{name}" has {len(self.tags)} sequences, so none at {seq_idx}.')
        if seq_idx not in self.cache.seqs and seq_idx < self._position:
            self.stop()
            self._replays += 1
            if self._replays == 2:
                logger.warning('dataset "%s": is read out of order, so its whole epoch is kept in memory.', name)
                self.cache.limit = math.inf
        while seq_idx not in self.cache.seqs:
            self._step(start, name)
        return self.cache.seqs[seq_idx]

    def _step(self, start: Callable[[], Iterator[MappedSeq]], name: str) -> None:
        try:
            self._stream = self._stream or start()
            mapped = next(self._stream, None)
        except BaseException:
            self.stop()  # a generator that has raised would pass for the end of the epoch
            raise
        lengths = mapped and tuple(map(len, mapped.seq.values()))
        if self._position < len(self.tags) and lengths != self.lengths[self._position]:
            raise DataError(
                f'dataset "{name}", sequence "{self.tags[self._position]}": came out otherwise when it was mapped '
                "again. Draw random numbers only from the arguments rng and seq_random."
            )
        if mapped is None:
            self.has_ended = True
            return
        if self._position == len(self.tags):
            self.tags.append(f"seq-{self._position}" if mapped.tag is None else mapped.tag)
            self.fracs.append(mapped.complete_frac)
            self.lengths.append(lengths or ())
        self.cache.put(self._position, mapped.seq)
        self._position += 1
