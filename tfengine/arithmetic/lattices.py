"""The CTC loss and the edit distance as dynamic programs, from ops that have GPU kernels.

TensorFlow's own ops for them run on the host. cuDNN's CTC limits the length of the labels, and has one topology.
Each loop iteration here launches only a few kernels: padding is made neutral before the loop, which then needs no mask.
"""

from collections.abc import Callable

from tfengine.arithmetic.labels import Labels
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

_IMPOSSIBLE = -1e30  # a log probability. Minus infinity would make NaN of a difference
_SHARPNESS = 64.0


def ctc_loss(logits: Raw, frames: Raw, labels: Labels, *, merge_repeated: bool) -> Raw:
    """Return the CTC loss of each sequence, [B], by the forward-backward algorithm. See `Arithmetic.ctc_loss`.

    A sequence's states are its labels, with blanks before, between and after them.
    """
    steps, rows, classes = tf.shape(logits)[0], tf.size(frames), logits.shape[2]
    blank = classes - 1
    values = tf.transpose(tf.where(labels.valid(), labels.values, blank))
    pairs = tf.stack([tf.fill(tf.shape(values), blank), values], 1)
    states = tf.concat([tf.reshape(pairs, [2 * tf.shape(values)[0], rows]), tf.fill([1, rows], blank)], 0)
    is_frame = (tf.range(steps)[:, None] < frames)[:, None]
    log_probs = tf.nn.log_softmax(tf.where(tf.transpose(is_frame, [0, 2, 1]), logits, 0.0))
    emissions = tf.gather(tf.reshape(log_probs, [steps, rows * classes]), states + classes * tf.range(rows), axis=1)
    # The padding emits blanks with certainty, which carries each path to the last state and keeps it there.
    emissions = tf.where(is_frame, emissions, _log_mask(tf.equal(states, blank)))

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def losses(emissions: Raw) -> tuple[Raw, Callable[[Raw], Raw]]:
        paths = _state_log_probs(emissions, states, 2 * labels.lengths, blank, merge_repeated)
        totals = tf.reduce_logsumexp(paths, 1)
        return -totals[0], lambda d_losses: -d_losses * tf.exp(paths - totals[:, None])

    return losses(emissions)


def _state_log_probs(emissions: Raw, states: Raw, last: Raw, blank: int, merge_repeated: bool) -> Raw:
    """Return [T, S, B]: for each frame and state, the log probability of all paths that pass through it.

    `emissions` are [T, S, B], `states` [S, B], and `last`, [B], is the index of each sequence's final state.

    The backward pass is the forward pass of the mirrored problem, so one loop runs both, side by side in the batch.
    """
    steps, count = tf.shape(emissions)[0], tf.shape(states)[0]
    both = tf.concat([emissions, tf.reverse(emissions, [0, 1])], 2)
    states = tf.concat([states, tf.reverse(states, [0])], 1)
    start = tf.concat([tf.zeros_like(last), count - 1 - last], 0)

    # A state is reached from itself, from the one before, or over a blank from the one before that.
    sources = tf.range(count) - tf.range(3)[:, None]
    is_label, exists = tf.not_equal(states, blank), (sources >= 0)[..., None]
    sources, always = tf.maximum(sources, 0), tf.ones_like(is_label)
    if merge_repeated:
        allowed = [always, always, is_label & tf.not_equal(states, tf.gather(states, sources[2]))]
    else:
        allowed = [~is_label, always, is_label]
    transitions = _log_mask(tf.stack(allowed) & exists)

    def body(step: Raw, scores: Raw, arrivals: Raw) -> tuple[Raw, Raw, Raw]:
        # The scan is one kernel, where `reduce_logsumexp` is eight.
        arriving = tf.math.cumulative_logsumexp(tf.gather(scores, sources) + transitions)[-1]
        return step + 1, tf.ensure_shape(arriving + both[step], scores.shape), arrivals.write(step, arriving)

    first = tf.compat.v1.placeholder_with_default(_log_mask(tf.equal(tf.range(count)[:, None], start)), [None, None])
    arrivals = tf.TensorArray(tf.float32, steps, element_shape=[None, None])
    forward, backward = tf.split(
        tf.while_loop(lambda step, *_: step < steps, body, (0, first, arrivals))[2].stack(), 2, 2
    )
    return forward + emissions + tf.reverse(backward, [0, 1])


def _log_mask(possible: Raw) -> Raw:
    """Return the log of a boolean mask: 0 where it is true, and `_IMPOSSIBLE` elsewhere."""
    return tf.where(possible, 0.0, _IMPOSSIBLE)


def edit_distance(hypotheses: Labels, references: Labels) -> Raw:
    """Return the Levenshtein distance of each pair, [B], with one loop iteration for each reference label.

    Deleting one sequence and inserting the other takes an edit for each label. Aligning two labels saves one of
    these, or two if they are equal, and padding saves none. The loop finds the alignment that saves the most.
    """
    values, valid = (tf.pad(x, [[0, 0], [1, 0]]) for x in (hypotheses.values, hypotheses.valid()))  # the empty prefix
    # As floats, since TensorFlow compares int32 on the host.
    is_equal = tf.equal(tf.cast(tf.transpose(references.values), tf.float32)[..., None], tf.cast(values, tf.float32))
    savings = tf.where(tf.transpose(references.valid())[..., None] & valid, tf.where(is_equal, 2.0, 1.0), 0.0)

    def body(step: Raw, saved: Raw) -> tuple[Raw, Raw]:
        return step + 1, tf.ensure_shape(tf.maximum(saved, _maximum_before(saved) + savings[step]), saved.shape)

    steps, first = tf.shape(savings)[0], tf.zeros(tf.shape(values))
    start = (0, tf.compat.v1.placeholder_with_default(first, [None, None]))
    saved = tf.while_loop(lambda step, _: step < steps, body, start)[1]
    return tf.cast(hypotheses.lengths + references.lengths, tf.float32) - tf.reduce_max(saved, 1)


def next_edit_row(row: Raw, labels: Raw, references: Raw) -> Raw:
    """Extend hypotheses by `labels` [..., B], and return their edit distances to each prefix of `references` [B, N].

    `row`, [..., B, N + 1], has the distances before. All are int32.
    """
    row = tf.cast(row, tf.float32)
    aligned = row[..., :-1] + tf.cast(tf.not_equal(labels[..., None], references), tf.float32)
    direct = tf.concat([row[..., :1] + 1, tf.minimum(row[..., 1:] + 1, aligned)], -1)
    # A longer prefix is also reached from any shorter one, with an edit for each further label.
    columns = tf.cast(tf.range(tf.shape(row)[-1]), tf.float32)
    return tf.cast(tf.minimum(direct, columns - _maximum_before(columns - direct)), tf.int32)


def _maximum_before(counts: Raw) -> Raw:
    """Return the exclusive cumulative maximum of whole numbers along the last axis.

    TensorFlow has no such scan. Its soft maximum exceeds the true one by at most log(N) / 64, which rounding removes.
    """
    return tf.round(tf.math.cumulative_logsumexp(counts * _SHARPNESS, -1, exclusive=True) / _SHARPNESS)
