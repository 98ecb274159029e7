"""What the update of a variable is computed from, and Adam in TensorFlow's ops."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class Gradient:
    """A variable's gradient, with the elementwise steps that are still to be applied to it, in the order of the fields.

    Adam's kernel applies them within its one pass. All other readers call `computed`.
    """

    raw: Raw
    """Dense, or an `IndexedSlices` that may hold a row several times."""
    variable: Raw = None
    """The variable's value. Only `penalty` needs it."""
    penalty: float = 0.0
    """The multiple of `variable` that L2 adds. It makes a sparse gradient dense."""
    clip: float = 0.0
    """The largest absolute value, or 0 for none."""
    scale: Raw | None = None
    """A scalar factor."""
    zeroes_nonfinite: bool = False

    def computed(self) -> Raw:
        """Return the gradient after all steps. In a sparse one, they apply before repeated rows are added."""
        gradient = self.penalty * self.variable + to_dense(self.raw) if self.penalty else self.raw
        values = values_of(gradient)
        if self.clip:
            values = tf.clip_by_value(values, -self.clip, self.clip)
        if self.scale is not None:
            values *= self.scale
        if self.zeroes_nonfinite:
            values = tf.where(tf.math.is_finite(values), values, 0.0)
        return with_values(gradient, values)


class GradientSums(NamedTuple):
    """Three scalars of a `Gradient`. The first two count the repeated rows of a sparse one separately."""

    values: Raw
    """The sum of `raw`."""
    squares: Raw
    """The squared norm of `raw`."""
    penalized_squares: Raw
    """The squared norm after `penalty` has been added."""


class Update(NamedTuple):
    """What one variable's update is computed from. `variable` and `slots` are resource handles."""

    variable: Raw
    slots: Mapping[str, Raw]
    gradient: Gradient
    rate: Raw
    number: Raw
    """The number of this update, from 1, as a float."""
    decay: Raw | None = None
    """The share of the variable that weight decay takes off before the optimizer's step, a scalar."""

    def after_decay(self, gradient: Raw) -> Any:
        """Add the op of weight decay, and return a context whose ops wait for it. `gradient` is the computed one."""
        if self.decay is None:
            return tf.control_dependencies([])
        with tf.control_dependencies([gradient]):  # L2 reads the variable, which would then have to be copied
            loss = tf.raw_ops.ReadVariableOp(resource=self.variable, dtype=tf.float32) * self.decay
        return tf.control_dependencies([tf.raw_ops.AssignSubVariableOp(resource=self.variable, value=loss)])


class AdamRule(NamedTuple):
    """The constants of Adam, Nadam or AdamW."""

    beta1: float
    beta2: float
    epsilon: float
    nesterov: bool = False
    """With it, as in RETURNN, a sparse gradient moves only the rows that were read. The moments of all rows decay."""
    epsilon_follows_correction: bool = False
    """Whether epsilon is added to the root of the second moment after the bias correction, as in PyTorch."""


def plain_adam(update: Update, rule: AdamRule) -> Raw:
    """Return the op of `Arithmetic.adam`."""
    gradient, powers = update.gradient.computed(), (rule.beta1**update.number, rule.beta2**update.number)
    epsilon = rule.epsilon * tf.sqrt(1 - powers[1]) if rule.epsilon_follows_correction else rule.epsilon
    with update.after_decay(gradient):
        if rule.nesterov and isinstance(gradient, tf.IndexedSlices):
            rate = update.rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
            return _sparse_nadam(update, rule, gradient, rate, epsilon)
        return tf.raw_ops.ResourceApplyAdam(
            var=update.variable,
            **update.slots,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=update.rate,
            beta1=rule.beta1,
            beta2=rule.beta2,
            epsilon=epsilon,
            grad=to_dense(gradient),
            use_nesterov=rule.nesterov,
        )


def _sparse_nadam(update: Update, rule: AdamRule, gradient: Raw, rate: Raw, epsilon: Raw) -> Raw:
    rows, values = unique_rows(gradient)
    moments, assignments = [], []
    for slot, beta, sample in (("m", rule.beta1, values), ("v", rule.beta2, tf.square(values))):
        decayed = beta * tf.raw_ops.ReadVariableOp(resource=update.slots[slot], dtype=tf.float32)
        moment = tf.tensor_scatter_nd_add(decayed, rows[:, None], (1 - beta) * sample)
        assignments.append(tf.raw_ops.AssignVariableOp(resource=update.slots[slot], value=moment))
        moments.append(tf.gather(moment, rows))
    steps = rate * (rule.beta1 * moments[0] + (1 - rule.beta1) * values) / (tf.sqrt(moments[1]) + epsilon)
    return tf.group(assignments, tf.raw_ops.ResourceScatterSub(resource=update.variable, indices=rows, updates=steps))


def plain_gradient_sums(gradient: Gradient) -> GradientSums:
    """Return the result of `Arithmetic.gradient_sums`."""
    values = values_of(gradient.raw)
    squares = penalized_squares = 2 * tf.nn.l2_loss(values)
    if gradient.penalty:
        penalized_squares = 2 * tf.nn.l2_loss(Gradient(gradient.raw, gradient.variable, gradient.penalty).computed())
    return GradientSums(tf.reduce_sum(values), squares, penalized_squares)


def to_dense(gradient: Raw) -> Raw:
    """Return a gradient with its variable's shape, adding up the repeated rows of a sparse one."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
    return gradient


def unique_rows(gradient: Raw) -> tuple[Raw, Raw]:
    """Return the distinct row indices [N] of a sparse gradient, and the summed gradient of each, [N, ...]."""
    rows, positions = tf.unique(gradient.indices)
    return rows, tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))


def values_of(gradient: Raw) -> Raw:
    """Return a dense gradient itself, or the rows that a sparse one holds."""
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def with_values(gradient: Raw, values: Raw) -> Raw:
    """Return a gradient of the same kind, with `values` in place of its `values_of`."""
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape) if is_sparse else values
