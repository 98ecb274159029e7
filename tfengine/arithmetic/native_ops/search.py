"""The ops for a step of decoding, which have no gradients."""

from tfengine.arithmetic.attention import AttentionInputs, AttentionResult, KVCache
from tfengine.arithmetic.native_ops.graph import add_op, row_mask
from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def attention_with_shared_cache(
    inputs: AttentionInputs, scale: float, cache: KVCache, needed: Raw | None
) -> AttentionResult:
    """Compute one decoding step in a single kernel."""
    *batch_shape, _, heads, key_size = inputs.queries.shape
    value_size, fused = inputs.values.shape[-1], inputs.fused
    if fused is None:
        by_head = tf.concat([inputs.queries, inputs.keys, inputs.values], -1)
        fused = tf.reshape(by_head, [*shape_of(by_head)[:-2], heads * by_head.shape[-1]])
    back_pointers = cache.state["back_pointers"]
    output, kv_cache = add_op(
        "CachedAttention",
        [fused, back_pointers, cache.shared_state["kv_cache"], row_mask(needed), float(scale)],
        [[*batch_shape, 1, heads * value_size], [None] * 4],
        [heads, key_size, value_size],
    )
    rows = tf.shape(fused)[:-1]
    own_rows = tf.reshape(tf.range(tf.reduce_prod(rows)), rows)  # [..., 1]
    back_pointers = tf.concat([back_pointers, own_rows], -1)
    return AttentionResult(output, None, KVCache({"back_pointers": back_pointers}, {"kv_cache": kv_cache}))


def log_softmax(logits: Raw) -> Raw:
    """The kernel for `Arithmetic.log_softmax`."""
    return add_op("LogSoftmax", [logits], [logits.shape])[0]


def top_k(scores: Raw, k: int) -> tuple[Raw, Raw]:
    """The kernel for `Arithmetic.top_k`."""
    values, indices = add_op("TopK", [scores], [[*scores.shape[:-1], k]] * 2, [k])
    return values, indices
