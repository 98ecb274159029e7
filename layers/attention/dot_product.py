"""Scaled dot-product attention on queries, keys and values that other layers have projected."""

from dataclasses import dataclass
from typing import NamedTuple, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.arithmetic import AttentionDropout, AttentionInputs, KVCache, shape_of
from tfengine.network.protocol.capabilities import Attends, AttentionWeights, MagnifiesRounding
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.network.protocol.padding import needed_rows
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


class _Details(NamedTuple):
    key_size: int
    value_size: int
    """The sizes of one head."""
    searches: bool


@final
@dataclass(frozen=True, kw_only=True)
class AttentionLayer(Attends, MagnifiesRounding, Layer[_Details]):
    """Computes multi-head attention from its source, the queries, to the layers `keys` and `values`.

    It has no parameters: `linear` layers make the three inputs, each with its heads side by side on the feature axis.
    Padded keys are masked. The keys may be of the queries' own sequence or of another, such as an encoder's. In a loop,
    the keys and values of a single step are added to a KV cache, which needs `causal`.

    If the keys have fewer heads than `num_heads`, each serves a group of adjacent query heads. `scale` multiplies the
    scores, by default by 1 / sqrt(head size). `position_bias` names a `relative_position_bias` layer.
    """

    layer_class = "attention"
    takes_extra_axes = True
    reference_options = ("keys", "values", "position_bias")
    precise_reference = "keys"  # a trained query can be far larger than the differences between the scores

    keys: str
    values: str
    num_heads: int
    causal: bool = False
    scale: float | None = None
    position_bias: str | None = None
    attention_dropout: float = 0.0

    def __post_init__(self) -> None:
        check_range(self, "num_heads", least=1)
        check_range(self, "attention_dropout", least=0, below=1)

    def attention_weights(self, plan: Plan[_Details]) -> AttentionWeights:
        return AttentionWeights("reported")

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[_Details]:
        keys, values = ctx.refs["keys"], ctx.refs["values"]
        details = _Details(*self._head_sizes(x, keys, values), searches=ctx.searching)
        time = ctx.hoisted_steps or keys.time_dim
        if time is None:
            self._check_step(x, keys, ctx)
        elif time not in x.dims and (self.causal or self.position_bias):
            option = "causal" if self.causal else "position_bias"
            raise OptionError(option, f"needs queries along the time axis of the keys, found {x} and {keys}.")
        if time is not None and not set(_frame_dims(keys)) - {time} <= set(x.dims):
            raise OptionError("keys", f"{keys} has an axis besides time that the queries, {x}, lack.")
        if set(_frame_dims(keys)) != set(_frame_dims(values)):
            raise OptionError("values", f"needs the axes of the keys, {keys}, found {values}.")
        if (table := ctx.refs.get("position_bias")) and table.batch_shape[1:] != (self.num_heads,):
            raise OptionError("position_bias", f"needs a relative_position_bias layer with {self.num_heads} heads.")
        size, feature = self.num_heads * details.value_size, _feature_dim(x)
        output = x if size == x.dim else x.replacing({feature: ctx.new_dim("heads", size, DimKind.Feature)})
        if time is None:
            output = output.with_dims([batch_dim, _feature_dim(output)])
        axes = () if time is None else (time,)
        return Plan(output=output, axes=axes, steps=time is None, details=details, needs_whole_sequences=True)

    def _head_sizes(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[int, int]:
        """Return the sizes of one head's keys and of its values."""
        query_width, key_width, value_width = (_feature_dim(tensor).size or 0 for tensor in (x, keys, values))
        if query_width % self.num_heads:
            raise OptionError("num_heads", f"{self.num_heads} must divide the {query_width} features of the queries.")
        key_size = query_width // self.num_heads
        if key_width % key_size or query_width % key_width:
            problem = f"has {key_width} features. Give heads of {key_size}, whose number divides {self.num_heads}."
            raise OptionError("keys", problem)
        key_heads = key_width // key_size
        if value_width % key_heads:
            raise OptionError("values", f"has {value_width} features, which {key_heads} heads cannot share.")
        return key_size, value_width // key_heads

    def _check_step(self, x: Tensor, keys: Tensor, ctx: InferContext) -> None:
        if not ctx.in_loop:
            raise OptionError("keys", f"needs a time axis, found {keys}.")
        if not self.causal:
            raise OptionError("causal", "must be True for keys from the steps of a loop: later steps are not known.")
        if ctx.is_masked:
            raise UserError('cannot keep its KV cache in a masked computation. Use "self_attention" there.')
        if _frame_dims(x) != [batch_dim] or _frame_dims(keys) != [batch_dim]:
            raise UserError('in a loop, queries and keys need just a batch and a feature axis. Use "merge_dims".')

    def first_state(self, plan: Plan[_Details], ctx: EmitContext) -> dict[str, Raw]:
        return self._empty_cache(plan, ctx).state

    def first_shared_state(self, plan: Plan[_Details], ctx: EmitContext) -> dict[str, Raw]:
        return self._empty_cache(plan, ctx).shared_state

    def _empty_cache(self, plan: Plan[_Details], ctx: EmitContext) -> KVCache:
        key_size, value_size, searches = plan.details
        shareable = searches and not ctx.training and not self.position_bias
        batch_size = ctx.size(batch_dim)
        return ctx.arithmetic.empty_kv_cache(batch_size, self.num_heads, key_size, value_size, shareable=shareable)

    def ignores_padding(self, plan: Plan[_Details], x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan[_Details], x: Tensor, ctx: EmitContext) -> Raw:
        keys, values, (key_size, value_size, _) = ctx.refs["keys"], ctx.refs["values"], plan.details
        # The axes that only the queries have, such as a beam, count as more queries: the keys are not copied for them.
        frames = _frame_dims(plan.output)
        rows = [dim for dim in frames if plan.steps or (dim not in plan.axes and dim in keys.dims + values.dims)]
        query_dims = [dim for dim in frames if dim not in rows]
        if (self.causal or self.position_bias) and query_dims != list(plan.axes):
            rows, query_dims = [dim for dim in frames if dim not in plan.axes], list(plan.axes)
        inputs = AttentionInputs(
            self._by_head(x, rows, query_dims, key_size, ctx),
            self._by_head(keys, rows, list(plan.axes), key_size, ctx),
            self._by_head(values, rows, list(plan.axes), value_size, ctx),
        )
        cache = KVCache(ctx.state, ctx.shared_state) if plan.steps else None
        key_lengths = dropout = None
        if not self.causal and plan.axes[0] in keys.lengths:  # causality already hides the padding from valid queries
            key_lengths = arrange(keys.lengths[plan.axes[0]], [batch_dim], rows)
        if self.attention_dropout and ctx.training:
            dropout = AttentionDropout(self.attention_dropout, ctx.step_seed(f"{ctx.path}/attention"))
        result = ctx.arithmetic.attention(
            inputs,
            scale=key_size**-0.5 if self.scale is None else self.scale,
            causal=self.causal,
            key_lengths=key_lengths,
            offset_bias=tf.transpose(ctx.refs["position_bias"].raw_tensor)[:, None] if self.position_bias else None,
            dropout=dropout,
            cache=cache,
            needed=needed_rows(x, rows, ctx) if plan.steps else None,
        )
        if result.cache is not None:
            ctx.state.update(result.cache.state)
            ctx.shared_state.update(result.cache.shared_state)
        elif result.weights and rows == [batch_dim] and len(query_dims) == 1:
            ctx.report_attention(result.weights)
        output = result.output
        if key_lengths is not None and plan.axes[0] not in query_dims:  # without keys, it would be the padding's mean
            output *= tf.cast(key_lengths > 0, output.dtype)[..., None, None]
        sizes = dict(zip(x.dims, shape_of(x.raw_tensor), strict=True))
        output = tf.reshape(output, [*(sizes[dim] for dim in rows + query_dims), self.num_heads * value_size])
        return arrange(output, [*rows, *query_dims, _feature_dim(plan.output)], plan.output.dims)

    def _by_head(self, x: Tensor, rows: list[Dim], positions: list[Dim], head_size: int, ctx: EmitContext) -> Raw:
        """Return `x` as [rows..., positions, num_heads, head_size], with a copy of each head for each of its group."""
        raw = broadcast(x, x.with_dims([*rows, *positions, _feature_dim(x)]), ctx).raw_tensor
        shape, heads, count = shape_of(raw), raw.shape[-1] // head_size, 1
        for size in shape[len(rows) : -1]:
            count *= size
        raw = tf.reshape(raw, [*shape[: len(rows)], count, heads, head_size])
        if heads == self.num_heads:
            return raw
        grouped = tf.concat([raw] * (self.num_heads // heads), -1)
        return tf.reshape(grouped, [*shape[: len(rows)], count, self.num_heads, head_size])


def _feature_dim(x: Tensor) -> Dim:
    if x.sparse or x.feature_dim is None or not x.dim:
        raise UserError(f'{x} has no feature axis of known size. Project it with a "linear" layer.')
    return x.feature_dim


def _frame_dims(x: Tensor) -> list[Dim]:
    return [dim for dim in x.dims if dim != x.feature_dim]
