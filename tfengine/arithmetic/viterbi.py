"""Forced alignment: the best path through the CTC or RNA topology of known labels."""

from typing import NamedTuple

from tfengine.arithmetic.labels import Labels
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_IMPOSSIBLE = -1e30
_LEAST_LOG_PROB = -1e20  # so that a path through a probability of 0 still beats one that the topology forbids


class Alignment(NamedTuple):
    """The best path of each sequence. Padding, and sequences that are not `feasible`, hold blanks."""

    classes: Raw
    """[T, B] int32: the class of each frame."""
    positions: Raw
    """[T, B] int32: the index of the label that each frame emits, or -1 for a blank."""
    scores: Raw
    """[B]: the sum of the path's log probabilities. It has a gradient."""
    feasible: Raw
    """[B] bool: whether the sequence has enough frames for its labels."""


def frames_needed(labels: Labels, *, merge_repeated: bool) -> Raw:
    """Return the length of the shortest alignment of each sequence, [B]."""
    if not merge_repeated:
        return labels.lengths
    return labels.lengths + tf.reduce_sum(tf.cast(labels.repeats(), tf.int32), 1)  # a blank separates equal labels


def viterbi_align(log_probs: Raw, frames: Raw, labels: Labels, *, blank: int, merge_repeated: bool) -> Alignment:
    """Align `labels` to `log_probs` [T, B, classes], whose lengths are `frames` [B].

    With `merge_repeated` a label may last several frames, as in CTC. Without, it takes exactly one, as in RNA.
    """
    feasible = frames_needed(labels, merge_repeated=merge_repeated) <= frames
    labels = Labels(labels.values, tf.where(feasible, labels.lengths, 0))
    is_frame = tf.range(tf.shape(log_probs)[0])[:, None] < frames
    states = _states(labels, blank)
    emissions = tf.maximum(tf.stop_gradient(log_probs), _LEAST_LOG_PROB)
    final_scores, moves = _best_moves(emissions, is_frame, states, _transitions(states, merge_repeated))

    last_blank = 2 * labels.lengths
    last_label = tf.maximum(last_blank - 1, 0)
    ends_in_label = _pick(final_scores, last_label) > _pick(final_scores, last_blank)
    path = _backtrack(moves, is_frame, tf.where(ends_in_label, last_label, last_blank))

    is_label = is_frame & tf.equal(path % 2, 1)
    classes = tf.where(is_label, tf.transpose(tf.gather(states, tf.transpose(path), batch_dims=1)), blank)
    frame_scores = tf.where(is_frame, tf.gather(log_probs, classes, batch_dims=2), 0.0)
    return Alignment(classes, tf.where(is_label, path // 2, -1), tf.reduce_sum(frame_scores, 0), feasible)


def _states(labels: Labels, blank: int) -> Raw:
    """Return the class of each state, [B, 2 N + 1]. Even states are blanks, and odd ones the labels."""
    values = tf.where(labels.valid(), labels.values, blank)
    rows, width = tf.shape(values)[0], tf.shape(values)[1]
    pairs = tf.reshape(tf.stack([tf.fill([rows, width], blank), values], 2), [rows, 2 * width])
    return tf.concat([pairs, tf.fill([rows, 1], blank)], 1)


def _transitions(states: Raw, merge_repeated: bool) -> Raw:
    """Return [3, B, S]: 0 where a state can be reached by moving on by 0, 1 or 2 states, and otherwise impossible."""
    is_label = tf.broadcast_to(tf.equal(tf.range(tf.shape(states)[1]) % 2, 1), tf.shape(states))
    always = tf.ones_like(is_label)
    if merge_repeated:
        allowed = [always, always, is_label & tf.not_equal(states, _shifted(states, 2, -1))]
    else:
        allowed = [~is_label, always, is_label]
    return tf.where(tf.stack(allowed), 0.0, _IMPOSSIBLE)


def _best_moves(emissions: Raw, is_frame: Raw, states: Raw, transitions: Raw) -> tuple[Raw, Raw]:
    """Return each state's best score after the last frame, [B, S], and a TensorArray of the back-pointers [B, S]."""
    steps = tf.shape(emissions)[0]

    def body(step: Raw, scores: Raw, moves: Raw) -> tuple[Raw, Raw, Raw]:
        arriving = tf.stack([_shifted(scores, move, _IMPOSSIBLE) for move in range(3)]) + transitions
        updated = tf.reduce_max(arriving, 0) + tf.gather(emissions[step], states, batch_dims=1)
        updated = tf.ensure_shape(tf.where(is_frame[step][:, None], updated, scores), scores.shape)
        return step + 1, updated, moves.write(step, tf.cast(tf.argmax(arriving, 0), tf.float16))

    first = tf.one_hot(tf.zeros_like(states[:, 0]), tf.shape(states)[1], 0.0, _IMPOSSIBLE)
    first = tf.compat.v1.placeholder_with_default(first, [None, None])
    moves = tf.TensorArray(tf.float16, steps, element_shape=[None, None])  # the smallest type that a GPU gathers
    _, scores, moves = tf.while_loop(lambda step, *_: step < steps, body, (0, first, moves))
    return scores, moves


def _backtrack(moves: Raw, is_frame: Raw, last: Raw) -> Raw:
    """Return the state of each frame, [T, B], on the paths that end in the states `last` [B]."""
    steps = tf.shape(is_frame)[0]

    def body(step: Raw, state: Raw, path: Raw) -> tuple[Raw, Raw, Raw]:
        move = tf.where(is_frame[step], tf.cast(_pick(moves.read(step), state), tf.int32), 0)
        return step - 1, tf.ensure_shape(state - move, state.shape), path.write(step, state)

    last = tf.compat.v1.placeholder_with_default(last, [None])
    path = tf.TensorArray(tf.int32, steps + 1, element_shape=[None]).write(steps, last)  # an empty one cannot stack
    return tf.while_loop(lambda step, *_: step >= 0, body, (steps - 1, last, path))[2].stack()[:-1]


def _shifted(rows: Raw, distance: int, fill: float) -> Raw:
    """Move the columns of `rows` [B, S] to the right."""
    return tf.pad(rows, [[0, 0], [distance, 0]], constant_values=fill)[:, : tf.shape(rows)[1]]


def _pick(rows: Raw, columns: Raw) -> Raw:
    return tf.gather(rows, columns, batch_dims=1)
