"""Sum the objective of training: the losses, and what layers add to them."""

from collections.abc import Sequence

from tfengine.backend import tf
from tfengine.errors import NetworkError
from tfengine.network.protocol.build import Build, GradientLoss
from tfengine.tensor.tensor import Raw


def emit_objective(losses: Sequence[Raw], build: Build) -> Raw | None:
    """Return the sum of the weighted `losses` and of the layers' own terms. None if there is no loss."""
    if not losses:
        return None
    objective = tf.add_n([*losses, *build.objective_terms])
    if not build.gradient_losses:
        return objective
    return tf.add_n([objective, *(_emit_gradient_loss(loss, objective, build) for loss in build.gradient_losses)])


def _emit_gradient_loss(loss: GradientLoss, objective: Raw, build: Build) -> Raw:
    (gradient,) = tf.gradients(objective, loss.value, unconnected_gradients="zero")
    term = loss.compute(tf.convert_to_tensor(gradient))
    try:
        tf.gradients(term, list(build.variables.values()))  # only to fail here, where the layer is known
    except LookupError:
        problem = "needs second derivatives, which a later layer or loss does not have"
        remedy = "Set native_kernels = False, and use no recurrent unit or CTC after it"
        raise NetworkError(f'layer "{loss.layer}": {problem}. {remedy}.', layer=loss.layer) from None
    return term
