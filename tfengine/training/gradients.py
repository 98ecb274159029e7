"""What happens to gradients between the loss and the optimizer."""

import zlib

from tfengine.backend import tf
from tfengine.config.settings import UpdateSettings
from tfengine.errors import NetworkError
from tfengine.tensor.tensor import Raw
from tfengine.training.model import Model

Gradients = dict[str, Raw]


def loss_gradients(model: Model, objective: Raw | None, settings: UpdateSettings) -> Gradients:
    """By variable, with L2 included. A variable that neither a loss nor L2 reaches has no entry."""
    if objective is None:
        raise NetworkError('there is nothing to train for. Give a layer a loss, such as "loss": "ce".')
    variables = {name: variable for name, variable in model.plan.variables.items() if variable.trainable}
    values = [model.variables.values[name] for name in variables]
    gradients = {}
    for (name, variable), value, gradient in zip(
        variables.items(), values, tf.gradients(objective, values), strict=True
    ):
        if variable.l2 and not settings.decouple_constraints:
            gradients[name] = 2 * variable.l2 * value + (0.0 if gradient is None else dense(gradient))
        elif gradient is not None:
            gradients[name] = gradient
    if not gradients:
        raise NetworkError('no loss depends on a trainable parameter. Check "trainable" and the layers\' "from".')
    return gradients


def dense(gradient: Raw) -> Raw:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.dense_shape[0])
    return gradient


def conditioned(gradients: Gradients, settings: UpdateSettings, seed: int, step: Raw) -> Gradients:
    """Noise, then the three kinds of clipping. The global norm is that of the gradients as they come in."""
    if limit := settings.gradient_clip_global_norm:
        norm = tf.linalg.global_norm(list(gradients.values()))
    result = {}
    for name, gradient in gradients.items():
        if settings.gradient_noise:
            gradient, key = dense(gradient), tf.constant(zlib.crc32(f"{seed}/noise/{name}".encode()), tf.int64)
            noise = tf.random.stateless_truncated_normal(tf.shape(gradient), tf.stack([key, step]), alg="philox")
            gradient += settings.gradient_noise * noise
        is_sparse = isinstance(gradient, tf.IndexedSlices)
        values = gradient.values if is_sparse else gradient
        if settings.gradient_clip:
            values = tf.clip_by_value(values, -settings.gradient_clip, settings.gradient_clip)
        if settings.gradient_clip_norm:
            values = tf.clip_by_norm(values, settings.gradient_clip_norm)
        if limit:
            values *= limit / tf.maximum(norm, limit)
        if settings.gradient_nan_inf_filter:
            values = tf.where(tf.math.is_finite(values), values, 0.0)
        result[name] = tf.IndexedSlices(values, gradient.indices, gradient.dense_shape) if is_sparse else values
    return result
