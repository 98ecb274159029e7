"""Planned batches: which frames of which sequences, but no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data.ragged import Array


@dataclass(frozen=True, slots=True, eq=False)
class Segments:
    """Stretches of sequences: whole ones, chunks, or what fits into a batch. Each is one column of the arrays.

    `start`, `length` and `total` have a row for each key. `total` is the length of the whole sequence, or -1 for
    a key that counts towards the limits but cannot be read. Context may reach past both ends of a sequence.
    """

    keys: tuple[str, ...]
    seq_idx: Array
    start: Array
    length: Array
    total: Array

    @classmethod
    def of_whole_seqs(cls, seq_idx: Array, lengths: Mapping[str, Array]) -> Segments:
        total = np.array(list(lengths.values()), np.int64)
        return cls(tuple(lengths), seq_idx, np.zeros_like(total), total, total)

    @classmethod
    def join(cls, parts: Sequence[Segments]) -> Segments:
        columns = zip(*((part.seq_idx, part.start, part.length, part.total) for part in parts), strict=True)
        return cls(parts[0].keys, *(np.concatenate(arrays, axis=-1) for arrays in columns))

    def __len__(self) -> int:
        return len(self.seq_idx)

    def __getitem__(self, at: slice | Array) -> Segments:
        return Segments(self.keys, self.seq_idx[at], self.start[:, at], self.length[:, at], self.total[:, at])


@dataclass(frozen=True)
class ResumePoint:
    """Where a batch begins. Planning can start there, with no look at the sequences before."""

    seq_idx: int = 0
    frames: Mapping[str, int] | None = None
    draws: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Each segment has a row of its own; or, given `offsets`, they share one row and begin at those frames."""

    segments: Segments
    offsets: Array | None = None
    draws: int = 0
    """How many random numbers the planner had used before it came to the first sequence."""

    @property
    def seq_idx(self) -> Array:
        """For each segment, the position of its sequence in the epoch."""
        return self.segments.seq_idx

    @property
    def start_seq(self) -> int:
        return int(self.seq_idx[0])

    @property
    def mark(self) -> ResumePoint:
        frames = dict(zip(self.segments.keys, self.segments.start[:, 0].tolist(), strict=True))
        return ResumePoint(self.start_seq, frames, self.draws)

    @property
    def end_seq(self) -> int:
        return int(self.seq_idx[-1]) + 1

    @property
    def num_slices(self) -> int:
        """The size of the batch axis."""
        return len(self.segments) if self.offsets is None else 1

    def lengths(self, key: str) -> Array:
        """The frames in each row."""
        length = self.segments.length[self.segments.keys.index(key)]
        if self.offsets is None:
            return length
        return np.max(self.offsets + length, where=length > 0, initial=0, keepdims=True)
