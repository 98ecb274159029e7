"""Decode each sequence once, and cache it from planning, which needs its lengths, until its batch is filled."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Seq
from tfengine.data.workers.pickling import ProcessLocal
from tfengine.data.workers.processes import Worker, WorkerPool

MAX_CACHED_BYTES = 256 << 20
_BYTES_PER_ARRAY = 300
_SEQS_PER_CALL = 8


class SeqCache:
    """Holds decoded sequences by number. Once they exceed `limit` bytes, the oldest are evicted."""

    def __init__(self) -> None:
        self.seqs: OrderedDict[int, Seq] = OrderedDict()
        self.limit: float = MAX_CACHED_BYTES
        self._bytes = 0
        self._in_use: set[int] = set()

    def put(self, number: int, seq: Seq) -> None:
        self._evict(number)
        self.seqs[number] = seq
        self._bytes += _size(seq)
        while self._bytes > self.limit and len(self.seqs) > 1:
            self._evict(next(iter(self.seqs)))

    def start_batch(self, numbers: Iterable[int]) -> None:
        """Evict the sequences of the previous batch, except those that have further chunks in this one."""
        before, self._in_use = self._in_use, set(numbers)
        if self.limit < math.inf:
            for number in before - self._in_use:
                self._evict(number)

    def _evict(self, number: int) -> None:
        self._bytes -= _size(self.seqs.pop(number, {}))


def _size(seq: Seq) -> int:
    return sum(array.nbytes + _BYTES_PER_ARRAY for array in seq.values())


class Decodable(Protocol):
    """What `SeqReader` asks of a dataset. `Dataset` documents each member."""

    options: DatasetOptions

    @property
    def name(self) -> str: ...
    @property
    def prefetch_depth(self) -> int: ...
    def _read_validated_seq(self, index: int) -> Seq: ...


class SeqReader(ProcessLocal):
    """Reads a dataset's sequences by corpus index: from the cache, from a worker process, or in this process."""

    def __init__(self) -> None:
        self.pool = WorkerPool()
        self.gives_lengths = False
        """Whether the dataset has no index of lengths, so that planning has to decode its sequences."""
        self.iterator: Callable[[], Any] = lambda: None
        """A weak reference to the latest iterator that `batches` has made over the dataset."""
        self.reset()

    def reset(self, *, keep_seqs: bool = False) -> None:
        """Forget pending calls and, unless `keep_seqs`, the cache. Workers will get a new copy of the dataset."""
        if not keep_seqs:
            self.cache = SeqCache()
        self._calls: dict[Worker, deque[list[int]]] = {}
        self._worker_of: dict[int, Worker] = {}

    def prefetch(self, corpus: Decodable, indices: Iterable[int]) -> None:
        """Send the sequences that are neither cached nor pending to the workers, round-robin and in small groups."""
        count = corpus.options.num_workers
        if not count:
            return
        new = [
            index for index in dict.fromkeys(indices) if index not in self.cache.seqs and index not in self._worker_of
        ]
        if new and not self._calls:
            workers = self.pool.idle_workers(count, f'dataset "{corpus.name}"')
            for worker in workers:
                worker.submit(_set_corpus, corpus)
            self._calls = {worker: deque([[]]) for worker in workers}
        size = min(len(new) // count + 1, _SEQS_PER_CALL)
        for first in range(0, len(new), size):
            group = new[first : first + size]
            worker = next(iter(self._calls))
            worker.submit(_decode, group)
            self._calls[worker] = self._calls.pop(worker)  # moves it to the end of the dict
            self._calls[worker].append(group)
            self._worker_of.update(dict.fromkeys(group, worker))

    def read(self, corpus: Decodable, indices: Sequence[int]) -> Iterator[Seq]:
        """Yield the sequences at `indices`, and keep the workers ahead. An error stops the workers."""
        step = max(corpus.prefetch_depth, 1)
        try:
            for position, index in enumerate(indices):
                if corpus.options.num_workers and position % step == 0:
                    self.prefetch(corpus, indices[position : position + 2 * step])
                yield self.cache.seqs.get(index) or self._fetch(corpus, index)
        except (Exception, KeyboardInterrupt):
            self.close()
            raise

    def _fetch(self, corpus: Decodable, index: int) -> Seq:
        """Decode one sequence or wait for its worker, and cache it."""
        if not corpus.options.num_workers:
            seq = corpus._read_validated_seq(index)
            self.cache.put(index, seq)
            return seq
        self.prefetch(corpus, [index])
        worker = self._worker_of[index]
        seqs: dict[int, Seq] = {}
        while index not in seqs:
            seqs = dict(zip(self._calls[worker].popleft(), worker.result(), strict=True))
            for number, seq in seqs.items():
                del self._worker_of[number]
                self.cache.put(number, seq)
        return seqs[index]

    def close(self) -> None:
        self.pool.close()
        self.reset()


def _set_corpus(state: dict[str, Any], corpus: Decodable) -> list[Seq]:
    """Keep a copy of the dataset in a worker's state."""
    state["corpus"] = corpus
    return []


def _decode(state: dict[str, Any], indices: list[int]) -> list[Seq]:
    """Decode some sequences in a worker."""
    return [state["corpus"]._read_validated_seq(index) for index in indices]
