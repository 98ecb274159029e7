"""Decode each sequence once: hold it from planning, which needs its lengths, until its batch is filled."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.ragged import Seq
from tfengine.data.workers.pickling import ProcessLocal
from tfengine.data.workers.processes import Worker, WorkerPool

MAX_CACHED_BYTES = 256 << 20
_BYTES_PER_ARRAY = 300
_SEQS_PER_CALL = 8


class SeqCache:
    """Sequences by number. Past the limit, the oldest go."""

    def __init__(self) -> None:
        self.seqs: OrderedDict[int, Seq] = OrderedDict()
        self.limit: float = MAX_CACHED_BYTES
        self._bytes = 0
        self._in_use: set[int] = set()

    def put(self, number: int, seq: Seq) -> None:
        self._drop(number)
        self.seqs[number] = seq
        self._bytes += _size(seq)
        while self._bytes > self.limit and len(self.seqs) > 1:
            self._drop(next(iter(self.seqs)))

    def start_batch(self, numbers: Iterable[int]) -> None:
        """Let go of the batch before, except for sequences whose chunks go on in this one."""
        before, self._in_use = self._in_use, set(numbers)
        for number in before - self._in_use if self.limit < math.inf else ():
            self._drop(number)

    def _drop(self, number: int) -> None:
        self._bytes -= _size(self.seqs.pop(number, {}))


def _size(seq: Seq) -> int:
    return sum(array.nbytes + _BYTES_PER_ARRAY for array in seq.values())


class Corpus(Protocol):
    """What reading needs of a dataset."""

    options: DatasetOptions

    @property
    def name(self) -> str: ...
    @property
    def prefetch_depth(self) -> int: ...
    def _read_validated_seq(self, index: int) -> Seq: ...


class SeqReader(ProcessLocal):
    """Gives the sequences of a corpus by index. Workers, if there are any, decode those that were announced."""

    def __init__(self) -> None:
        self.pool = WorkerPool()
        self.gives_lengths = False
        """Whether the corpus has turned out to need decoding for its lengths."""
        self.reset()

    def reset(self, *, keep_seqs: bool = False) -> None:
        """The corpus has changed, so the workers need a new copy."""
        if not keep_seqs:
            self.cache = SeqCache()
        self._calls: dict[Worker, deque[list[int]]] = {}
        self._worker_of: dict[int, Worker] = {}

    def prefetch(self, corpus: Corpus, indices: Iterable[int]) -> None:
        count = corpus.options.num_workers
        if not count:
            return
        new = [
            index for index in dict.fromkeys(indices) if index not in self.cache.seqs and index not in self._worker_of
        ]
        if new and not self._calls:
            workers = self.pool.idle_workers(count, f'dataset "{corpus.name}"')
            for worker in workers:
                worker.submit(_adopt, corpus)
            self._calls = {worker: deque([[]]) for worker in workers}
        size = min(len(new) // count + 1, _SEQS_PER_CALL)
        for first in range(0, len(new), size):
            group = new[first : first + size]
            worker = next(iter(self._calls))
            worker.submit(_decode, group)
            self._calls[worker] = self._calls.pop(worker)  # to the end of the line
            self._calls[worker].append(group)
            self._worker_of.update(dict.fromkeys(group, worker))

    def read(self, corpus: Corpus, indices: Sequence[int]) -> Iterator[Seq]:
        step = max(corpus.prefetch_depth, 1)
        try:
            for position, index in enumerate(indices):
                if corpus.options.num_workers and position % step == 0:
                    self.prefetch(corpus, indices[position : position + 2 * step])
                yield self.cache.seqs.get(index) or self._fetch(corpus, index)
        except (Exception, KeyboardInterrupt):
            self.close()
            raise

    def _fetch(self, corpus: Corpus, index: int) -> Seq:
        if not corpus.options.num_workers:
            self.cache.put(index, seq := corpus._read_validated_seq(index))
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


def _adopt(state: dict[str, Any], corpus: Corpus) -> list[Seq]:
    state["corpus"] = corpus
    return []


def _decode(state: dict[str, Any], indices: list[int]) -> list[Seq]:
    return [state["corpus"]._read_validated_seq(index) for index in indices]
