"""Plan an epoch's batches from lengths alone: chunk, add context, filter, pack."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import math
import random
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from tfengine.data.batching.batch import Batch, ResumePoint, Segments
from tfengine.data.batching.chunker import Chunker
from tfengine.data.batching.packing import pack_frames, pack_rows
from tfengine.data.options.batch_options import LIMITS, BatchOptions
from tfengine.data.options.dataset_options import DatasetOptions
from tfengine.data.placement import Placement
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError, nearest, suggest
from tfengine.tensor import Tensor

logger = logging.getLogger("tfengine.data")
_MAX_NAMED = 5


class Plannable(Protocol):
    """What planning asks of a dataset. `Dataset` documents each member."""

    options: DatasetOptions
    placement: Placement
    old_pass: tuple[int, int] | None

    @property
    def shards_itself(self) -> bool: ...
    @property
    def counts_vectors_as_one(self) -> bool: ...
    def finish_old_pass(self, epoch: int, num_ranks: int) -> None: ...
    def init_seq_order(self, epoch: int | None) -> bool: ...
    @property
    def name(self) -> str: ...
    @property
    def seed(self) -> int: ...
    @property
    def epoch(self) -> int | None: ...
    @property
    def knows_num_seqs(self) -> bool: ...
    def get_data_keys(self) -> list[str]: ...
    def tensor(self, key: str) -> Tensor: ...
    def count_up_to(self, most: int) -> int: ...
    def get_tag(self, seq_idx: int) -> str: ...
    def get_complete_frac(self, seq_idx: int) -> float: ...
    def describe_seq(self, seq_idx: int) -> str: ...
    def length_blocks(self, first: int) -> Iterator[Segments]: ...


class Planner:
    """Plans the batches of a dataset's current epoch. Iteration is lazy, and gives the same batches each time."""

    def __init__(self, dataset: Plannable, options: BatchOptions) -> None:
        self.dataset = dataset
        self.options = options
        self._logged: set[str] = set()

    def __iter__(self) -> Iterator[Batch]:
        return self.batches_from(ResumePoint())

    def batches_from(self, point: ResumePoint) -> Iterator[Batch]:
        """Yield the planned batches from `point` on."""
        rng = _CountedRandom(self.dataset.seed, point.draws)
        for batch in self._plan(point, rng):
            yield dataclasses.replace(batch, draws=rng.used_before(batch.start_seq)) if rng.used else batch

    def count_from(self, point: ResumePoint) -> int:
        """Return the number of batches from `point` on. If only `max_seqs` ends a batch, this needs no lengths."""
        options = self.options
        has_limits = options.max_pad_size is not None or any(options.limit(name) for name in LIMITS)
        if has_limits or options.seq_drop or not options.recurrent_net or self.dataset.options.chunks():
            return sum(1 for _ in self.batches_from(point))
        return math.ceil((self.dataset.count_up_to(sys.maxsize) - point.seq_idx) / options.max_rows)

    def _plan(self, point: ResumePoint, rng: _CountedRandom) -> Iterator[Batch]:
        """Run the steps of planning in order: read lengths, chunk and filter, skip to `point`, and pack."""
        if not self.dataset.count_up_to(1):
            return
        self._check_option_keys()
        options, blocks = self.options, self.dataset.length_blocks(point.seq_idx)
        blocks = self._chunk_and_filter(blocks, rng)
        if not options.recurrent_net and options.used_data_keys:
            blocks = map(self._keep_used_keys, blocks)
        first = next(blocks, None)
        if first is None:
            return
        blocks = itertools.chain([self._skip_to(first, point) if point.frames else first], blocks)
        if options.recurrent_net:
            batch_size = self._most("batch_size", first.keys)
            yield from pack_rows(blocks, batch_size, options.column("max_pad_size", first.keys), options.max_rows)
        else:
            batch_size = options.column("batch_size", first.keys)
            # A key without a limit must still be cut where the others are.
            batch_size = np.where(np.isinf(batch_size), batch_size.min(), batch_size)
            yield from pack_frames(blocks, batch_size, options.max_rows, allows_gaps=not options.used_data_keys)

    def _most(self, name: str, keys: Sequence[str]) -> Array:
        """Return a maximum of frames in the unit of the lengths, [len(keys), 1]. A vector's length is its size."""
        limit = self.options.column(name, keys)
        if self.dataset.counts_vectors_as_one:
            for key in set(keys).intersection(self.dataset.get_data_keys()):
                if not (tensor := self.dataset.tensor(key)).dynamic_dims and tensor.shape:
                    limit[keys.index(key)] *= tensor.shape[0] or 1
        return limit

    def _chunk_and_filter(self, blocks: Iterator[Segments], rng: _CountedRandom) -> Iterator[Segments]:
        """Chunk each block of sequences, add context, and apply the length limits and `seq_drop`."""
        chunker = self._make_chunker() if self.options.recurrent_net else None
        varying = chunker is not None and self.dataset.options.chunking_variance > 0
        counts: Counter[str] = Counter()
        oversize: list[str] = []
        # Chunk sizes and drops use the same random numbers in turn, so sequences are processed one at a time.
        if varying:
            blocks = _one_by_one(blocks)
        for segments in blocks:
            if chunker:
                segments = chunker.cut(segments, rng.sample(int(segments.seq_idx[0])) if varying else None)
            segments = self._filter_by_length(self._add_context(segments), counts)
            if self.options.seq_drop or varying:
                segments = segments[np.array(list(map(rng.sample, segments.seq_idx.tolist()))) >= self.options.seq_drop]
            if self.options.recurrent_net:
                self._note_oversize(segments, counts, oversize)
            yield segments
        self._report(counts, oversize, chunker)

    def _make_chunker(self) -> Chunker | None:
        chunking, keys = self.dataset.options.chunks(), self.dataset.get_data_keys()
        if not chunking:
            return None
        untimed = [key for key in keys if not self.dataset.tensor(key).dynamic_dims]
        used = [key for key in keys if key in (self.options.used_data_keys or ())]
        try:
            return Chunker(chunking, used or keys, untimed, self.dataset.describe_seq)
        except OptionError as error:
            raise DataError(f'dataset "{self.dataset.name}", {error}') from None

    def _add_context(self, segments: Segments) -> Segments:
        """Widen each segment by `context_window`."""
        context = self.dataset.options.context()
        if not context:
            return segments
        left, right = np.array([context.get(key, (0, 0)) for key in segments.keys]).T[:, :, None]
        return dataclasses.replace(segments, start=segments.start - left, length=segments.length + left + right)

    def _filter_by_length(self, segments: Segments, counts: Counter[str]) -> Segments:
        """Drop the segments outside `min_seq_length` and `max_seq_length`, and add their number to `counts`."""
        lengths = segments.length
        if not self.options.recurrent_net and (chunking := self.dataset.options.chunks()):
            lengths = np.minimum(lengths, chunking.sizes(segments.keys))  # the limit is meant for chunks
        long = (lengths > self._most("max_seq_length", segments.keys)).any(axis=0)
        short = (segments.length < self.options.column("min_seq_length", segments.keys)).any(axis=0) & ~long
        counts.update(all=len(segments), max_seq_length=int(long.sum()), min_seq_length=int(short.sum()))
        return segments[np.flatnonzero(~(long | short))]

    def _note_oversize(self, segments: Segments, counts: Counter[str], named: list[str]) -> None:
        """Count the segments that exceed `batch_size`, and add the first few to `named`."""
        over = segments.length > self._most("batch_size", segments.keys)
        columns = np.flatnonzero(over.any(axis=0))
        counts["batch_size"] += len(columns)
        for column in columns[: _MAX_NAMED - len(named)]:
            row = over[:, column].argmax()
            tag = self.dataset.get_tag(segments.seq_idx[column])
            named.append(f'"{tag}" ({segments.length[row, column]} frames of "{segments.keys[row]}")')
        if len(columns):
            # Warn right away, since that batch may run out of memory before the report at the end.
            self._warn_once(f"sequence {named[0]} exceeds batch_size, and gets a batch of its own.")

    def _keep_used_keys(self, segments: Segments) -> Segments:
        """Drop the keys that nothing reads, so that a longer one does not put gaps between the frames of the others."""
        keys = tuple(key for key in segments.keys if key in (self.options.used_data_keys or ()))
        if not keys:
            return segments
        rows = [segments.keys.index(key) for key in keys]
        return Segments(keys, segments.seq_idx, segments.start[rows], segments.length[rows], segments.total[rows])

    def _skip_to(self, segments: Segments, point: ResumePoint) -> Segments:
        """Drop the chunks or frames of the resumed sequence that lie before `point`."""
        frames = np.array([[(point.frames or {}).get(key, 0)] for key in segments.keys])
        before_point = np.where(segments.seq_idx == point.seq_idx, frames - segments.start, 0)
        if self.options.recurrent_net:
            return segments[np.flatnonzero((before_point <= 0).all(axis=0))]
        before_point = np.clip(before_point, 0, segments.length)
        return dataclasses.replace(segments, start=segments.start + before_point, length=segments.length - before_point)

    def _report(self, counts: Counter[str], oversize: list[str], chunker: Chunker | None) -> None:
        """Log how many sequences were left out or exceed `batch_size`."""
        unit = "chunks" if chunker else "sequences"
        for name in ("max_seq_length", "min_seq_length"):
            if counts[name]:
                self._warn_once(f"{name} left out {counts[name]} of {counts['all']} {unit}.")
        if counts["batch_size"] > 1:
            more = ", ..." if counts["batch_size"] > len(oversize) else "."
            self._warn_once(f"{counts['batch_size']} {unit} exceed batch_size: {', '.join(oversize)}{more}")

    def _check_option_keys(self) -> None:
        """Refuse a misspelt key in a per-key option, and warn of options that have no effect."""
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
                    self._warn_once(f'{name} names the key "{key}", which this dataset lacks. {suggest(key, keys)}')
        if not self.options.recurrent_net and self.dataset.options.chunks():
            self._warn_once("frames are joined across sequences and cut at batch_size, so chunking does not apply.")

    def _warn_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logger.warning('dataset "%s": %s', self.dataset.name, message)


class _CountedRandom:
    """The planner's random numbers. They are counted, so that a resumed plan can continue at any sequence."""

    def __init__(self, seed: int, used: int) -> None:
        self._random, self.used = random.Random(seed), 0
        self._firsts: deque[tuple[int, int]] = deque()
        for _ in range(used):
            self.sample(-1)

    def sample(self, seq_idx: int) -> float:
        """Return the next number from [0, 1), and note that it was used for this sequence."""
        if not self._firsts or self._firsts[-1][0] != seq_idx:
            self._firsts.append((seq_idx, self.used))
        self.used += 1
        return self._random.random()

    def used_before(self, seq_idx: int) -> int:
        """Return how many numbers were used before this sequence. Call it with rising `seq_idx`."""
        while self._firsts and self._firsts[0][0] < seq_idx:
            self._firsts.popleft()
        return self._firsts[0][1] if self._firsts else self.used


def _one_by_one(blocks: Iterable[Segments]) -> Iterator[Segments]:
    return (block[index : index + 1] for block in blocks for index in range(len(block)))
