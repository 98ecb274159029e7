"""Attention, and the encodings of positions that go with it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.arithmetic.native import NativeArithmetic
from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import LOWEST
from tfengine.layers.dot import contract
from tfengine.layers.linear import input_size, projector, with_features
from tfengine.network.protocol.capabilities import Attends, AttentionWeights
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.padding import needed_rows
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.tensor import Raw


def sinusoids(positions: Raw, channels: int) -> Raw:
    """Sines and then cosines, with wavelengths from 1 to 10,000, on a new last axis."""
    count = channels // 2
    rates = tf.exp(tf.range(count, dtype=tf.float32) * (-math.log(1e4) / max(count - 1, 1)))
    angles = tf.cast(positions, tf.float32)[..., None] * rates
    return tf.concat([tf.sin(angles), tf.cos(angles), *[tf.zeros_like(angles[..., :1])] * (channels % 2)], -1)


def _multiply(formula: str, left: Raw, right: Raw, ctx: EmitContext) -> Raw:
    """As `einsum`, for the last three axes. Those before them are a batch."""
    of_left, of_right, of_result = re.split(",|->", formula)
    factors = [(raw, [*range(len(raw.shape) - 3), *axes]) for raw, axes in ((left, of_left), (right, of_right))]
    return ctx.arithmetic.contract(factors[0], factors[1], [*range(len(left.shape) - 3), *of_result])


@final
@dataclass(frozen=True, kw_only=True)
class GenericAttentionLayer(Attends, MultiSourceLayer):
    """The sum of the layer `base` over its time, with the layer `weights`.

    Their further axes, such as heads, pair up by size. `auto_squeeze` drops those of size 1.
    """

    layer_class = "generic_attention"
    takes_extra_axes = True
    reference_options = ("base", "weights")

    base: str
    weights: str
    auto_squeeze: bool = True

    def attention_weights(self, plan: Plan) -> AttentionWeights:
        return AttentionWeights("reference", reference="weights")

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        base, weights = ctx.refs["base"], ctx.refs["weights"]
        time = resolve_axis(base, "T")
        summed = time if time in weights.dims else resolve_axis(weights, "T")
        same, heads, kept = {time: summed}, [dim for dim in base.spatial_dims if dim != time], list[Dim]()
        for dim in reversed(weights.without([batch_dim, summed]).dims):
            if heads and heads[-1].size == dim.size:
                same[heads.pop()] = dim
            elif not (self.auto_squeeze and dim.size == 1):
                kept.insert(0, dim)
        if heads or base.feature_dim is None:
            raise UserError(f"the axes of the weights, {weights}, do not pair with those of the base, {base}.")
        shared = [dim for dim in weights.dims if dim in same.values() and dim != summed]
        output = Tensor(ctx.path, [batch_dim, *shared, *kept, base.feature_dim])
        return Plan(output=output, axes=(summed,), details=same, needs_whole_sequences=True)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return all(plan.details[time] == time for time in plan.details if time.is_dynamic())

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        weights = ctx.refs["weights"]
        weights = weights.with_value(fill_padding(weights, 0, plan.axes))
        return contract(weights, ctx.refs["base"], plan.details, plan.output.dims, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class SelfAttentionLayer(Attends, Layer):
    """Multi-head attention of a sequence to itself. In a loop it caches the keys and values of the steps so far.

    `key_shift` names a `relative_positional_encoding` layer. With `initial_state`, each row also attends to that row of
    the batches before it in the pass or, with `restrict_state_to_last_seq`, of the last one.
    """

    layer_class = "self_attention"
    makes_features = True
    reference_options = ("key_shift",)

    num_heads: int
    total_key_dim: int
    attention_left_only: bool = False
    attention_dropout: float = 0.0
    key_shift: str | None = None
    initial_state: Literal["keep_over_epoch"] | None = None
    restrict_state_to_last_seq: bool = False
    forward_weights_init: Initializer = "glorot_uniform"

    def attention_weights(self, plan: Plan) -> AttentionWeights:
        return AttentionWeights("reported")

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "num_heads", "total_key_dim", least=1)
        check_range(self, "attention_dropout", least=0, below=1)
        steps, output = ctx.steps_through(x), with_features(x, ctx.out_dim)
        if self.total_key_dim % self.num_heads or ctx.out_size % self.num_heads:
            raise OptionError("num_heads", f'{self.num_heads} must divide "total_key_dim" and "n_out".')
        if steps and not self.attention_left_only:
            raise OptionError("attention_left_only", "must be True in a loop, whose later steps are not known.")
        if self.initial_state and not self.attention_left_only:
            raise OptionError("initial_state", 'needs "attention_left_only": True.')
        if (shift := ctx.refs.get("key_shift")) and shift.batch_shape[1:] != (self.total_key_dim // self.num_heads,):
            raise OptionError("key_shift", "needs a relative_positional_encoding with the size of one head's keys.")
        dims = [batch_dim, *([] if steps else [resolve_axis(x, "T")]), output.feature_dim or batch_dim]
        if set(dims) != set(output.dims):
            raise UserError('the input needs just a batch, a time and a feature axis. Join others with "merge_dims".')
        parts = [[input_size(x)], [self.total_key_dim, self.total_key_dim, ctx.out_size]]
        params = {"QKV": Param(list(map(sum, parts)), self.forward_weights_init, parts=parts)}
        return Plan(
            output=output.with_dims(dims),
            params=params,
            steps=steps,
            details=steps and ctx.searching,
            needs_whole_sequences=True,
        )

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        if plan.steps and self.initial_state:
            raise OptionError("initial_state", "is not supported for a layer that has to stay in its loop.")
        if self._keeps_lineage(plan, ctx):
            return {"lineage": tf.zeros([ctx.size(batch_dim), 0], tf.int32)}
        sizes = dict(zip(("keys", "values"), self._head_sizes(plan)[1:], strict=True))
        return {name: tf.zeros([ctx.size(batch_dim), 0, self.num_heads, size]) for name, size in sizes.items()}

    def first_shared_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"store": tf.zeros([0] * 4)} if self._keeps_lineage(plan, ctx) else {}

    def _keeps_lineage(self, plan: Plan, ctx: EmitContext) -> bool:
        """Rather than a cache for each hypothesis, which a search has to copy in each step."""
        return plan.details and isinstance(ctx.arithmetic, NativeArithmetic) and not (ctx.training or self.key_shift)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return not self.initial_state

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        sizes, leading = self._head_sizes(plan), plan.output.dims[:-1]
        raw = arrange(x.raw_tensor, x.dims, [*leading, *x.without(leading).dims])
        raw = projector(x, leading, ctx)(raw, ctx.params["QKV"])
        if isinstance(ctx.arithmetic, NativeArithmetic) and self._keeps_lineage(plan, ctx):
            output, ctx.state["lineage"], ctx.shared_state["store"] = ctx.arithmetic.cached_attention(
                raw,
                ctx.state["lineage"],
                ctx.shared_state["store"],
                [self.num_heads, *sizes[1:]],
                needed_rows(x, leading, ctx),
            )
            return output
        outer = shape_of(raw)[:-1]
        # All three are [..., positions, heads, features].
        queries, keys, values = tf.split(
            tf.reshape(raw, [*outer, *[1] * plan.steps, self.num_heads, sum(sizes)]), sizes, -1
        )
        if plan.steps:
            keys = ctx.state["keys"] = tf.concat([ctx.state["keys"], keys], -3)
            values = ctx.state["values"] = tf.concat([ctx.state["values"], values], -3)
        elif self.initial_state:
            keys, values, gaps = self._after_batch_before(keys, values, plan, ctx)
        energies = self._energies(queries * sizes[0] ** -0.5, keys, plan, ctx)
        if self.initial_state and ctx.batch_invariant:
            energies = tf.where(gaps[:, None, None], LOWEST, energies)
        weights = tf.nn.softmax(energies)
        ctx.report_attention(weights)
        if self.attention_dropout and ctx.training:
            kept = ctx.uniform(tf.shape(weights), "attention") >= self.attention_dropout
            weights *= tf.cast(kept, tf.float32) / (1 - self.attention_dropout)
        return tf.reshape(_multiply("hqk,khf->qhf", weights, values, ctx), [*outer, plan.output.dim])

    def _after_batch_before(self, keys: Raw, values: Raw, plan: Plan, ctx: EmitContext) -> tuple[Raw, Raw, Raw]:
        """The kept keys and values with these after them, and which places [B, keys] are gaps.

        With `batch_invariant`, each kept row ends with its last valid frame. LOWEST marks the gap before its first.
        """
        firsts, mark = self.first_state(plan, ctx).values(), LOWEST if ctx.batch_invariant else 0
        before, keepers = zip(*(ctx.from_batch_before(first, mark) for first in firsts), strict=True)
        joined = [tf.concat(parts, 1) for parts in zip(before, (keys, values), strict=True)]
        kept, gaps = [keys, values] if self.restrict_state_to_last_seq else joined, joined[0][:, :, 0, 0] <= LOWEST
        if ctx.batch_invariant:
            padding = ctx.size(plan.output.dims[1]) - ctx.lengths(plan.output.dims[1])
            starts = 0 if self.restrict_state_to_last_seq else tf.math.count_nonzero(gaps, 1, dtype=tf.int32)
            places = tf.range(tf.reduce_min(starts + padding), tf.shape(kept[0])[1]) - padding[:, None]
            kept = [tf.gather(raw, tf.maximum(places, 0), batch_dims=1) for raw in kept]
            kept = [tf.where(places[..., None, None] < 0, LOWEST, raw) for raw in kept]
            joined = [tf.where(gaps[..., None, None], 0.0, raw) for raw in joined]
        for keep, raw in zip(keepers, kept, strict=True):
            keep(raw)
        return joined[0], joined[1], gaps

    def _energies(self, queries: Raw, keys: Raw, plan: Plan, ctx: EmitContext) -> Raw:
        energies, places = _multiply("qhf,khf->hqk", queries, keys, ctx), tf.range(tf.shape(keys)[-3])
        distances = places - places[tf.size(places) - tf.shape(queries)[-3] :, None]
        if table := ctx.refs.get("key_shift"):
            reach = table.raw_tensor.shape[0] // 2
            shifts = tf.gather(table.raw_tensor, tf.clip_by_value(distances, -reach, reach) + reach)
            energies += _multiply("qhf,qkf->hqk", queries, shifts, ctx)
        if plan.steps:
            return energies
        lengths = ctx.lengths(plan.output.dims[1])
        return tf.where(
            distances <= 0 if self.attention_left_only else places < lengths[:, None, None, None], energies, LOWEST
        )

    def _head_sizes(self, plan: Plan) -> list[int]:
        return [size // self.num_heads for size in (self.total_key_dim, self.total_key_dim, plan.output.dim or 0)]


@final
@dataclass(frozen=True, kw_only=True)
class PositionalEncodingLayer(Layer):
    """Sinusoids of each frame's position, alone or added to the input."""

    layer_class = "positional_encoding"
    makes_features = True

    add_to_input: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        output, steps = x if self.add_to_input else with_features(x, ctx.out_dim), ctx.steps_through(x)
        if output.feature_dim is None or (steps and x.dims[0] != batch_dim):
            raise UserError('the input needs a batch and a feature axis. Embed labels with a "linear" layer.')
        axes = (*([] if steps else [resolve_axis(x, "T")]), output.feature_dim)
        return Plan(output=output, axes=axes, steps=steps, needs_whole_sequences=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"position": tf.zeros([ctx.size(batch_dim)], tf.int32)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        dims, counted = plan.output.dims, plan.axes[:1]
        if plan.steps:
            positions, counted = ctx.state["position"], dims[: dims.index(batch_dim) + 1]
            ctx.state["position"] = positions + 1
        else:
            positions = tf.range(ctx.size(counted[0]))
        signal = arrange(sinusoids(positions, plan.output.dim or 0), [*counted, plan.axes[-1]], dims)
        return x.raw_tensor + signal if self.add_to_input else tf.broadcast_to(signal, list(map(ctx.size, dims)))


@final
@dataclass(frozen=True, kw_only=True)
class RelativePositionalEncodingLayer(MultiSourceLayer):
    """For `key_shift`: one vector for each distance from -`clipping` to `clipping`, learned or `fixed` as sinusoids."""

    layer_class = "relative_positional_encoding"
    makes_features = takes_extra_axes = True

    clipping: int = 16
    fixed: bool = False
    forward_weights_init: Initializer = "glorot_uniform"

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        output = Tensor(ctx.path, [ctx.new_dim("distance", 2 * self.clipping + 1), ctx.out_dim])
        table = Param([2 * self.clipping + 1, ctx.out_size], self.forward_weights_init)
        return Plan(output=output, params={} if self.fixed else {"encoding_matrix": table})

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return (
            sinusoids(tf.range(2 * self.clipping + 1), plan.output.dim or 0)
            if self.fixed
            else ctx.params["encoding_matrix"]
        )
