"""A planned batch: which frames of which sequences it has, but no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array


@dataclass(frozen=True, slots=True, eq=False)
class Segments:
    """Ranges of frames from n sequences. Each is a whole sequence, a chunk, or the part that fits into a batch.

    `seq_idx` is [n]. `start`, `length` and `total` are [len(keys), n]. `total` is the length of the whole sequence, or
    -1 for a key that counts towards the limits but cannot be read. Context may reach past both ends of a sequence.
    """

    keys: tuple[str, ...]
    seq_idx: Array
    start: Array
    length: Array
    total: Array

    @classmethod
    def of_whole_seqs(cls, seq_idx: Array, lengths: Mapping[str, Array]) -> Segments:
        """Return one segment for each of the sequences `seq_idx` [n], given each key's `lengths` [n]."""
        total = np.array(list(lengths.values()), np.int64)
        return cls(tuple(lengths), seq_idx, np.zeros_like(total), total, total)

    @classmethod
    def join(cls, parts: Sequence[Segments]) -> Segments:
        """Concatenate several `Segments` with the same keys."""
        columns = zip(*((part.seq_idx, part.start, part.length, part.total) for part in parts), strict=True)
        return cls(parts[0].keys, *(np.concatenate(arrays, axis=-1) for arrays in columns))

    def __len__(self) -> int:
        return len(self.seq_idx)

    def __getitem__(self, at: slice | Array) -> Segments:
        return Segments(self.keys, self.seq_idx[at], self.start[:, at], self.length[:, at], self.total[:, at])


@dataclass(frozen=True)
class ResumePoint:
    """Where a batch begins, so that planning can resume there without looking at earlier sequences.

    `frames` has the first frame of each key, and `draws` is the `Batch.draws`. Provider states store the field names.
    """

    seq_idx: int = 0
    frames: Mapping[str, int] | None = None
    draws: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """One planned batch. Each segment has its own row, unless `offsets` [n] places them all in a single row."""

    segments: Segments
    offsets: Array | None = None
    draws: int = 0
    """How many random numbers the planner had used before it came to the first sequence."""

    @property
    def seq_idx(self) -> Array:
        """The position in the epoch of each segment's sequence: an integer array ``[n]``."""
        return self.segments.seq_idx

    @property
    def start_seq(self) -> int:
        return int(self.seq_idx[0])

    @property
    def resume_point(self) -> ResumePoint:
        frames = dict(zip(self.segments.keys, self.segments.start[:, 0].tolist(), strict=True))
        return ResumePoint(self.start_seq, frames, self.draws)

    @property
    def end_seq(self) -> int:
        return int(self.seq_idx[-1]) + 1

    @property
    def num_slices(self) -> int:
        """The number of rows, which is the size of the batch axis."""
        return len(self.segments) if self.offsets is None else 1

    def lengths(self, key: str) -> Array:
        """Return the key's number of frames in each row: an integer array ``[num_slices]``."""
        length = self.segments.length[self.segments.keys.index(key)]
        if self.offsets is None:
            return length
        return np.max(self.offsets + length, where=length > 0, initial=0, keepdims=True)
