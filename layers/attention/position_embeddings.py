"""Learned positions, rotary positions, and a learned bias for relative positions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.capabilities import LimitsPositions
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


class _ByPosition(LimitsPositions, Layer):
    """A layer that changes each frame by its position along time. In a loop, it counts the steps."""

    def _plan(self, x: Tensor, ctx: InferContext, **params: Param) -> Plan:
        time = ctx.recurrent_axis(x, "T")
        if x.sparse or not x.dim or (time is None and x.dims[0] != batch_dim):
            raise UserError('the input needs a batch and a feature axis. Embed labels with a "linear" layer.')
        axes = () if time is None else (time,)
        return Plan(output=x, params=params, axes=axes, steps=time is None, needs_whole_sequences=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"position": tf.zeros([ctx.size(batch_dim)], tf.int32)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def _positions(self, plan: Plan, ctx: EmitContext) -> tuple[Raw, Sequence[Dim]]:
        """Return the positions of the frames, from 0, and the axes along which they vary."""
        if plan.steps:
            positions, dims = ctx.state["position"], plan.output.dims[: plan.output.axis(batch_dim) + 1]
            ctx.state["position"] = positions + 1
        else:
            positions, dims = tf.range(ctx.size(plan.axes[0])), plan.axes
        if (limit := self.position_limit(plan)) is None:
            return positions, dims
        problem = f"a sequence is longer than the {limit} positions that the layer has. Shorten it."
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(positions < limit), data=[problem])]):
            return tf.identity(positions), dims


@final
@dataclass(frozen=True, kw_only=True)
class PositionalEmbeddingLayer(_ByPosition):
    """Adds a learned vector to each frame, by its position: the rows of `W`, [num_positions, F], from row `offset` on.

    A sequence that is too long for the table is an error. With `constant`, all frames get that one row.
    """

    layer_class = "positional_embedding"

    num_positions: int
    offset: int = 0
    constant: int | None = None
    forward_weights_init: Initializer = "random_normal_initializer(stddev=0.02)"

    def __post_init__(self) -> None:
        check_range(self, "num_positions", least=1)
        check_range(self, "offset", "constant", least=0, below=self.num_positions)
        if self.offset and self.constant is not None:
            raise OptionError("offset", 'contradicts "constant". Keep one of them.')

    def position_limit(self, plan: Plan) -> int | None:
        return self.num_positions - self.offset if self.constant is None else None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return self._plan(x, ctx, W=Param([self.num_positions, x.dim or 0], self.forward_weights_init))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        assert x.feature_dim
        if self.constant is not None:
            return x.raw_tensor + arrange(ctx.params["W"][self.constant], [x.feature_dim], x.dims)
        positions, dims = self._positions(plan, ctx)
        vectors = ctx.arithmetic.embed(ctx.params["W"], positions + self.offset)
        return x.raw_tensor + arrange(vectors, [*dims, x.feature_dim], x.dims)


@final
@dataclass(frozen=True, kw_only=True)
class RotaryEncodingLayer(_ByPosition):
    """Rotates queries or keys by their position (RoPE), so that their dot products depend on the distance alone.

    The features are heads of `head_size`, side by side. In each head, feature i of the first half and feature i of the
    second half form a pair, which turns by `base ** (-2 * i / head_size)` radians for each position. `base` is
    10,000 by default, and `frequencies` gives the angles in its place. A sequence beyond `num_positions` is an error.
    """

    layer_class = "rotary_encoding"

    head_size: int
    base: float | None = None
    frequencies: Sequence[float] | None = None
    num_positions: int | None = None

    def __post_init__(self) -> None:
        check_range(self, "head_size", least=2)
        check_range(self, "base", "num_positions", least=1)
        if self.frequencies is not None and self.base is not None:
            raise OptionError("frequencies", 'contradicts "base". Keep one of them.')
        if self.frequencies is not None and 2 * len(self.frequencies) != self.head_size:
            raise OptionError("frequencies", f"needs one number for each of the {self.head_size // 2} pairs.")

    def position_limit(self, plan: Plan) -> int | None:
        return self.num_positions

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        plan = self._plan(x, ctx)
        if self.head_size % 2 or (x.dim or 0) % self.head_size:
            raise OptionError("head_size", f"must be even, and divide the {x.dim} features.")
        return plan

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        assert x.feature_dim
        frames = [dim for dim in x.dims if dim != x.feature_dim]
        frequencies = self.frequencies or (self.base or 1e4) ** -(np.arange(0, self.head_size, 2) / self.head_size)
        positions = arrange(*self._positions(plan, ctx), frames)
        angles = tf.cast(positions, tf.float32)[..., None, None] * np.asarray(frequencies, np.float32)
        cos, sin = tf.cos(angles), tf.sin(angles)
        raw = arrange(x.raw_tensor, x.dims, [*frames, x.feature_dim])
        shape = shape_of(raw)
        first, second = tf.split(tf.reshape(raw, [*shape[:-1], shape[-1] // self.head_size, self.head_size]), 2, -1)
        rotated = tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
        return arrange(tf.reshape(rotated, shape), [*frames, x.feature_dim], x.dims)


@final
@dataclass(frozen=True, kw_only=True)
class RelativePositionBiasLayer(MultiSourceLayer):
    """Holds a learned bias for each head and distance, [2 * max_distance + 1, num_heads], for `attention`.

    Distances share the `num_buckets` rows of `W`. Keys before the query and keys after it get half of the buckets each,
    or with `causal` the earlier keys get all. Of these, half hold one distance each, and the others ranges that grow
    exponentially up to `max_distance`.
    """

    layer_class = "relative_position_bias"

    num_heads: int
    num_buckets: int = 32
    max_distance: int = 128
    causal: bool = False
    forward_weights_init: Initializer = "zeros"

    def __post_init__(self) -> None:
        check_range(self, "num_heads", least=1)
        check_range(self, "num_buckets", least=4)
        check_range(self, "max_distance", least=self._buckets_per_side // 2 + 1)

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        dims = [
            ctx.new_dim("distance", 2 * self.max_distance + 1),
            ctx.new_dim("heads", self.num_heads, DimKind.Feature),
        ]
        table = Param([self.num_buckets, self.num_heads], self.forward_weights_init)
        return Plan(output=Tensor(ctx.path, dims), params={"W": table})

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return tf.gather(ctx.params["W"], self._buckets())

    @property
    def _buckets_per_side(self) -> int:
        return self.num_buckets if self.causal else self.num_buckets // 2

    def _buckets(self) -> np.ndarray:
        """Return the bucket of each offset of a key from its query, from -max_distance to max_distance."""
        offsets, count = np.arange(-self.max_distance, self.max_distance + 1), self._buckets_per_side
        distances, exact = np.maximum(-offsets, 0) if self.causal else np.abs(offsets), count // 2
        # Published weights were trained with this step in float32, whose rounding decides at the borders of buckets.
        logs = np.log((np.maximum(distances, exact) / exact).astype(np.float32), dtype=np.float64).astype(np.float32)
        steps = logs / np.float32(math.log(self.max_distance / exact)) * np.float32(count - exact)
        buckets = np.where(distances < exact, distances, np.minimum(exact + steps.astype(np.int64), count - 1))
        return (buckets if self.causal else buckets + count * (offsets > 0)).astype(np.int32)
