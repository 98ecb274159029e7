"""Compute gradients, and add those of L2 and of norm maximization."""

from tfengine.arithmetic.updates import Gradient, to_dense, values_of, with_values
from tfengine.backend import tf
from tfengine.errors import ConfigError, NetworkError
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw
from tfengine.training.update.recomputation import gradients_with_recomputation

Gradients = dict[str, Raw]
"""Gradients by variable name. That of an embedding is an `IndexedSlices`, which may hold a row several times."""


def loss_gradients(model: Model, objective: Raw | None) -> Gradients:
    """Return the gradient of `objective` for each trainable variable that it depends on."""
    if objective is None:
        raise NetworkError('there is nothing to train for. Give a layer a loss, such as "loss": "ce".')
    names = [name for name, variable in model.plan.variables.items() if variable.trainable]
    values, scale = [model.variables.values[name] for name in names], model.loss_scale
    objective = objective * scale.placeholder if scale else objective
    if marked := {path for path, node in model.plan.layers.items() if node.parsed.is_recomputed}:
        found = gradients_with_recomputation(objective, values, model.layer_of, marked)
    else:
        found = tf.gradients(objective, values)
    gradients = {name: gradient for name, gradient in zip(names, found, strict=True) if gradient is not None}
    if not gradients:
        raise NetworkError('no loss depends on a trainable parameter. Check "trainable" and the layers\' "from".')
    if scale:
        return {name: with_values(value, values_of(value) / scale.placeholder) for name, value in gradients.items()}
    return gradients


def with_l2(model: Model, gradients: Gradients) -> dict[str, Gradient]:
    """Add the gradient of each variable's L2 penalty. Call it after summing over the ranks, so that it counts once."""
    result = {name: Gradient(raw) for name, raw in gradients.items()}
    for name, variable in model.plan.variables.items():
        if variable.trainable and variable.l2:
            value, penalty = model.variables.values[name], 2 * variable.l2
            result[name] = Gradient(gradients[name], value, penalty) if name in gradients else Gradient(penalty * value)
    return result


def with_norm_maximization(model: Model, gradients: Gradients, factor: float, *, includes_l2: bool) -> Gradients:
    """Add the gradient of `-factor` times the global norm of `gradients`, which depends on second derivatives."""
    penalized = {name: value.computed() for name, value in with_l2(model, gradients).items()} if includes_l2 else {}
    norm = global_norm(gradients | penalized)
    try:
        found = tf.gradients(-factor * norm, [model.variables.values[name] for name in gradients])
    except LookupError as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f'key "maximize_grad_norm": the network has no second derivative. {problem}') from None
    return {
        name: gradient if extra is None else to_dense(gradient) + to_dense(extra)
        for (name, gradient), extra in zip(gradients.items(), found, strict=True)
    }


def global_norm(gradients: Gradients) -> Raw:
    """Return the L2 norm of all gradients together, in ops that have a gradient themselves."""
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(values_of(gradient)) for gradient in gradients.values()]))
