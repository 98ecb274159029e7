"""Plan an epoch's batches from lengths alone: chunk, add context, filter, pack."""

import dataclasses
import itertools
import logging
import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

import numpy as np

from tfengine.data.batching.batch import Batch, ResumePoint, Segments
from tfengine.data.batching.chunker import Chunker
from tfengine.data.batching.packing import pack_frames, pack_rows
from tfengine.data.options.batch_options import LIMITS, BatchOptions
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.placement import Placement
from tfengine.errors import DataError, OptionError, nearest, suggest
from tfengine.tensor import Tensor

logger = logging.getLogger("tfengine.data")
_MAX_NAMED = 5


class Source(Protocol):
    """What planning needs of a dataset."""

    options: DatasetOptions
    placement: Placement
    old_pass: tuple[int, int] | None

    @property
    def shards_itself(self) -> bool: ...
    def finish_old_pass(self, epoch: int, num_ranks: int) -> None: ...
    def init_seq_order(self, epoch: int | None) -> bool: ...
    @property
    def name(self) -> str: ...
    @property
    def seed(self) -> int: ...
    @property
    def epoch(self) -> int | None: ...
    def get_data_keys(self) -> list[str]: ...
    def tensor(self, key: str) -> Tensor: ...
    def count_up_to(self, most: int) -> int: ...
    def get_tag(self, seq_idx: int) -> str: ...
    def get_complete_frac(self, seq_idx: int) -> float: ...
    def describe_seq(self, seq_idx: int) -> str: ...
    def length_blocks(self, first: int) -> Iterator[Segments]: ...


class _Draws:
    """The planner's random numbers, counted, so that a later planner can take up the stream at any sequence."""

    def __init__(self, seed: int, used: int) -> None:
        self._random, self.used = random.Random(seed), 0
        self._firsts: deque[tuple[int, int]] = deque()
        for _ in range(used):
            self.draw(-1)

    def draw(self, seq_idx: int) -> float:
        if not self._firsts or self._firsts[-1][0] != seq_idx:
            self._firsts.append((seq_idx, self.used))
        self.used += 1
        return self._random.random()

    def used_before(self, seq_idx: int) -> int:
        while self._firsts and self._firsts[0][0] < seq_idx:
            self._firsts.popleft()
        return self._firsts[0][1] if self._firsts else self.used


class Planner:
    """Iterating plans the dataset's current epoch, lazily, and with the same result each time."""

    def __init__(self, dataset: Source, options: BatchOptions) -> None:
        self.dataset = dataset
        self.options = options
        self._logged: set[str] = set()

    def __iter__(self) -> Iterator[Batch]:
        return self.batches_from(ResumePoint())

    def batches_from(self, mark: ResumePoint) -> Iterator[Batch]:
        draws = _Draws(self.dataset.seed, mark.draws)
        for batch in self._packed(mark, draws):
            yield dataclasses.replace(batch, draws=draws.used_before(batch.start_seq)) if draws.used else batch

    def _packed(self, mark: ResumePoint, draws: _Draws) -> Iterator[Batch]:
        if not self.dataset.count_up_to(1):
            return
        self._warn_of_idle_options()
        options, blocks = self.options, self.dataset.length_blocks(mark.seq_idx)
        blocks = self._kept_segments(blocks, draws)
        if not options.recurrent_net and options.used_data_keys:
            blocks = map(self._used_keys, blocks)
        first = next(blocks, None)
        if first is None:
            return
        blocks = itertools.chain([self._rest(first, mark) if mark.frames else first], blocks)
        batch_size = options.column("batch_size", first.keys)
        if options.recurrent_net:
            yield from pack_rows(blocks, batch_size, options.column("max_pad_size", first.keys), options.max_rows)
        else:
            # A key without a limit must still be cut where the others are.
            batch_size = np.where(np.isinf(batch_size), batch_size.min(), batch_size)
            yield from pack_frames(blocks, batch_size, options.max_rows, allows_gaps=not options.used_data_keys)

    def _used_keys(self, segments: Segments) -> Segments:
        """A longer key that nothing reads must not part the joined frames of the others."""
        if not (keys := tuple(key for key in segments.keys if key in (self.options.used_data_keys or ()))):
            return segments
        rows = [segments.keys.index(key) for key in keys]
        return Segments(keys, segments.seq_idx, segments.start[rows], segments.length[rows], segments.total[rows])

    def _rest(self, segments: Segments, mark: ResumePoint) -> Segments:
        """Without the chunks or frames of the marked sequence that lie before the mark."""
        frames = np.array([[(mark.frames or {}).get(key, 0)] for key in segments.keys])
        behind = np.where(segments.seq_idx == mark.seq_idx, frames - segments.start, 0)
        if self.options.recurrent_net:
            return segments[np.flatnonzero((behind <= 0).all(axis=0))]
        behind = np.clip(behind, 0, segments.length)
        return dataclasses.replace(segments, start=segments.start + behind, length=segments.length - behind)

    def _kept_segments(self, blocks: Iterator[Segments], draws: _Draws) -> Iterator[Segments]:
        chunker = self._chunker() if self.options.recurrent_net else None
        varying = chunker is not None and self.dataset.options.chunking_variance > 0
        counts: Counter[str] = Counter()
        oversize: list[str] = []
        # Chunk sizes and drops take turns in one random stream, which forces a sequence at a time.
        for segments in _one_by_one(blocks) if varying else blocks:
            if chunker:
                segments = chunker.cut(segments, draws.draw(int(segments.seq_idx[0])) if varying else None)
            segments = self._within_limits(self._with_context(segments), counts)
            if self.options.seq_drop or varying:
                segments = segments[np.array(list(map(draws.draw, segments.seq_idx.tolist()))) >= self.options.seq_drop]
            if self.options.recurrent_net:
                self._note_oversize(segments, counts, oversize)
            yield segments
        self._report(counts, oversize, chunker)

    def _chunker(self) -> Chunker | None:
        chunking, keys = self.dataset.options.chunks(), self.dataset.get_data_keys()
        if not chunking:
            return None
        untimed = [key for key in keys if not self.dataset.tensor(key).dynamic_dims]
        used = [key for key in keys if key in (self.options.used_data_keys or ())]
        try:
            return Chunker(chunking, used or keys, untimed, self.dataset.describe_seq)
        except OptionError as error:
            raise DataError(f'dataset "{self.dataset.name}", {error}') from None

    def _with_context(self, segments: Segments) -> Segments:
        if not (context := self.dataset.options.context()):
            return segments
        left, right = np.array([context.get(key, (0, 0)) for key in segments.keys]).T[:, :, None]
        return dataclasses.replace(segments, start=segments.start - left, length=segments.length + left + right)

    def _within_limits(self, segments: Segments, counts: Counter[str]) -> Segments:
        lengths = segments.length
        if not self.options.recurrent_net and (chunking := self.dataset.options.chunks()):
            lengths = np.minimum(lengths, chunking.sizes(segments.keys))  # the limit is meant for chunks
        long = (lengths > self.options.column("max_seq_length", segments.keys)).any(axis=0)
        short = (segments.length < self.options.column("min_seq_length", segments.keys)).any(axis=0) & ~long
        counts.update(all=len(segments), max_seq_length=int(long.sum()), min_seq_length=int(short.sum()))
        return segments[np.flatnonzero(~(long | short))]

    def _note_oversize(self, segments: Segments, counts: Counter[str], named: list[str]) -> None:
        over = segments.length > self.options.column("batch_size", segments.keys)
        columns = np.flatnonzero(over.any(axis=0))
        counts["batch_size"] += len(columns)
        for column in columns[: _MAX_NAMED - len(named)]:
            row = over[:, column].argmax()
            tag = self.dataset.get_tag(segments.seq_idx[column])
            named.append(f'"{tag}" ({segments.length[row, column]} frames of "{segments.keys[row]}")')
        if len(columns):
            # Said at once, since that batch may well end the run for lack of memory.
            self._log(f"sequence {named[0]} exceeds batch_size, and gets a batch of its own.")

    def _report(self, counts: Counter[str], oversize: list[str], chunker: Chunker | None) -> None:
        unit = "chunks" if chunker else "sequences"
        for name in ("max_seq_length", "min_seq_length"):
            if counts[name]:
                self._log(f"{name} left out {counts[name]} of {counts['all']} {unit}.")
        if counts["batch_size"] > 1:
            more = ", ..." if counts["batch_size"] > len(oversize) else "."
            self._log(f"{counts['batch_size']} {unit} exceed batch_size: {', '.join(oversize)}{more}")

    def _warn_of_idle_options(self) -> None:
        keys = self.dataset.get_data_keys()
        per_key = {name: self.options.limit(name) for name in LIMITS}
        for name, value in {**per_key, "context_window": self.dataset.options.context()}.items():
            if not isinstance(value, Mapping):
                continue
            for key in value:
                if key not in keys and (meant := nearest(key, set(keys) - set(value), cutoff=0.75)):
                    raise DataError(
                        f'dataset "{self.dataset.name}": {name} names the key "{key}", which it lacks. '
                        f'Did you mean "{meant}"?'
                    )
                if key not in keys:  # the same limits may serve data with and without targets
                    self._log(f'{name} names the key "{key}", which this dataset lacks. {suggest(key, keys)}')
        if not self.options.recurrent_net and self.dataset.options.chunks():
            self._log("frames are joined across sequences and cut at batch_size, so chunking does not apply.")

    def _log(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.warning('dataset "%s": %s', self.dataset.name, message)


def _one_by_one(blocks: Iterable[Segments]) -> Iterator[Segments]:
    return (block[index : index + 1] for block in blocks for index in range(len(block)))
