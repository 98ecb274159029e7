"""Initial values of parameters. They are sampled with NumPy, so a graph holds no ops for them."""

import functools
import math
import re
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfengine.errors import UserError, suggest

Initializer: TypeAlias = float | str | Mapping[str, Any] | np.ndarray
"""A constant, an array, a name, a call such as "random_normal_initializer(stddev=0.1)", or a dict with a "class"."""
Sampler: TypeAlias = Callable[[Sequence[int], np.random.Generator], Any]
"""Maps a shape and a random generator to an array of that shape."""

_TRUNCATED_STDDEV = 0.87962566103423978  # of a standard normal cut at -2 and 2


def _constant(value: Any = 0.0) -> Sampler:
    def sample(shape: Sequence[int], _: np.random.Generator) -> Any:
        return np.reshape(value, shape) if np.size(value) == math.prod(shape) else np.broadcast_to(value, shape)

    return sample


def _random_normal(mean: float = 0.0, stddev: float = 1.0) -> Sampler:
    return lambda shape, random: random.normal(mean, stddev, shape)


def _random_uniform(minval: float = 0.0, maxval: float = 1.0) -> Sampler:
    return lambda shape, random: random.uniform(minval, maxval, shape)


def _truncated_normal(mean: float = 0.0, stddev: float = 1.0) -> Sampler:
    def sample(shape: Sequence[int], random: np.random.Generator) -> Any:
        values = random.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = random.standard_normal(outside.sum())
        return mean + stddev * values

    return sample


def _variance_scaling(scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> Sampler:
    share_of_input = _look_up(mode, {"fan_in": 1.0, "fan_out": 0.0, "fan_avg": 0.5})
    truncated = _truncated_normal(stddev=1 / _TRUNCATED_STDDEV)
    unit_variance = {
        "uniform": _random_uniform(-math.sqrt(3), math.sqrt(3)),
        "normal": truncated,
        "truncated_normal": truncated,
        "untruncated_normal": _random_normal(),
    }
    unit = _look_up(distribution, unit_variance)

    def sample(shape: Sequence[int], random: np.random.Generator) -> Any:
        # A vector or a scalar has the fans of a square matrix of its size.
        *window, inputs, outputs = shape if len(shape) >= 2 else [math.prod(shape)] * 2
        fan = math.prod(window) * (share_of_input * inputs + (1 - share_of_input) * outputs)
        return unit(shape, random) * math.sqrt(scale / max(1.0, fan))

    return sample


def _xavier(uniform: bool = True) -> Sampler:
    return _variance_scaling(1.0, "fan_avg", "uniform" if uniform else "normal")


def _orthogonal(gain: float = 1.0) -> Sampler:
    def sample(shape: Sequence[int], random: np.random.Generator) -> Any:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))
        return gain * (q if rows >= columns else q.T).reshape(shape)

    return sample


def _identity(gain: float = 1.0) -> Sampler:
    return lambda shape, _: gain * np.eye(shape[0], shape[-1]).reshape(shape)


_FACTORIES: dict[str, Callable[..., Sampler]] = {
    "constant": _constant,
    "zeros": lambda: _constant(0.0),
    "ones": lambda: _constant(1.0),
    "random_normal": _random_normal,
    "random_uniform": _random_uniform,
    "truncated_normal": _truncated_normal,
    "variance_scaling": _variance_scaling,
    "xavier": _xavier,
    "glorot_uniform": lambda: _xavier(uniform=True),
    "glorot_normal": lambda: _xavier(uniform=False),
    "he_uniform": lambda: _variance_scaling(2.0, distribution="uniform"),
    "he_normal": lambda: _variance_scaling(2.0),
    "lecun_uniform": lambda: _variance_scaling(distribution="uniform"),
    "lecun_normal": lambda: _variance_scaling(),
    "orthogonal": _orthogonal,
    "identity": _identity,
}


def _look_up(name: str, choices: Mapping[str, Any]) -> Any:
    if name.lower() not in choices:
        raise UserError(f'"{name}" is unknown. {suggest(name, choices)}')
    return choices[name.lower()]


def _make_sampler(name: str, *arguments: Any, seed: int | None = None, **keywords: Any) -> Sampler:
    """Return the initialiser `name`. `random_normal`, `random_normal_initializer` and `RandomNormal` are the same."""
    plain = name.lower().replace("_", "").removesuffix("initializer")
    factories = [factory for known, factory in _FACTORIES.items() if known.replace("_", "") == plain]
    if not factories:
        raise UserError(f'"{name}" is unknown. {suggest(name.removesuffix("_initializer"), _FACTORIES)}')
    sample = factories[0](*arguments, **keywords)
    if seed is None:
        return sample
    return lambda shape, _: sample(shape, np.random.default_rng(seed))


class _InitializerNames(dict[str, Any]):
    """The namespace for an initialiser's text: NumPy, `math`, and any other name as an initialiser."""

    def __missing__(self, name: str) -> Any:
        modules: dict[str, types.ModuleType] = {"numpy": np, "np": np, "math": math}
        return modules.get(name) or getattr(math, name, None) or functools.partial(_make_sampler, name)


def parse_initializer(spelling: Initializer | Sampler) -> Sampler:
    """Return the sampler for any spelling of an initialiser, or raise a `UserError`."""
    try:
        if isinstance(spelling, Mapping):
            return _make_sampler(
                str(spelling.get("class")), **{key: item for key, item in spelling.items() if key != "class"}
            )
        if isinstance(spelling, str):
            text = re.sub(r"\btf\.(\w+\.)*", "", spelling)
            value = _make_sampler(text) if text.isidentifier() else eval(text, {}, _InitializerNames())
            return value if callable(value) else _constant(value)
        return spelling if callable(spelling) else _constant(spelling)
    except (UserError, SyntaxError, TypeError, AttributeError) as error:
        raise UserError(f"initialiser {spelling!r}: {error}") from None


def stack_initializers(top: Initializer, rows: int, bottom: Initializer) -> Sampler:
    """Return a sampler for a matrix whose first `rows` rows come from `top`, and the rest from `bottom`."""
    sample_top, sample_bottom = parse_initializer(top), parse_initializer(bottom)

    def sample(shape: Sequence[int], random: np.random.Generator) -> Any:
        all_rows, columns = shape
        return np.concatenate([sample_top((rows, columns), random), sample_bottom((all_rows - rows, columns), random)])

    return sample


def initial_value(spelling: Initializer | Sampler, shape: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Return a float32 array of this shape, sampled from an initialiser."""
    sample = parse_initializer(spelling)
    try:
        return np.asarray(sample(tuple(shape), random), np.float32)
    except (ValueError, TypeError) as error:
        raise UserError(f"initialiser {spelling!r} cannot fill the shape {list(shape)}: {error}") from None
