"""Ragged batches packed for a loop over time.

Sequences are sorted from long to short and their frames laid out step by step, with no padding. The sequences
still running at a step are then a prefix of those at the previous step, so a loop needs no mask and does no work
for ended sequences. The gather that packs the input also reverses it and changes its layout, where needed.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

Cell = Callable[[Raw, Sequence[Raw], Raw], tuple[Raw, Sequence[Raw]]]
"""A function `(input, state, step number) -> (output, new state)` for one step of a recurrent layer."""


class Frames(NamedTuple):
    """Padded sequences, [T, B, ...] or [B, T, ...], and the direction in which to go through them."""

    raw: Raw
    lengths: Raw
    time_major: bool
    reverse: bool

    def padded_steps(self) -> Raw:
        """Return T."""
        return tf.shape(self.raw)[0 if self.time_major else 1]

    def time_first(self) -> Raw:
        """Return the frames as [T, B, ...]."""
        return self.raw if self.time_major else tf.transpose(self.raw, [1, 0, *range(2, len(self.raw.shape))])

    def valid(self) -> Raw:
        """Return a mask, [T, B], that is false in the padding."""
        return tf.range(self.padded_steps())[:, None] < self.lengths


class Packing:
    """Maps between padded frames and packed rows.

    `counts[t]` sequences run at step t, in the packed rows from `offsets[t]` on.
    """

    def __init__(self, lengths: Raw, padded_steps: Raw, *, reverse: bool) -> None:
        lengths = tf.compat.v1.placeholder_with_default(lengths, [None])  # a constant would fix the shapes in a loop
        self.batch_size, self.padded_steps = tf.size(lengths), padded_steps
        sorted_lengths, order = tf.math.top_k(lengths, self.batch_size)
        self.steps = tf.reduce_max(tf.concat([lengths, [0]], 0))
        running = tf.range(self.steps)[:, None] < sorted_lengths
        self.counts = tf.reduce_sum(tf.cast(running, tf.int32), 1)
        self.offsets = tf.cumsum(self.counts, exclusive=True)
        step, rank = tf.unstack(tf.cast(tf.where(running), tf.int32), axis=1)
        self._lengths, self._order = lengths, order
        self._sequence = tf.gather(order, rank)
        self._time = tf.gather(sorted_lengths, rank) - 1 - step if reverse else step

    def pack(self, padded: Raw, *, time_major: bool) -> Raw:
        """Gather the valid frames of [T, B, ...] or [B, T, ...] into [rows, ...]."""
        flat = tf.reshape(padded, [self.batch_size * self.padded_steps, *padded.shape[2:]])
        return _move_rows(flat, self._positions(time_major), scatter=False, padded_rows=tf.shape(flat)[0])

    def unpack(self, packed: Raw) -> Raw:
        """Scatter [rows, F] into [T, B, F], with zeros in the padding."""
        rows = self.batch_size * self.padded_steps
        flat = _move_rows(packed, self._positions(time_major=True), scatter=True, padded_rows=rows)
        return tf.reshape(flat, [self.padded_steps, self.batch_size, packed.shape[1]])

    def rows_at(self, packed: Raw, step: Raw) -> Raw:
        """Return the rows of `packed`, [rows, F], that belong to one step."""
        return take_rows(packed, tf.gather(self.offsets, step), tf.gather(self.counts, step))

    def scan(self, cell: Cell, inputs: Raw, initial: Sequence[Raw]) -> tuple[Raw, list[Raw]]:
        """Run `cell` over packed `inputs`, [rows, F], from an `initial` state whose parts are [B, H].

        Return the packed outputs, [rows, H], and each sequence's last state.
        """
        width = initial[0].shape[1]
        # Split once: the gradient of a slice inside the loop would be as large as the whole input at every step.
        pieces = step_list(self.steps, inputs.shape[1]).split(inputs, self.counts)

        def body(step: Raw, records: list[Raw], state: Sequence[Raw]) -> tuple[Raw, list[Raw], list[Raw]]:
            count = tf.gather(self.counts, step)
            output, state = cell(pieces.read(step), [take_rows(part, 0, count) for part in state], step)
            return (
                step + 1,
                [rows.write(step, part) for rows, part in zip(records, [output, *state], strict=True)],
                list(state),
            )

        first = [tf.gather(part, self._order) for part in initial]
        start = (0, [step_list(self.steps, width) for _ in range(1 + len(initial))], first)
        _, records, _ = tf.while_loop(lambda step, *_: step < self.steps, body, start)
        outputs, *states = (join_steps(rows, width) for rows in records)
        # With the first state in front as step -1, a sequence's last state stands at the step that is its length.
        offsets = tf.concat([[0], self.offsets + self.batch_size], 0)
        rows = tf.gather(offsets, self._lengths) + tf.math.invert_permutation(self._order)
        return outputs, [tf.gather(tf.concat(parts, 0), rows) for parts in zip(first, states, strict=True)]

    def zeros(self, width: int) -> Raw:
        """Return a zero state, [B, width]."""
        return tf.zeros([self.batch_size, width])

    def _positions(self, time_major: bool) -> Raw:
        """Return the index of each packed row among the flattened padded frames."""
        if time_major:
            return self._time * self.batch_size + self._sequence
        return self._sequence * self.padded_steps + self._time


def take_rows(matrix: Raw, start: Raw, count: Raw) -> Raw:
    """Return `count` consecutive rows of a matrix. TensorFlow shares their memory instead of copying it."""
    return tf.slice(matrix, [start, 0], [count, matrix.shape[1]])


def step_list(steps: Raw, width: int) -> Raw:
    """Return an empty TensorArray for one [sequences, width] matrix for each step."""
    return tf.TensorArray(tf.float32, steps, infer_shape=False, element_shape=[None, width])


def join_steps(steps: Raw, width: int) -> Raw:
    """Concatenate the matrices of a `step_list` into packed rows, [rows, width]."""
    return tf.reshape(steps.concat(), [-1, width])


def _move_rows(rows: Raw, positions: Raw, *, scatter: bool, padded_rows: Raw) -> Raw:
    """Gather packed rows from their padded positions, or scatter them there. Each is the other's gradient."""

    def gather(padded: Raw) -> Raw:
        return tf.gather(padded, positions)

    def spread(packed: Raw) -> Raw:
        return tf.math.unsorted_segment_sum(packed, positions, padded_rows)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def move(x: Raw) -> tuple[Raw, Callable[[Raw], Raw]]:
        return (spread(x), gather) if scatter else (gather(x), spread)

    return move(rows) if rows.dtype.is_floating else gather(rows)
