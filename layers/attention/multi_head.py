"""Multi-head self-attention."""

from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.attention.kept_keys import KeptKeys, without_gaps
from tfengine.layers.linear import input_size, projector, with_features
from tfengine.layers.recurrent.initial_state import KEPT, check_never_reset
from tfengine.network.protocol.arithmetic import AttentionDropout, AttentionInputs, KVCache
from tfengine.network.protocol.capabilities import Attends, AttentionWeights, GrowsUnderMask
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, Param, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.padding import needed_rows
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.tensor import Raw

_CacheKind = Literal["plain", "shared", "masked"]
"""The KV cache in a loop: hypotheses may share it, or a mask may leave empty places at its start."""


@final
@dataclass(frozen=True, kw_only=True)
class SelfAttentionLayer(Attends, GrowsUnderMask, Layer[_CacheKind]):
    """Computes multi-head self-attention, [B, T, F] to [B, T, n_out]. In a loop it keeps a KV cache.

    One matrix gives the queries, keys and values, and there is no output projection. `attention_left_only` makes the
    attention causal. `key_shift` names a `relative_positional_encoding` layer.

    With the `initial_state` "keep_over_epoch", each row also attends to the same row of all earlier batches of the
    pass or, with `restrict_state_to_last_seq`, of the previous batch alone.
    """

    layer_class = "self_attention"
    makes_features = True
    reference_options = ("key_shift",)

    num_heads: int
    total_key_dim: int
    attention_left_only: bool = False
    attention_dropout: float = 0.0
    key_shift: str | None = None
    initial_state: Literal["keep_over_epoch", "keep_over_epoch_no_init", "zeros", 0] | None = None
    restrict_state_to_last_seq: bool = False
    forward_weights_init: Initializer = "glorot_uniform"

    def attention_weights(self, plan: Plan[_CacheKind]) -> AttentionWeights:
        return AttentionWeights("reported")

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_CacheKind]:
        check_range(self, "num_heads", "total_key_dim", least=1)
        check_range(self, "attention_dropout", least=0, below=1)
        steps, output = ctx.steps_through(x), with_features(x, ctx.out_dim)
        if self.total_key_dim % self.num_heads or ctx.out_size % self.num_heads:
            raise OptionError("num_heads", f'{self.num_heads} must divide "total_key_dim" and "n_out".')
        if steps and not self.attention_left_only:
            raise OptionError("attention_left_only", "must be True in a loop, whose later steps are not known.")
        if self._keeps_keys and not self.attention_left_only:
            raise OptionError("initial_state", 'needs "attention_left_only": True.')
        if (shift := ctx.refs.get("key_shift")) and shift.batch_shape[1:] != (self.total_key_dim // self.num_heads,):
            raise OptionError("key_shift", "needs a relative_positional_encoding with the size of one head's keys.")
        time = [] if steps else [resolve_axis(x, "T")]
        dims = [batch_dim, *time, output.feature_dim or batch_dim]
        if set(dims) != set(output.dims):
            raise UserError('the input needs just a batch, a time and a feature axis. Join others with "merge_dims".')
        parts = [[input_size(x)], [self.total_key_dim, self.total_key_dim, ctx.out_size]]
        params = {"QKV": Param(list(map(sum, parts)), self.forward_weights_init, parts=parts, input_axis=0)}
        cache_kind: _CacheKind = "plain"
        if steps and ctx.is_masked:
            if self._keeps_keys:
                raise OptionError("initial_state", "cannot keep keys over batches in a masked computation.")
            cache_kind = "masked"
        elif steps and ctx.searching:
            cache_kind = "shared"
        return Plan(
            output=output.with_dims(dims),
            params=params,
            steps=steps,
            details=cache_kind,
            needs_whole_sequences=True,
        )

    def first_state(self, plan: Plan[_CacheKind], ctx: EmitContext) -> dict[str, Raw]:
        if plan.details == "masked":
            return {**self._empty_cache(plan, ctx).state, "length": tf.zeros([ctx.size(batch_dim)], tf.int32)}
        if not self._keeps_keys:
            return self._empty_cache(plan, ctx).state
        kept = self._kept_keys(plan, ctx)
        ctx.after_loop("initial_state", lambda state: kept.store([state["keys"], state["values"]], state["padding"]))
        return {
            "keys": kept.previous[0],
            "values": kept.previous[1],
            "padding": tf.zeros([ctx.size(batch_dim)], "int32"),
        }

    def first_shared_state(self, plan: Plan[_CacheKind], ctx: EmitContext) -> dict[str, Raw]:
        return self._empty_cache(plan, ctx).shared_state

    def ignores_padding(self, plan: Plan[_CacheKind], x: Tensor | None) -> bool:
        return not self._keeps_keys

    def emit(self, plan: Plan[_CacheKind], x: Tensor, ctx: EmitContext) -> Raw:
        leading = plan.output.dims[:-1]
        raw = arrange(x.raw_tensor, x.dims, [*leading, *x.without(leading).dims])
        fused = projector(x, leading, ctx)(raw, ctx.weight("QKV"))
        cache = key_lengths = key_mask = needed = None
        if plan.steps:
            fused = tf.expand_dims(fused, -2)  # a sequence of one query
            if not self._keeps_keys:
                cache, needed = KVCache(ctx.state, ctx.shared_state), needed_rows(x, leading, ctx)
            if cache is not None and plan.details == "masked":
                ctx.state["length"] += 1
                num_keys = ctx.arithmetic.kv_cache_length(cache) + 1
                key_mask = tf.range(num_keys) >= num_keys - ctx.state["length"][..., None]
        elif not self.attention_left_only:  # causality already hides the padding from valid queries
            key_lengths = ctx.lengths(plan.output.dims[1])
        key_size, value_size = self._head_sizes(plan)
        inputs = AttentionInputs.from_fused(fused, self.num_heads, key_size, value_size)
        if self._keeps_keys:
            inputs, key_mask = self._prepend_previous_batch(inputs, plan, ctx)

        scale, bias, dropout = key_size**-0.5, None, None
        if self.key_shift:  # its bias needs the scaled queries too, so they are scaled here
            inputs, scale = AttentionInputs(inputs.queries * scale, inputs.keys, inputs.values), 1.0
            bias = self._relative_position_bias(inputs, cache, ctx)
        if self.attention_dropout and ctx.training:
            dropout = AttentionDropout(self.attention_dropout, ctx.step_seed(f"{ctx.path}/attention"))
        result = ctx.arithmetic.attention(
            inputs,
            scale=scale,
            causal=self.attention_left_only,
            key_lengths=key_lengths,
            key_mask=key_mask,
            offset_bias=bias,
            dropout=dropout,
            cache=cache,
            needed=needed,
        )
        if result.cache is not None:
            ctx.state.update(result.cache.state)
            ctx.shared_state.update(result.cache.shared_state)
        elif result.weights:
            ctx.report_attention(result.weights)
        return tf.squeeze(result.output, -2) if plan.steps else result.output

    @property
    def _keeps_keys(self) -> bool:
        return self.initial_state in KEPT

    def _kept_keys(self, plan: Plan[_CacheKind], ctx: EmitContext) -> KeptKeys:
        check_never_reset(self.initial_state, ctx)
        shapes = [(self.num_heads, size) for size in self._head_sizes(plan)]
        return KeptKeys(shapes, ctx, last_batch_only=self.restrict_state_to_last_seq)

    def _head_sizes(self, plan: Plan[_CacheKind]) -> tuple[int, int]:
        """Return the sizes of one head's keys and of its values."""
        return self.total_key_dim // self.num_heads, (plan.output.dim or 0) // self.num_heads

    def _empty_cache(self, plan: Plan[_CacheKind], ctx: EmitContext) -> KVCache:
        shareable = plan.details == "shared" and not ctx.training and not self.key_shift
        batch_size = ctx.size(batch_dim)
        return ctx.arithmetic.empty_kv_cache(batch_size, self.num_heads, *self._head_sizes(plan), shareable=shareable)

    def _relative_position_bias(self, inputs: AttentionInputs, cache: KVCache | None, ctx: EmitContext) -> Raw:
        """Return [..., H, Q, offsets]: each query's dot product with the `key_shift` vectors that it can reach."""
        table, num_keys = ctx.refs["key_shift"].raw_tensor, tf.shape(inputs.keys)[-3]
        if cache is not None:
            num_keys += ctx.arithmetic.kv_cache_length(cache)
        middle = table.shape[0] // 2
        reach = tf.minimum(num_keys, middle)
        shifts = table[middle - reach : middle + reach + 1]
        batch = range(len(inputs.queries.shape) - 3)
        return ctx.arithmetic.contract((inputs.queries, [*batch, *"qhf"]), (shifts, "kf"), [*batch, *"hqk"])

    def _prepend_previous_batch(
        self, inputs: AttentionInputs, plan: Plan[_CacheKind], ctx: EmitContext
    ) -> tuple[AttentionInputs, Raw | None]:
        """Put the keys and values of earlier batches before those of `inputs`. Also return the mask of the keys."""
        current = [inputs.keys, inputs.values]
        if plan.steps:
            assert ctx.running
            joined = [
                tf.concat([ctx.state[name], raw], 1) for name, raw in zip(("keys", "values"), current, strict=True)
            ]
            padding = ctx.state["padding"] + tf.cast(~ctx.running.raw_tensor, tf.int32)
            ctx.state.update(keys=joined[0], values=joined[1], padding=padding)
        else:
            kept, time = self._kept_keys(plan, ctx), plan.output.dims[1]
            joined = [tf.concat(pair, 1) for pair in zip(kept.previous, current, strict=True)]
            kept.store(joined, ctx.size(time) - ctx.lengths(time))
        (keys, values), key_mask = without_gaps(joined, ctx)
        return AttentionInputs(inputs.queries, keys, values), key_mask
