"""Group segments into batches, greedily and in order. Each limit is an array [keys, 1]."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfengine.data.batching.batch import Batch, Segments
from tfengine.data.ragged import Array


def pack_rows(blocks: Iterable[Segments], batch_size: Array, max_pad: Array, max_seqs: float) -> Iterator[Batch]:
    """Yield batches with a row for each segment. A batch ends before the segment that would exceed a limit."""
    waiting: Segments | None = None
    lookahead = 16
    for block in blocks:
        waiting = Segments.join([waiting, block]) if waiting else block
        while waiting:
            count = _count_fitting(waiting.length[:, :lookahead], batch_size, max_pad, max_seqs)
            if count == len(waiting):
                break  # the next block may add to this batch
            if count < lookahead:
                yield Batch(waiting[:count])
                waiting = waiting[count:]
            lookahead = 2 * count
    if waiting:
        yield Batch(waiting)


def _count_fitting(lengths: Array, batch_size: Array, max_pad: Array, max_seqs: float) -> int:
    """Return how many of the first segments, with `lengths` [keys, n], fit into one batch."""
    padded = np.maximum.accumulate(lengths, axis=1) * np.arange(1, lengths.shape[1] + 1)
    over = (padded > batch_size) | (padded - lengths.cumsum(axis=1) > max_pad)
    # Both measures only grow, so the segments that fit are the first ones. The first is always taken.
    fitting = int(np.count_nonzero(~over.any(axis=0)))
    return int(min(max(fitting, 1), max_seqs))


def pack_frames(
    blocks: Iterable[Segments], batch_size: Array, max_seqs: float, *, allows_gaps: bool
) -> Iterator[Batch]:
    """Yield batches with a single row of concatenated sequences, which are cut where the batch is full.

    A batch ends once it has one sequence more than `max_seqs`, which gives RETURNN's batches. It also ends after a
    segment whose keys differ in length. With `allows_gaps`, the shorter keys are padded with zeros instead.
    """
    limits = [int(min(limit, 2**62)) for limit in batch_size[:, 0]]
    filled = [0] * len(limits)
    segments: list[list[int]] = []
    for block in blocks:
        columns = (block.seq_idx, block.start.T, (block.start + block.length).T, block.total.T)
        for seq_idx, start, end, total in zip(*(column.tolist() for column in columns), strict=True):
            while max(start) < max(end):
                taken = [min(e - s, limit - f) for s, e, limit, f in zip(start, end, limits, filled, strict=True)]
                offset = max(filled)
                segments.append([seq_idx, offset, *start, *taken, *total])
                start = [first + count for first, count in zip(start, taken, strict=True)]
                filled = [offset + count for count in taken]
                is_full = seq_idx - segments[0][0] >= max_seqs or any(map(int.__ge__, filled, limits))
                if is_full or (not allows_gaps and min(taken) < max(taken)):
                    yield _joined_batch(block.keys, segments)
                    segments, filled = [], [0] * len(limits)
    if segments:
        yield _joined_batch(block.keys, segments)


def _joined_batch(keys: tuple[str, ...], segments: list[list[int]]) -> Batch:
    """Build a batch from one list for each segment: seq_idx, offset, and then each key's start, length and total."""
    table = np.array(segments, np.int64).T
    return Batch(Segments(keys, table[0], *table[2:].reshape(3, len(keys), -1)), offsets=table[1])
