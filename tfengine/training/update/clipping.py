"""Measure gradients, and apply noise and clipping to them before the optimizer."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

from tfengine.arithmetic.updates import Gradient, GradientSums, to_dense
from tfengine.backend import tf
from tfengine.config.keys.settings import UpdateSettings
from tfengine.network.plan.planning import Variable
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw


class Clipper:
    """Adds noise, then clips by value, by each gradient's norm, and by the global norm of the incoming gradients.

    As in RETURNN, the norm of a sparse gradient is taken before repeated rows are added. If the ranks have added them
    already, `sparse_squares` holds the squared norm from before.
    """

    def __init__(self, model: Model, settings: UpdateSettings, sparse_squares: Mapping[str, Raw]) -> None:
        self._model, self._sparse_squares = model, sparse_squares
        self._settings = {name: _settings_for(variable, settings) for name, variable in model.plan.variables.items()}
        self._needs_norms = any(
            own.gradient_clip_norm or own.gradient_clip_global_norm for own in self._settings.values()
        )

    def measure(self, gradients: Mapping[str, Gradient]) -> dict[str, GradientSums]:
        """Return the sums over each gradient. They leave out the L2 penalty unless some norm is clipped."""
        result = {}
        for name, gradient in gradients.items():
            measured = gradient if self._needs_norms else Gradient(gradient.raw)
            sums = self._model.arithmetic.gradient_sums(measured)
            if name in self._sparse_squares and isinstance(gradient.raw, tf.IndexedSlices):
                squares = self._sparse_squares[name]
                sums = GradientSums(sums.values, squares, sums.penalized_squares if measured.penalty else squares)
            result[name] = sums
        return result

    def apply(self, gradients: Mapping[str, Gradient], sums: Mapping[str, GradientSums] | None) -> dict[str, Gradient]:
        """Return the gradients with their noise and clipping. `sums` are those of `measure`, if they are known."""
        if sums is None:
            sums = self.measure(gradients) if self._needs_norms else {}
        limits = sorted({self._settings[name].gradient_clip_global_norm for name in gradients} - {0})
        squares = [own.penalized_squares for own in sums.values()]
        factors = {limit: _factor(limit, tf.add_n(squares)) for limit in limits}
        result = {}
        for name, gradient in gradients.items():
            settings = self._settings[name]
            if settings.gradient_noise:
                gradient = Gradient(self._with_noise(name, to_dense(gradient.computed())))
            gradient = replace(gradient, clip=settings.gradient_clip)
            scale = factors.get(settings.gradient_clip_global_norm)
            if settings.gradient_clip_norm:
                own = sums[name]
                if settings.gradient_noise or settings.gradient_clip:  # they have changed the norm
                    gradient = Gradient(gradient.computed())
                    own = self.measure({name: gradient})[name]
                own_factor = _factor(settings.gradient_clip_norm, own.penalized_squares)
                scale = own_factor if scale is None else own_factor * scale
            result[name] = replace(gradient, scale=scale, zeroes_nonfinite=settings.gradient_nan_inf_filter)
        return result

    def _with_noise(self, name: str, gradient: Raw) -> Raw:
        """Add noise that is the same on all ranks."""
        key = tf.constant(zlib.crc32(f"{self._model.seed}/noise/{name}".encode()), tf.int64)
        seed = tf.stack([key, self._model.global_train_step])
        noise = tf.random.stateless_truncated_normal(tf.shape(gradient), seed, alg="philox")
        return gradient + self._settings[name].gradient_noise * noise


def _factor(limit: float, squared_norm: Raw) -> Raw:
    """Return the factor that brings a norm down to `limit`, or 1."""
    return limit / tf.maximum(tf.sqrt(squared_norm), limit)


def _settings_for(variable: Variable, settings: UpdateSettings) -> UpdateSettings:
    """Return the config's settings, with those that the variable's layer replaces."""
    given = {key: value for key, value in variable.updater_opts.items() if value is not None}
    return replace(settings, **given) if given else settings
