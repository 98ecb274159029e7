"""The transducer loss in plain TensorFlow ops, under the name of RETURNN's compiled one."""

from tfengine.backend import tf
from tfengine.network.protocol.padding import padding_safe_ops
from tfengine.tensor.tensor import Raw

__all__ = ["rnnt_loss"]
_LOG_ZERO = -1e30


def rnnt_loss(acts: Raw, labels: Raw, input_lengths: Raw, label_lengths: Raw, blank_label: int = 0) -> Raw:
    """Return the transducer losses [B], from log probabilities `acts` [B, T, U + 1, classes] and `labels` [B, U]."""
    with padding_safe_ops():
        return _losses(acts, labels, input_lengths, label_lengths, blank_label)


def _losses(acts: Raw, labels: Raw, input_lengths: Raw, label_lengths: Raw, blank_label: int) -> Raw:
    """Run the forward algorithm over the lattice [T, U + 1], and return the negative log likelihoods [B]."""
    frames, states = tf.shape(acts)[1], tf.shape(acts)[2]
    labels = tf.pad(tf.cast(labels, tf.int32), [[0, 0], [0, 1]])[:, None, :states]
    emits, blanks = tf.gather(acts, tf.tile(labels, [1, frames, 1]), batch_dims=3), acts[..., blank_label]

    # A cell of the lattice depends only on the previous diagonal, so each diagonal is one step of the scan.
    times = tf.range(frames + states - 1)[:, None] - tf.range(states)
    cells = tf.stack([tf.clip_by_value(times, 0, frames - 1), tf.broadcast_to(tf.range(states), tf.shape(times))], -1)
    inside = ((times >= 0) & (times < frames))[..., None]
    diagonals = [tf.where(inside, tf.gather_nd(tf.transpose(x, [1, 2, 0]), cells), _LOG_ZERO) for x in (blanks, emits)]

    def step(scores: Raw, diagonal: list[Raw]) -> Raw:
        emitted = tf.pad((scores + diagonal[1])[:-1], [[1, 0], [0, 0]], constant_values=_LOG_ZERO)
        return tf.ensure_shape(tf.reduce_logsumexp([scores + diagonal[0], emitted], 0), scores.shape)

    first = tf.where(tf.range(states)[:, None] > 0, _LOG_ZERO, tf.zeros_like(diagonals[0][0]))
    scores = tf.concat([first[None], tf.scan(step, diagonals, first)], 0)
    rows, last = tf.range(tf.size(input_lengths)), input_lengths - 1
    reached = tf.gather_nd(scores, tf.stack([last + label_lengths, label_lengths, rows], 1))
    return -reached - tf.gather_nd(blanks, tf.stack([rows, last, label_lengths], 1))
