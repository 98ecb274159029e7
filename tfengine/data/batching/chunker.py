"""Cut sequences into chunks, with a size and a step for each key."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from tfengine.data.batching.batch import Segments
from tfengine.data.options.chunking import Chunking, per_key_column
from tfengine.data.ragged import Array, Spans
from tfengine.errors import DataError, OptionError


class Chunker:
    """Cuts sequences into chunks. Each chunk repeats the `untimed` keys, and any other key with a single frame.

    `place_of` names a sequence for an error message. Sizes and steps are held as [keys, 1], and lengths as [keys, n].
    """

    def __init__(
        self, chunking: Chunking, keys: Collection[str], untimed: Collection[str], place_of: Callable[[int], str]
    ) -> None:
        self._keys = sorted(keys, key=lambda key: (key != "data", key))
        self._place_of = place_of
        self._variance = chunking.variance
        for option in (chunking.size, chunking.step):
            missing = set(keys) - {*option, *untimed} if isinstance(option, Mapping) else None
            if missing:
                raise OptionError(
                    "chunking", f'has no entry for the key "{min(missing)}". Add one; a step of 0 keeps the key whole.'
                )
        self._size, self._step, self._min_size = (
            per_key_column(option, self._keys) for option in (chunking.size, chunking.step, chunking.min_size)
        )
        self._step[[key in untimed for key in self._keys]] = 0
        self._cut_keys = [row for row in range(len(self._keys)) if self._step[row, 0]]
        if not self._cut_keys:
            raise OptionError("chunking", f"none of {self._keys} has a time axis and a step. Give one of them a step.")
        # As in RETURNN, a key with a size of its own counts towards the batch limits even if nothing uses it.
        sizes = chunking.size if isinstance(chunking.size, Mapping) else {}
        self._unused = {key: size for key, size in sizes.items() if key not in self._keys}

    def cut(self, seqs: Segments, sample: float | None = None) -> Segments:
        """Return the chunks of whole sequences. `sample`, from [0, 1), times the variance shrinks their size."""
        total = seqs.total[[seqs.keys.index(key) for key in self._keys]]
        size, step = (self._size, self._step) if sample is None else self._scale_sizes(1.0 - sample * self._variance)
        reference = self._reference_keys(total)
        uncut = (total <= 1) | (step == 0)
        uncut[reference, np.arange(len(seqs))] = False
        self._check_alignment(seqs.seq_idx, total, step, uncut, reference)
        counts = self._count_chunks(total, step, uncut)
        number = Spans(np.zeros_like(counts), counts).rows()
        total, uncut = np.repeat(total, counts, axis=1), np.repeat(uncut, counts, axis=1)
        start = np.where(uncut, 0, number * step)
        length = np.where(uncut, total, np.minimum(size, total - start))
        unused = np.array(list(self._unused.values()), np.int64)[:, None].repeat(len(number), axis=1)
        return Segments(
            (*self._keys, *self._unused),
            np.repeat(seqs.seq_idx, counts),
            np.vstack([start, np.zeros_like(unused)]),
            np.vstack([length, unused]),
            np.vstack([total, np.full_like(unused, -1)]),
        )

    def _reference_keys(self, total: Array) -> Array:
        """Return each sequence's reference key [n], which is always cut: "data", or the first with several frames."""
        priority = np.minimum(total, 2)  # 0 for no frames, 1 for one, and 2 for several
        if self._keys[0] == "data":
            priority[0] *= 2  # "data" wins unless it is empty
        return np.where(self._step > 0, priority, -1).argmax(axis=0)

    def _scale_sizes(self, scale: float) -> tuple[Array, Array]:
        """Return the sizes and steps times `scale`. Keys at a multiple of the slowest key's rate keep that ratio."""
        size, step = (np.maximum((values * scale).astype(np.int64), 1) for values in (self._size, self._step))
        slowest = min(self._cut_keys, key=lambda row: self._step[row, 0])
        ratio, rest = np.divmod(self._size, self._size[slowest])
        tied = (ratio > 1) & (rest == 0)
        size, step = np.where(tied, size[slowest] * ratio, size), np.where(tied, step[slowest] * ratio, step)
        return size, np.where(self._step == 0, 0, step)

    def _count_chunks(self, total: Array, step: Array, uncut: Array) -> Array:
        """Return each sequence's number of chunks [n]. Chunks continue while each cut key exceeds its minimum."""
        possible = np.maximum(-(-(total - self._min_size) // np.maximum(step, 1)), total > 0)
        return possible.min(axis=0, where=~uncut, initial=np.iinfo(np.int64).max)

    def _check_alignment(self, seq_idx: Array, total: Array, step: Array, uncut: Array, references: Array) -> None:
        """Raise a `DataError` if a key's chunks would not line up with those of the sequence's reference key.

        Keys with the same step need the same length, and others the same number of chunks. `total` and `uncut` are
        [keys, N], `step` is [keys, 1], and `seq_idx` and `references`, the index of the reference key, are [N].
        """
        steps = (total - np.maximum(self._min_size, 1)) // np.maximum(step, 1)
        at = references, np.arange(len(references))
        wrong = ~uncut & np.where(step == step[references, 0], total != total[at], steps != steps[at])
        if wrong.any():
            column, row = np.argwhere(wrong.T)[0]
            reference = references[column]
            first, second = (
                f'"{self._keys[r]}" ({total[r, column]} frames, step {step[r, 0]})' for r in (reference, row)
            )
            raise DataError(
                f"{self._place_of(seq_idx[column])}: chunking cannot keep {first} and {second} aligned. "
                "Give each key a size and a step in the ratio of their lengths, or correct the sequence."
            )
