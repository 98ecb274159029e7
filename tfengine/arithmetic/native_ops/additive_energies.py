"""The energies of additive attention."""

from typing import Any

from tfengine.arithmetic.additive import AdditiveInputs
from tfengine.arithmetic.native_ops.graph import add_op, dense_gradient, gradient_of, row_mask
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def additive_energies(inputs: AdditiveInputs, key_lengths: Raw | None, needed: Raw | None) -> Raw:
    """The kernel for `Arithmetic.additive_energies`."""
    queries, keys, projection, feedback, feedback_weights = inputs
    if feedback is None:
        feedback, feedback_weights = tf.zeros([0]), tf.zeros([0, keys.shape[-1]])
    if key_lengths is None:
        key_lengths = tf.fill(tf.shape(keys)[:-2], tf.shape(keys)[-2])
    operands = [queries, keys, projection, feedback, feedback_weights, key_lengths, row_mask(needed)]
    return add_op("AdditiveEnergies", operands, [[*queries.shape[:-1], keys.shape[-2], projection.shape[0]]])[0]


@gradient_of("AdditiveEnergies")
def _additive_energies_gradient(op: Any, d_energies: Raw) -> list[Raw | None]:
    inputs = [*op.inputs, dense_gradient(d_energies, op.outputs[0])]
    return [*add_op("AdditiveEnergiesGradient", inputs, [x.shape for x in inputs[:5]]), None, None]
