"""Compute gradients, and apply L2, noise and clipping to them before the optimizer."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

from tfengine.backend import tf
from tfengine.config.keys.settings import UpdateSettings
from tfengine.errors import ConfigError, NetworkError
from tfengine.network.plan.planning import Variable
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
        return {name: _with_values(value, _values(value) / scale.placeholder) for name, value in gradients.items()}
    return gradients


def with_l2(model: Model, gradients: Gradients) -> Gradients:
    """Add the gradient of each variable's L2 penalty. Call it after summing over the ranks, so that it counts once."""
    return gradients | {
        name: 2 * variable.l2 * model.variables.values[name] + to_dense(gradients.get(name, 0.0))
        for name, variable in model.plan.variables.items()
        if variable.trainable and variable.l2
    }


def with_norm_maximization(model: Model, gradients: Gradients, factor: float, *, includes_l2: bool) -> Gradients:
    """Add the gradient of `-factor` times the global norm of `gradients`, which depends on second derivatives."""
    norm = global_norm(with_l2(model, gradients) if includes_l2 else gradients, {})
    try:
        found = tf.gradients(-factor * norm, [model.variables.values[name] for name in gradients])
    except LookupError as error:
        problem = str(error).splitlines()[0]
        raise ConfigError(f'key "maximize_grad_norm": the network has no second derivative. {problem}') from None
    return {
        name: gradient if extra is None else to_dense(gradient) + to_dense(extra)
        for (name, gradient), extra in zip(gradients.items(), found, strict=True)
    }


def to_dense(gradient: Raw) -> Raw:
    """Return a gradient with its variable's shape, adding up the repeated rows of a sparse one."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
    return gradient


def add_noise_and_clip(
    gradients: Gradients, config_settings: UpdateSettings, model: Model, sparse_squares: Mapping[str, Raw]
) -> Gradients:
    """Add noise, then clip by value, by each gradient's norm, and by the global norm of the incoming gradients.

    As in RETURNN, the norm of a sparse gradient is taken before repeated rows are added. If the ranks have added them
    already, `sparse_squares` holds the squared norm from before.
    """
    by_variable = {name: _settings_for(model.plan.variables[name], config_settings) for name in gradients}
    factors = {
        limit: limit / tf.maximum(global_norm(gradients, sparse_squares), limit)
        for limit in sorted({settings.gradient_clip_global_norm for settings in by_variable.values()})
        if limit
    }
    result = {}
    for name, gradient in gradients.items():
        settings = by_variable[name]
        if settings.gradient_noise:  # the same on all ranks
            gradient, key = to_dense(gradient), tf.constant(zlib.crc32(f"{model.seed}/noise/{name}".encode()), tf.int64)
            seed = tf.stack([key, model.global_train_step])
            gradient += settings.gradient_noise * tf.random.stateless_truncated_normal(
                tf.shape(gradient), seed, alg="philox"
            )
        if settings.gradient_clip:
            gradient = _with_values(
                gradient, tf.clip_by_value(_values(gradient), -settings.gradient_clip, settings.gradient_clip)
            )
        values = _values(gradient)
        if most := settings.gradient_clip_norm:
            values *= most / tf.maximum(global_norm({name: gradient}, sparse_squares), most)
        if settings.gradient_clip_global_norm:
            values *= factors[settings.gradient_clip_global_norm]
        if settings.gradient_nan_inf_filter:
            values = tf.where(tf.math.is_finite(values), values, 0.0)
        result[name] = _with_values(gradient, values)
    return result


def _settings_for(variable: Variable, settings: UpdateSettings) -> UpdateSettings:
    """Return the config's settings, with those that the variable's layer replaces."""
    given = {key: value for key, value in variable.updater_opts.items() if value is not None}
    return replace(settings, **given) if given else settings


def global_norm(gradients: Gradients, sparse_squares: Mapping[str, Raw]) -> Raw:
    """Return the L2 norm of all gradients together. It is finite only if every value is."""
    halves = [
        sparse_squares[name] / 2
        if name in sparse_squares and isinstance(gradient, tf.IndexedSlices)
        else tf.nn.l2_loss(_values(gradient))
        for name, gradient in gradients.items()
    ]
    return tf.sqrt(2 * tf.add_n(halves))


def sum_of_values(gradient: Raw) -> Raw:
    """Return the sum of all elements of a dense or sparse gradient."""
    return tf.reduce_sum(_values(gradient))


def _values(gradient: Raw) -> Raw:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def _with_values(gradient: Raw, values: Raw) -> Raw:
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape) if is_sparse else values
