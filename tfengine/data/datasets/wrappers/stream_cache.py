"""Give random access to a stream of mapped sequences."""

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
    """Keeps every tag and length of a stream, but only its recent sequences. For an older one, the stream restarts.

    The methods take `start`, which starts the stream, and the dataset's `name` for messages.
    """

    def __init__(self) -> None:
        self.tags: list[str] = []
        self.fracs: list[float | None] = []
        self.lengths: list[tuple[int, ...]] = []
        self.has_ended = False
        self.cache = SeqCache()
        self._num_restarts = 0
        self.stop()

    def stop(self) -> None:
        self._stream: Iterator[MappedSeq] | None = None
        self._position = 0

    def read_up_to(self, count: float, start: Callable[[], Iterator[MappedSeq]], name: str) -> int:
        """Read the stream until `count` sequences are known or it ends, and return how many are known."""
        while len(self.tags) < count and not self.has_ended:
            self._read_next(start, name)
        return len(self.tags)

    def seq(self, seq_idx: int, start: Callable[[], Iterator[MappedSeq]], name: str) -> Seq:
        """Return one sequence. After the second restart, the whole epoch is kept in memory."""
        if self.read_up_to(seq_idx + 1, start, name) <= seq_idx:
            raise IndexError(f'dataset "{name}" has {len(self.tags)} sequences, so none at {seq_idx}.')
        if seq_idx not in self.cache.seqs and seq_idx < self._position:
            self.stop()
            self._num_restarts += 1
            if self._num_restarts == 2:
                logger.warning('dataset "%s": is read out of order, so its whole epoch is kept in memory.', name)
                self.cache.limit = math.inf
        while seq_idx not in self.cache.seqs:
            self._read_next(start, name)
        return self.cache.seqs[seq_idx]

    def _read_next(self, start: Callable[[], Iterator[MappedSeq]], name: str) -> None:
        """Read and cache the next sequence. After a restart, it must have the same lengths as before."""
        try:
            self._stream = self._stream or start()
            mapped = next(self._stream, None)
        except BaseException:
            self.stop()  # a generator that has raised would look like the end of the epoch
            raise
        lengths = tuple(map(len, mapped.seq.values())) if mapped else None
        if self._position < len(self.tags) and lengths != self.lengths[self._position]:
            raise DataError(
                f'dataset "{name}", sequence "{self.tags[self._position]}": had other lengths when it was mapped '
                "again. Take random numbers only from the arguments rng and seq_random."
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
