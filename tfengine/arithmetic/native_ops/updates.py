"""Adam in one pass, and the sums over a gradient that clipping and the check for finite values need."""

import math

from tfengine.arithmetic.native_ops.graph import add_op
from tfengine.arithmetic.updates import AdamRule, Gradient, GradientSums, Update, unique_rows, values_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def adam(update: Update, rule: AdamRule) -> Raw:
    """The kernel for `Arithmetic.adam`."""
    gradient = update.gradient
    is_sparse = isinstance(gradient.raw, tf.IndexedSlices)
    stays_sparse = is_sparse and not gradient.penalty
    if stays_sparse and (gradient.clip or gradient.zeroes_nonfinite):  # the kernel would add repeated rows first
        gradient = Gradient(gradient.computed())
    constants = [rule.beta1, rule.beta2, rule.epsilon, gradient.penalty, gradient.clip or math.inf]
    constants = tf.constant(constants, tf.float32)
    inputs = [
        *(update.variable, update.slots["m"], update.slots["v"]),
        values_of(gradient.raw),
        tf.cast(gradient.raw.indices, tf.int32) if is_sparse else 0,
        *(constants, update.rate, update.number),
        1.0 if gradient.scale is None else gradient.scale,
        0.0 if update.decay is None else update.decay,
    ]
    moves_unread_rows = not (stays_sparse and rule.nesterov)
    options = [rule.nesterov, rule.epsilon_follows_correction, gradient.zeroes_nonfinite, moves_unread_rows]
    return add_op("Adam", inputs, [[0]], options)[0].op


def gradient_sums(gradient: Gradient) -> GradientSums:
    """The kernel for `Arithmetic.gradient_sums`."""
    if not gradient.penalty:
        return _sums(values_of(gradient.raw))
    if not isinstance(gradient.raw, tf.IndexedSlices):
        return _sums(gradient.raw, gradient.variable, gradient.penalty)
    # The rows that were not read hold only the penalty.
    rows, values = unique_rows(gradient.raw)
    read = tf.gather(gradient.variable, rows)
    unread = gradient.penalty**2 * tf.maximum(_sums(gradient.variable).squares - _sums(read).squares, 0)
    penalized_squares = _sums(values, read, gradient.penalty).penalized_squares + unread
    return _sums(gradient.raw.values)._replace(penalized_squares=penalized_squares)


def _sums(values: Raw, variable: Raw | None = None, penalty: float = 0.0) -> GradientSums:
    inputs = [values] if variable is None else [values, variable, float(penalty)]
    return GradientSums(*add_op("GradientSums" if variable is None else "PenalizedGradientSums", inputs, [[], [], []]))
