"""The CPU back end: compiled kernels and their gradients. The C++ is in `kernels/`."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, final

from tfengine.arithmetic.attention import AttentionDropout, AttentionInputs, AttentionResult, KVCache
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights, Operand, shape_of
from tfengine.arithmetic.weights import AdaptedWeight, Weight
from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.tensor.tensor import Raw

Shape = Sequence[int | None]


@final
@dataclass(frozen=True)
class NativeArithmetic(Arithmetic):
    """Runs the costly ops, such as matmuls and LSTMs, as our own kernels. Call `compiling.load_kernels` first."""

    skips_rows = True

    def __post_init__(self) -> None:
        _register_gradients()

    def project(
        self,
        x: Raw,
        weight: Weight,
        bias: Raw | None = None,
        *,
        relu: bool = False,
        needed: Raw | None = None,
        repeated_parts: Sequence[int] = (),
    ) -> Raw:
        if isinstance(weight, AdaptedWeight):
            return self._project_adapted(x, weight, bias, relu=relu, needed=needed)
        if x.dtype != tf.float32:
            return super().project(x, weight, bias, relu=relu)
        matrix = weight.as_type(tf.float32)
        return _matmul(x, matrix, bias, needed, transposed=weight.transposed, relu=relu, repeated_parts=repeated_parts)

    def contract(self, left: Operand, right: Operand, output: Sequence[Hashable]) -> Raw:
        if left[0].dtype != tf.float32 or not _is_batched_matmul(left, right, output):
            return super().contract(left, right, output)
        numbers = {name: number for number, name in enumerate(dict.fromkeys([*left[1], *right[1]]))}
        left_axes, right_axes, output_axes = ([numbers[name] for name in axes] for axes in (left[1], right[1], output))
        return _contraction(left[0], right[0], left_axes, right_axes, output_axes)

    def attention(
        self,
        inputs: AttentionInputs,
        *,
        scale: float,
        causal: bool = False,
        key_lengths: Raw | None = None,
        key_mask: Raw | None = None,
        bias: Raw | None = None,
        dropout: AttentionDropout | None = None,
        cache: KVCache | None = None,
        needed: Raw | None = None,
    ) -> AttentionResult:
        if cache is None or not cache.shared_state:
            return super().attention(
                inputs,
                scale=scale,
                causal=causal,
                key_lengths=key_lengths,
                key_mask=key_mask,
                bias=bias,
                dropout=dropout,
                cache=cache,
                needed=needed,
            )
        has_extras = any(extra is not None for extra in (key_lengths, key_mask, bias, dropout))
        if has_extras or inputs.queries.shape[-3] != 1:
            raise ValueError("a shareable KV cache takes one query a step, and no mask, lengths, bias or dropout.")
        return _attention_with_shared_cache(inputs, scale, cache, needed)

    def empty_kv_cache(
        self, batch_size: Raw, heads: int, key_size: int, value_size: int, *, shareable: bool = False
    ) -> KVCache:
        """A shared cache has two parts, of which a search reorders only the small back-pointers.

        "kv_cache" is [capacity in steps, rows, H, key size + value size]. "back_pointers", [..., steps], gives for each
        hypothesis and each earlier step the row of "kv_cache" that its ancestor wrote.
        """
        if not shareable:
            return super().empty_kv_cache(batch_size, heads, key_size, value_size)
        return KVCache({"back_pointers": tf.zeros([batch_size, 0], tf.int32)}, {"kv_cache": tf.zeros([0, 0, 0, 0])})

    def kv_cache_length(self, cache: KVCache) -> Raw:
        if not cache.shared_state:
            return super().kv_cache_length(cache)
        return tf.shape(cache.state["back_pointers"])[-1]

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        return _add_op("LayerNorm", [x, scale, bias, epsilon], [x.shape])[0]

    def cross_entropy(self, logits: Raw, rows: Raw | None, labels: Raw, smoothing: float) -> tuple[Raw, Raw]:
        if logits.dtype != tf.float32 or logits.shape[-1] > 2**24:  # the kernel returns the best class as a float
            return super().cross_entropy(logits, rows, labels, smoothing)
        rows = tf.range(tf.size(labels)) if rows is None else rows
        shapes: list[Shape] = [labels.shape, labels.shape, [None, 2]]
        losses, best, _ = _add_op("CrossEntropy", [logits, rows, labels, float(smoothing)], shapes)
        return losses, tf.cast(best, tf.int32)

    def lstm_cell(self, from_input: Raw, from_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
        shapes = [cell.shape, cell.shape, from_state.shape]
        output, cell, _ = _add_op("LstmCell", [from_input, from_state, cell], shapes)
        return output, cell

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        projected = self.project(x.time_first(), weights.input, weights.bias, needed=x.valid())
        recurrent = weights.recurrent.matrix()
        state_shape = [None, None, recurrent.shape[0]]
        shapes = [state_shape, projected.shape, state_shape]
        return _add_op("Lstm", [projected, recurrent, x.lengths], shapes, [x.reverse])[0]


def _add_op(name: str, inputs: Sequence[Any], shapes: Sequence[Shape], options: Sequence[int] = ()) -> list[Raw]:
    """Add an op of `kernels/ops.cc` to the graph, and return its outputs with the given static `shapes`."""
    attribute = tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue(i=map(int, options)))
    op = tf.compat.v1.get_default_graph().create_op(
        f"Tfengine{name}", list(map(tf.convert_to_tensor, inputs)), attrs={"options": attribute}
    )
    for output, shape in zip(op.outputs, shapes, strict=True):
        output.set_shape(shape)
    return op.outputs


def _row_mask(needed: Raw | None) -> Raw:
    """Return the kernels' form of `needed`, in which a scalar stands for all rows."""
    return True if needed is None else needed


def _attention_with_shared_cache(
    inputs: AttentionInputs, scale: float, cache: KVCache, needed: Raw | None
) -> AttentionResult:
    """Compute one decoding step in a single kernel, which has no gradient."""
    *batch_shape, _, heads, key_size = inputs.queries.shape
    value_size, fused = inputs.values.shape[-1], inputs.fused
    if fused is None:
        by_head = tf.concat([inputs.queries, inputs.keys, inputs.values], -1)
        fused = tf.reshape(by_head, [*shape_of(by_head)[:-2], heads * by_head.shape[-1]])
    back_pointers = cache.state["back_pointers"]
    output, kv_cache = _add_op(
        "CachedAttention",
        [fused, back_pointers, cache.shared_state["kv_cache"], _row_mask(needed), 1 / scale],
        [[*batch_shape, 1, heads * value_size], [None] * 4],
        [heads, key_size, value_size],
    )
    rows = tf.shape(fused)[:-1]
    own_rows = tf.reshape(tf.range(tf.reduce_prod(rows)), rows)  # [..., 1]
    back_pointers = tf.concat([back_pointers, own_rows], -1)
    return AttentionResult(output, None, KVCache({"back_pointers": back_pointers}, {"kv_cache": kv_cache}))


def _matmul(
    x: Raw,
    matrix: Raw,
    bias: Raw | None,
    needed: Raw | None,
    *,
    transposed: bool,
    relu: bool = False,
    repeated_parts: Sequence[int] = (),
) -> Raw:
    shape = [*x.shape[:-1], matrix.shape[0 if transposed else 1]]
    inputs: list[Raw] = [x, matrix, [] if bias is None else bias, _row_mask(needed)]
    return _add_op("Matmul", inputs, [shape], [transposed, relu, *repeated_parts])[0]


def _matmul_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, matrix, bias, needed = op.inputs
    transposed, relu, *_ = op.get_attr("options")
    d_y = _dense_gradient(d_y, op.outputs[0])
    if relu:
        d_y = tf.raw_ops.ReluGrad(gradients=d_y, features=op.outputs[0])
    has_bias = bias.shape[0] != 0
    d_matrix, d_bias = _add_op("WeightGradient", [x, d_y, needed], [matrix.shape, bias.shape], [transposed, has_bias])
    d_x = _matmul(d_y, matrix, None, needed, transposed=not transposed)
    return [d_x, d_matrix, d_bias if has_bias else None, None]


def _is_batched_matmul(left: Operand, right: Operand, output: Sequence[Hashable]) -> bool:
    """Whether the kernel can compute this contraction: it takes no diagonal, and sums no axis of one operand alone."""
    for (raw, axes), other_axes in ((left, right[1]), (right, left[1])):
        if len(set(axes)) < len(axes):
            return False
        for name, size in zip(axes, raw.shape, strict=True):
            if size != 1 and name not in {*other_axes, *output}:
                return False
    return True


def _contraction(
    left: Raw, right: Raw, left_axes: Sequence[int], right_axes: Sequence[int], output_axes: Sequence[int]
) -> Raw:
    """Add the contraction kernel. Axes with the same number are the same axis."""
    sizes = dict(zip([*left_axes, *right_axes], [*left.shape, *right.shape], strict=True))
    sizes |= {axis: size for axis, size in zip(left_axes, left.shape, strict=True) if size is not None}
    shape = [sizes.get(axis, 1) for axis in output_axes]
    return _add_op("Contraction", [left, right], [shape], [*left_axes, *right_axes, *output_axes])[0]


def _contraction_gradient(op: Any, d_output: Raw) -> list[Raw]:
    (left, right), axes = op.inputs, op.get_attr("options")
    left_end, right_end = len(left.shape), len(left.shape) + len(right.shape)
    left_axes, right_axes, output_axes = axes[:left_end], axes[left_end:right_end], axes[right_end:]
    d_output = _dense_gradient(d_output, op.outputs[0])
    return [
        _contraction(d_output, right, output_axes, right_axes, left_axes),
        _contraction(d_output, left, output_axes, left_axes, right_axes),
    ]


def _layer_norm_gradient(op: Any, d_y: Raw) -> list[Raw | None]:
    x, scale, bias, epsilon = op.inputs
    return [*_add_op("LayerNormGradient", [x, scale, epsilon, d_y], [x.shape, scale.shape, bias.shape]), None]


def _cross_entropy_gradient(op: Any, d_losses: Raw, *_: Raw) -> list[Raw | None]:
    inputs = [*op.inputs, op.outputs[2], _dense_gradient(d_losses, op.outputs[0])]
    return [*_add_op("CrossEntropyGradient", inputs, [op.inputs[0].shape]), None, None, None]


def _lstm_cell_gradient(op: Any, d_output: Raw | None, d_cell: Raw | None, _: Raw) -> list[Raw]:
    previous_cell, (_, cell, gates) = op.inputs[2], op.outputs
    incoming = [tf.zeros_like(cell) if gradient is None else gradient for gradient in (d_output, d_cell)]
    shapes = [gates.shape, previous_cell.shape]
    d_gates, d_previous_cell = _add_op("LstmCellGradient", [gates, previous_cell, cell, *incoming], shapes)
    return [d_gates, d_gates, d_previous_cell]


def _lstm_gradient(op: Any, d_outputs: Raw, *_: Raw) -> list[Raw | None]:
    _, weights, lengths = op.inputs
    outputs, gates, cells = op.outputs
    inputs = [gates, weights, lengths, outputs, cells, d_outputs]
    shapes = [gates.shape, weights.shape, outputs.shape]
    d_projected, d_weights, _ = _add_op("LstmGradient", inputs, shapes, op.get_attr("options"))
    return [d_projected, d_weights, None]


def _dense_gradient(gradient: Raw, value: Raw) -> Raw:
    """Return `gradient`, which may be `IndexedSlices`, as a tensor with the static shape of `value`."""
    gradient = tf.convert_to_tensor(gradient)
    gradient.set_shape(value.shape)
    return gradient


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise UserError("the compiled kernels have no second derivatives. Set native_kernels = False.")


@functools.cache
def _register_gradients() -> None:
    gradients = {
        "Matmul": _matmul_gradient,
        "Contraction": _contraction_gradient,
        "LayerNorm": _layer_norm_gradient,
        "CrossEntropy": _cross_entropy_gradient,
        "LstmCell": _lstm_cell_gradient,
        "Lstm": _lstm_gradient,
        "WeightGradient": _refuse_second_derivative,
        "LayerNormGradient": _refuse_second_derivative,
        "CrossEntropyGradient": _refuse_second_derivative,
        "LstmCellGradient": _refuse_second_derivative,
        "LstmGradient": _refuse_second_derivative,
    }
    for name, gradient in gradients.items():
        tf.RegisterGradient(f"Tfengine{name}")(gradient)
