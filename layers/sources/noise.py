"""Layers that sample random numbers, by TensorFlow's Philox generator. Its state is two counters and a key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.sources.constants import Sourceless, dims_of, listed_references
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Param, Plan
from tfengine.network.protocol.layout import align
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import AUTO, Raw

_Number: TypeAlias = int | float | str | None
"""A number, or the name of a layer that gives one."""
_Seed: TypeAlias = int | Sequence[int] | None
_Algorithm: TypeAlias = Literal["philox", 1] | None
_PHILOX, _STATE_SIZE = 1, 3
_STATE_PARAM = "random_generator/StateVar"


def _fixed_state(seed: _Seed, ctx: EmitContext) -> Raw:
    """Return a state [3] that is the same in all steps and on all ranks: by `seed`, or else by the run's seed."""
    if seed is not None:
        return tf.convert_to_tensor(tf.random.create_rng_state(seed, "philox"))
    return tf.constant([0, 0, ctx.fixed_seed()], tf.int64)


def _changing_state(seed: _Seed, ctx: EmitContext) -> Raw:
    """Return a state [3] that differs by rank and step, and by layer unless two have the same `seed`."""
    key, step = tf.unstack(ctx.step_seed(None if seed is None else f"seed {seed}"))
    return tf.stack([tf.zeros_like(step), step, key])  # sampling advances the first counter


def _generator_arguments(state: Raw, output: Tensor, ctx: EmitContext) -> dict[str, Any]:
    """Return the arguments with which a stateless random op fills `output` from `state` [3]."""
    words = tf.bitcast(state, tf.uint64)
    shape = tf.convert_to_tensor([ctx.size(dim) for dim in output.dims], tf.int32)
    return {"shape": shape, "counter": words[:2], "key": words[2:], "alg": _PHILOX}


def _uniform(generator: dict[str, Any], low: Raw, high: Raw, dtype: str) -> Raw:
    """Sample from [low, high). The bounds broadcast with the result."""
    low, high = (tf.cast(bound, dtype) if tf.is_tensor(bound) else np.asarray(bound, dtype) for bound in (low, high))
    if "int" not in dtype:
        return tf.raw_ops.StatelessRandomUniformV2(**generator, dtype=dtype) * (high - low) + low
    if len(low.shape) or len(high.shape):
        most = np.asarray(np.iinfo(dtype).max, dtype)
        wide = tf.raw_ops.StatelessRandomUniformIntV2(**generator, minval=np.zeros((), dtype), maxval=most)
        return low + wide % tf.maximum(high - low, 1)
    return tf.raw_ops.StatelessRandomUniformIntV2(**generator, minval=low, maxval=high)


@dataclass(frozen=True, kw_only=True)
class _Sampling(Sourceless):
    """What the layers that sample have in common. Any sources only define the lengths of axes in `shape`."""

    sources_are_optional = True

    shape: Sequence[int | Dim]
    sparse_dim: Dim | None = None
    seed: _Seed = None

    def reads_sources(self, *, searching: bool) -> bool:
        return True

    def _dims(self, ctx: InferContext) -> list[Dim]:
        """Return the axes of `shape`, and in front those of the layers that give the distribution's numbers."""
        dims = dims_of(self.shape, ctx)
        numbers = [ctx.refs[role] for role in self.reference_options if role in ctx.refs and role != "explicit_state"]
        return [*dict.fromkeys(dim for x in numbers for dim in x.dims if dim not in dims), *dims]

    def _number(self, option: str, output: Tensor, ctx: EmitContext) -> Raw | None:
        """Return an option's number, or its layer's value with the rank of `output` unless that is a scalar."""
        if option not in ctx.refs:
            return getattr(self, option)
        x = ctx.refs[option]
        return tf.cast(align(x, output) if x.dims else x.raw_tensor, output.dtype)


@final
@dataclass(frozen=True, kw_only=True)
class RandomLayer(_Sampling):
    """Samples `shape` from a `distribution`, anew in each training step, on each rank and in each step of a loop.

    "uniform" takes `minval` and `maxval`, or `bound`, or `mean` and `stddev`. The normal ones take the last two, and
    "truncated_normal" stays within two standard deviations. Each is a number or a layer; `stop_grad` keeps gradients
    from such a layer. `shape_deps` names the layers that define the lengths of the dynamic axes in `shape`.

    With `static`, the sample never changes: it follows from `seed`, or else from `random_seed` and the layer's name.
    It also follows from an `explicit_state`, a layer like `random_state_init`, and then changes only with
    `auto_update_state`. The steps decide how it changes, so a state in a checkpoint stays as it began.
    """

    layer_class = "random"
    reference_options = ("mean", "stddev", "bound", "minval", "maxval", "explicit_state")

    distribution: Literal["uniform", "normal", "truncated_normal"]
    mean: _Number = None
    stddev: _Number = None
    bound: _Number = None
    minval: _Number = None
    maxval: _Number = None
    dtype: Literal["float32", "float64", "int32", "int64"] = "float32"
    feature_dim: Dim | None = None
    algorithm: _Algorithm = None
    explicit_state: str | None = None
    auto_update_state: bool | None = None
    static: bool | None = None
    shape_deps: str | Sequence[str] = ()
    stop_grad: bool = False

    def __post_init__(self) -> None:
        if self.explicit_state and (self.static or self.seed is not None):
            raise OptionError("explicit_state", 'contradicts "static" and "seed". Keep one of them.')
        if not self.explicit_state and self.auto_update_state not in (None, not self.static):
            raise OptionError("auto_update_state", 'needs an "explicit_state". Without one, "static" decides.')
        given = {name for name in ("mean", "stddev", "bound", "minval", "maxval") if getattr(self, name) is not None}
        if self.distribution == "uniform":
            if given not in ({"minval", "maxval"}, {"maxval"}, {"bound"}, {"mean", "stddev"}, {"stddev"}):
                raise OptionError("distribution", '"uniform" needs "minval" and "maxval", "bound", or "stddev".')
        elif "int" in self.dtype:
            raise OptionError("dtype", f'"{self.distribution}" gives only floats.')
        elif unfit := given - {"mean", "stddev"} - self._natural_bounds():
            raise OptionError(min(unfit), f'does not apply to "{self.distribution}". Use "mean" and "stddev".')

    def _natural_bounds(self) -> set[str]:
        """Return those of "minval" and "maxval" that only repeat where a truncated normal is cut."""
        mean, stddev = self.mean or 0, 1 if self.stddev is None else self.stddev
        if self.distribution != "truncated_normal" or isinstance(mean, str) or isinstance(stddev, str):
            return set()
        cuts = {"minval": mean - 2 * stddev, "maxval": mean + 2 * stddev}
        return {name for name, cut in cuts.items() if getattr(self, name) == cut}

    def references(self) -> dict[str, str]:
        return super().references() | listed_references("shape_deps", self.shape_deps)

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        state, params = ctx.refs.get("explicit_state"), {}
        if state and (state.batch_shape != (_STATE_SIZE,) or state.dtype != "int64"):
            raise OptionError("explicit_state", f'needs a state as "random_state_init" gives it, found {state}.')
        if not state and not self.static:  # RETURNN's checkpoints have this variable, and need it
            params[_STATE_PARAM] = Param([_STATE_SIZE], 0.0, trainable=False, dtype="int64", is_optional=True)
        feature = self.feature_dim or AUTO
        output = Tensor(ctx.path, self._dims(ctx), self.dtype, sparse_dim=self.sparse_dim, feature_dim=feature)
        return Plan(output=output, params=params, differs_by_step=bool(params or self.auto_update_state))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        generator = _generator_arguments(self._state(plan, ctx), plan.output, ctx)
        numbers = [self._number(option, plan.output, ctx) for option in ("mean", "stddev", "bound", "minval", "maxval")]
        if self.stop_grad:
            numbers = [tf.stop_gradient(number) if tf.is_tensor(number) else number for number in numbers]
        mean, stddev, bound, low, high = numbers
        mean = 0 if mean is None else mean
        if self.distribution != "uniform":
            is_cut = self.distribution == "truncated_normal"
            sample = tf.raw_ops.StatelessTruncatedNormalV2 if is_cut else tf.raw_ops.StatelessRandomNormalV2
            return sample(**generator, dtype=self.dtype) * (1 if stddev is None else stddev) + mean
        if stddev is not None:
            bound = math.sqrt(3) * stddev
        if bound is not None:
            low, high = mean - bound, mean + bound
        return _uniform(generator, 0 if low is None else low, high, self.dtype)

    def _state(self, plan: Plan, ctx: EmitContext) -> Raw:
        if self.static:
            return _fixed_state(self.seed, ctx)
        stored = ctx.refs["explicit_state"].raw_tensor if self.explicit_state else ctx.params[_STATE_PARAM]
        stored = tf.cast(stored, tf.int64)
        return stored + _changing_state(self.seed, ctx) if plan.differs_by_step else stored


@final
@dataclass(frozen=True, kw_only=True)
class RandIntLayer(_Sampling):
    """Samples whole numbers from `minval` up to, but without, `maxval`. Each is a number or a layer.

    "from" may name the layers that define the lengths of the dynamic axes in `shape`.
    """

    layer_class = "rand_int"
    reference_options = ("minval", "maxval")

    maxval: int | str
    minval: int | str = 0
    dtype: Literal["int32", "int64"] = "int32"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if isinstance(self.minval, int) and isinstance(self.maxval, int) and self.minval >= self.maxval:
            raise OptionError("maxval", f'has to be above "minval", which is {self.minval}.')
        output = Tensor(ctx.path, self._dims(ctx), self.dtype, sparse_dim=self.sparse_dim)
        return Plan(output=output, differs_by_step=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        generator = _generator_arguments(_changing_state(self.seed, ctx), plan.output, ctx)
        low, high = (self._number(option, plan.output, ctx) for option in self.reference_options)
        return _uniform(generator, low, high, self.dtype)


@final
@dataclass(frozen=True, kw_only=True)
class RandomStateInitLayer(Sourceless):
    """Gives a state for the `explicit_state` of `random`: by `seed`, or else by `random_seed` and the layer's name."""

    layer_class = "random_state_init"

    algorithm: _Algorithm = None
    seed: _Seed = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=Tensor(ctx.path, [ctx.new_dim("state", _STATE_SIZE, DimKind.Feature)], "int64"))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return _fixed_state(self.seed, ctx)
