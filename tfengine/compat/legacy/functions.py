"""RETURNN's helper functions on TensorFlow tensors. Formulas can use them without an import."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.weights import Weight
from tfengine.backend import tf
from tfengine.layers.activations import safe_exp, safe_log
from tfengine.layers.writing.printing import print_values
from tfengine.network.protocol.initializers import Initializer, initial_value
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.padding import padding_safe_ops
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw

__all__ = [
    "batch_gather",
    "check_input_dim",
    "dot",
    "dropout",
    "expand_dims_unbroadcast",
    "filter_ended_scores",
    "flatten_with_seq_len_mask",
    "get_initializer",
    "get_rnnt_linear_aligned_output",
    "get_shape",
    "get_shape_dim",
    "get_shared_vocab",
    "log_sigmoid",
    "matrix_triangular",
    "nd_indices",
    "py_print",
    "safe_exp",
    "safe_log",
    "sequence_mask",
    "softmax_cross_entropy_over_size",
    "tile_transposed",
    "to_int32_64",
    "where_bc",
]


def py_print(
    pass_through_value: Raw,
    print_args: Sequence[Any],
    message: str | None = None,
    summarize: int | None = None,
    first_n: int | None = None,
    name: str | None = None,
    file: Any = None,
) -> Raw:
    """Return the value, behind an op that writes `print_args` to the log or `file`, up to `first_n` times."""
    items = [message, *print_args] if message else print_args
    times = first_n if first_n and first_n > 0 else None
    with tf.name_scope(name or "py_print"):
        return print_values(pass_through_value, items, edge_items=summarize or 3, times=times, file=file)


def where_bc(condition: Raw, x: Raw, y: Raw, name: str | None = None) -> Raw:
    """Return `tf.where` with broadcasting."""
    return tf.where(condition, x, y, name)


def log_sigmoid(x: Raw) -> Raw:
    """Return the logarithm of the sigmoid, without overflow."""
    return tf.math.log_sigmoid(x)


def check_input_dim(x: Raw, axis: int, dim: Raw) -> Raw:
    """Return `x`, behind a check that fails the step unless its `axis` has the size `dim`."""
    check = tf.debugging.assert_equal(tf.shape(x)[axis], dim, message=f"axis {axis} has another size than expected")
    with tf.control_dependencies([check]):
        return tf.identity(x)


def get_shape(x: Raw) -> list[Any]:
    """Return the shape as a list, with an int for each static size and a tensor for each dynamic one."""
    return shape_of(tf.convert_to_tensor(x))


def get_shape_dim(x: Raw, axis: int) -> Raw:
    return get_shape(x)[axis]


def dot(a: Raw, b: Raw, transpose_b: bool = False) -> Raw:
    """Contract the last axis of `a` [..., K] with `b` [K, N], or [N, K] with `transpose_b`. Returns [..., N]."""
    with padding_safe_ops() if a.shape[-1] and b.shape.is_fully_defined() else contextlib.nullcontext():
        return Arithmetic().project(a, Weight(b, transposed=transpose_b))


def batch_gather(x: Raw, indices: Raw) -> Raw:
    """Return `x[b, indices[b]]` for each row b of `x` [B, N, ...]."""
    return tf.gather(x, indices, batch_dims=1)


def to_int32_64(x: Raw) -> Raw:
    return x if x.dtype in (tf.int32, tf.int64) else tf.cast(x, tf.int32)


def sequence_mask(lengths: Raw, maxlen: Raw = None) -> Raw:
    return tf.sequence_mask(lengths, maxlen)


def expand_dims_unbroadcast(x: Raw, axis: int, dim: Raw) -> Raw:
    """Insert an axis at `axis`, and repeat the values `dim` times along it."""
    return tf.repeat(tf.expand_dims(x, axis), dim, axis)


def tile_transposed(x: Raw, axis: int, multiples: Raw) -> Raw:
    """Repeat each element `multiples` times along `axis`, so that "ab" becomes "aabb"."""
    return tf.repeat(x, multiples, axis)


def matrix_triangular(shape: Sequence[Raw], dtype: Any = "float32", lower: bool = False, upper: bool = False) -> Raw:
    """Return ones on the diagonal of the last two axes, and below it if `lower` or above it if `upper`."""
    return tf.cast(tf.linalg.band_part(tf.ones(shape), -1 if lower else 0, -1 if upper else 0), dtype)


def nd_indices(indices: Raw, batch_axis: int = 0) -> Raw:
    """Pair each index in `indices` [B, ...] with its batch position, for `tf.gather_nd`. Returns [B, ..., 2]."""
    rows = tf.range(tf.shape(indices)[batch_axis], dtype=indices.dtype)
    rows = tf.reshape(rows, [-1 if axis == batch_axis else 1 for axis in range(len(indices.shape))])
    pair = [tf.broadcast_to(rows, tf.shape(indices)), indices]
    return tf.stack(pair if batch_axis == 0 else pair[::-1], -1)


def flatten_with_seq_len_mask(
    x: Raw, seq_lens: Raw, batch_dim_axis: int = 0, time_dim_axis: int = 1, time_major: bool | None = None
) -> Raw:
    """Return the valid frames of `x` [B, T, ...] as [frames, ...], one sequence after the other."""
    leading = [1, 0] if time_major else [batch_dim_axis, time_dim_axis]
    x = tf.transpose(x, [*leading, *(axis for axis in range(len(x.shape)) if axis not in leading)])
    return tf.boolean_mask(x, tf.sequence_mask(seq_lens, tf.shape(x)[1]))


def dropout(
    x: Raw,
    keep_prob: Raw,
    noise_shape: Sequence[int | None] | None = None,
    seed: int | None = None,
    apply_correction_factor: bool = True,
) -> Raw:
    """Apply dropout. A None in `noise_shape` stands for the full size of that axis."""
    sizes = noise_shape or [None] * len(x.shape)
    shape = [whole if size is None else size for size, whole in zip(sizes, shape_of(x), strict=True)]
    kept = x * tf.cast(tf.random.uniform(shape, seed=seed) < keep_prob, x.dtype)
    return kept / keep_prob if apply_correction_factor else kept


def filter_ended_scores(x: Raw, end_flags: Raw, batch_dim: Raw = None, dim: Raw = None) -> Raw:
    """Allow only label 0 in the rows of the scores `x` [B, classes] where `end_flags` [B] is set.

    The sizes `batch_dim` and `dim` are checked if they are given.
    """
    shape = [whole if size is None else size for size, whole in zip((batch_dim, dim), shape_of(x), strict=True)]
    return tf.where(end_flags[:, None], tf.one_hot(0, shape[1], 0.0, EMPTY_SCORE), tf.reshape(x, shape))


def softmax_cross_entropy_over_size(logits: Tensor, labels: Tensor, stable_gradient: bool = True) -> Raw:
    """Return the cross entropy of `labels` and the softmax of `logits` along their last dynamic axis, which it removes.

    The axes of the two besides the batch axis pair in order. With `stable_gradient`, the labels get no gradient.
    """
    axis = logits.dynamic_dims[-1]
    pairs = dict(zip(labels.without([batch_dim]).dims, logits.without([batch_dim]).dims, strict=True))
    targets = arrange(labels.raw_tensor, [pairs.get(dim, dim) for dim in labels.dims], logits.dims)
    if stable_gradient:
        targets = tf.stop_gradient(targets)
    log_probs = tf.nn.log_softmax(fill_padding(logits, -1e20, [axis]), logits.axis(axis))
    return -tf.reduce_sum(targets * fill_padding(logits.with_value(log_probs), 0, [axis]), logits.axis(axis))


def get_shared_vocab(vocab_strings: Sequence[str]) -> Raw:
    return tf.constant(list(vocab_strings))


class DrawnInitializer:
    """Wraps an initializer as a layer dict gives it, such as "glorot_uniform", for `tf.get_variable`.

    Checkpoints store this class's name in the fingerprint of a network that holds one, so it must not change.
    """

    def __init__(self, spec: Initializer, seed: int | None) -> None:
        self.spec, self._seed = spec, seed

    def __call__(self, shape: Sequence[int], dtype: Any = None, partition_info: Any = None) -> Raw:
        return tf.constant(initial_value(self.spec, shape, np.random.default_rng(self._seed)), dtype)


def get_initializer(s: Initializer, seed: int | None = None, eval_local_ns: Any = None) -> DrawnInitializer:
    """Return an initializer for `tf.get_variable`.

    RETURNN's layers always pass `eval_local_ns`. An initializer that uses one of its names is reported as unknown.
    """
    return DrawnInitializer(s, seed)


def get_rnnt_linear_aligned_output(
    input_lens: Raw,
    targets: Raw,
    target_lens: Raw,
    blank_label_idx: int,
    pad_value: int = 0,
    targets_consume_time: bool = False,
) -> tuple[Raw, Raw]:
    """Spread `targets` [B, U] evenly among blanks. Returns the alignment [B, frames] and its lengths [B]."""
    lengths = input_lens if targets_consume_time else input_lens + target_lens
    room, counts = (tf.cast(x, tf.float32)[:, None] for x in (tf.maximum(lengths, target_lens), target_lens))
    numbers = tf.range(tf.shape(targets)[1])
    places = tf.cast(tf.round(tf.cast(numbers + 1, tf.float32) * ((room + 1) / (counts + 1))), tf.int32) - 1
    frames = tf.range(tf.reduce_max(lengths))
    hits = tf.equal(places[:, None], frames[:, None]) & (numbers < target_lens[:, None])[:, None]
    labels = tf.reduce_sum(tf.where(hits, targets[:, None], 0), 2)
    aligned = tf.where(tf.reduce_any(hits, 2), labels, blank_label_idx)
    return tf.where(frames < lengths[:, None], aligned, pad_value), lengths
