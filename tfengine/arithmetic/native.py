"""The CPU back end: it chooses between the compiled ops of `native_ops` and the plain ones."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import final

from tfengine.arithmetic.additive import AdditiveInputs
from tfengine.arithmetic.attention import (
    AttentionDropout,
    AttentionInputs,
    AttentionResult,
    KVCache,
    Scoring,
)
from tfengine.arithmetic.convolution import WindowAxis
from tfengine.arithmetic.deferred_gradients import DeferredGradients
from tfengine.arithmetic.native_ops import elementwise, search
from tfengine.arithmetic.native_ops.additive_energies import additive_energies
from tfengine.arithmetic.native_ops.attention import attention
from tfengine.arithmetic.native_ops.convolution import convolve
from tfengine.arithmetic.native_ops.cross_entropy import cross_entropy
from tfengine.arithmetic.native_ops.graph import Precision
from tfengine.arithmetic.native_ops.layer_norm import layer_norm
from tfengine.arithmetic.native_ops.lstm import lstm, lstm_cell
from tfengine.arithmetic.native_ops.masked_softmax import masked_softmax
from tfengine.arithmetic.native_ops.matmul import contraction, is_batched_matmul, matmul
from tfengine.arithmetic.native_ops.normalization import moments, normalize, rms_norm, row_axes
from tfengine.arithmetic.native_ops.updates import adam, gradient_sums
from tfengine.arithmetic.packing import Frames
from tfengine.arithmetic.plain import Arithmetic, LstmWeights, Operand
from tfengine.arithmetic.quantization import is_worth_quantizing
from tfengine.arithmetic.updates import AdamRule, Gradient, GradientSums, Update
from tfengine.arithmetic.weights import AdaptedWeight, Weight
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True)
class NativeArithmetic(Arithmetic):
    """Runs the costly ops, such as matmuls and LSTMs, as our own kernels. Call `compiling.load_kernels` first."""

    skips_rows = fuses_attention = True
    loop: DeferredGradients | None = None

    def in_training_loop(self, step: Raw, graph: "tf.Graph") -> Arithmetic:
        return replace(self, loop=DeferredGradients(self, step, graph))

    @property
    def kernel_precision(self) -> Precision:
        """The type in which the kernels multiply weights. Attention and contractions stay float32."""
        return Precision[self.precision.upper()]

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
        if self.loop and self.loop.defers_projection(x, weight, bias):
            projected = self.loop.project(x, weight, bias, needed)
            return self.activate("relu", projected) if relu else projected
        matrix = weight.as_type(tf.float32)
        precision = Precision.INT8 if self.quantizes and is_worth_quantizing(matrix) else self.kernel_precision
        return matmul(
            x,
            matrix,
            bias,
            needed,
            transposed=weight.transposed,
            precision=precision,
            relu=relu,
            repeated_parts=repeated_parts,
        )

    def contract(self, left: Operand, right: Operand, output: Sequence[Hashable]) -> Raw:
        if left[0].dtype != tf.float32 or not is_batched_matmul(left, right, output):
            return super().contract(left, right, output)
        for vectors, matrices in ((left, right), (right, left)):
            if self.loop and self.loop.defers_contraction(vectors, matrices):
                return self.loop.contract(vectors, matrices, output)
        numbers = {name: number for number, name in enumerate(dict.fromkeys([*left[1], *right[1]]))}
        left_axes, right_axes, output_axes = ([numbers[name] for name in axes] for axes in (left[1], right[1], output))
        return contraction(left[0], right[0], left_axes, right_axes, output_axes)

    def convolve(
        self,
        x: Raw,
        weight: Weight,
        bias: Raw | None,
        axes: Sequence[WindowAxis],
        *,
        groups: int = 1,
        relu: bool = False,
    ) -> Raw:
        kernel = weight.as_type(tf.float32)
        return convolve(x, kernel, bias, axes, groups=groups, relu=relu, precision=self.kernel_precision)

    def attention(
        self,
        inputs: AttentionInputs,
        *,
        scale: float,
        causal: bool = False,
        key_lengths: Raw | None = None,
        key_mask: Raw | None = None,
        bias: Raw | None = None,
        offset_bias: Raw | None = None,
        dropout: AttentionDropout | None = None,
        cache: KVCache | None = None,
        needed: Raw | None = None,
    ) -> AttentionResult:
        if cache is not None and cache.shared_state:
            has_extras = any(extra is not None for extra in (key_lengths, key_mask, bias, offset_bias, dropout))
            if has_extras or inputs.queries.shape[-3] != 1:
                raise ValueError("a shareable KV cache takes one query a step, and no mask, lengths, bias or dropout.")
            return search.attention_with_shared_cache(inputs, scale, cache, needed)
        return super().attention(
            inputs,
            scale=scale,
            causal=causal,
            key_lengths=key_lengths,
            key_mask=key_mask,
            bias=bias,
            offset_bias=offset_bias,
            dropout=dropout,
            cache=cache,
        )

    def attend(self, inputs: AttentionInputs, scoring: Scoring, dropout: AttentionDropout | None) -> Raw:
        return attention(inputs, scoring, dropout)

    def additive_energies(
        self, inputs: AdditiveInputs, *, key_lengths: Raw | None = None, needed: Raw | None = None
    ) -> Raw:
        return additive_energies(inputs, key_lengths, needed)

    def masked_softmax(self, x: Raw, lengths: Raw) -> Raw:
        return masked_softmax(x, lengths) if x.dtype == tf.float32 else super().masked_softmax(x, lengths)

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

    def activate(self, name: str, x: Raw) -> Raw:
        return elementwise.activate(name, x) if x.dtype == tf.float32 else super().activate(name, x)

    def glu(self, x: Raw) -> Raw:
        return elementwise.glu(x) if x.dtype == tf.float32 else super().glu(x)

    def dropout(self, x: Raw, rate: float, seed: Raw, varies: Sequence[bool]) -> Raw:
        if x.dtype != tf.float32 or not any(varies[-1:]):
            return super().dropout(x, rate, seed, varies)
        return elementwise.dropout(x, rate, seed, varies)

    def add(self, left: Raw, right: Raw) -> Raw:
        return elementwise.add(left, right)

    def log_softmax(self, logits: Raw) -> Raw:
        return search.log_softmax(logits) if logits.dtype == tf.float32 else super().log_softmax(logits)

    def top_k(self, scores: Raw, k: int) -> tuple[Raw, Raw]:
        return search.top_k(scores, k) if scores.dtype == tf.float32 else super().top_k(scores, k)

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        return layer_norm(x, scale, bias, epsilon)

    def rms_norm(self, x: Raw, scale: Raw, epsilon: float) -> Raw:
        return rms_norm(x, scale, epsilon)

    def moments(self, x: Raw, axes: Sequence[int], mask: Raw | None, count: Raw) -> tuple[Raw, Raw]:
        rows = row_axes(x, axes)
        if not rows or (mask is not None and mask.shape[rows.stop :].num_elements() != 1):
            return super().moments(x, axes, mask, count)
        return moments(x, rows, mask)

    def normalize(self, x: Raw, mean: Raw, factor: Raw, shift: Raw | None) -> Raw:
        statistics = [mean, factor, tf.zeros([1] * len(x.shape)) if shift is None else shift]
        shared = [
            axis for axis, size in enumerate(x.shape) if size != 1 and all(s.shape[axis] == 1 for s in statistics)
        ]
        rows = row_axes(x, shared)
        return normalize(x, rows, statistics) if rows else super().normalize(x, mean, factor, shift)

    def cross_entropy(self, logits: Raw, rows: Raw | None, labels: Raw, smoothing: float) -> tuple[Raw, Raw]:
        if logits.dtype != tf.float32 or logits.shape[-1] > 2**24:  # the kernel returns the best class as a float
            return super().cross_entropy(logits, rows, labels, smoothing)
        return cross_entropy(logits, rows, labels, smoothing)

    def lstm_cell(self, from_input: Raw, from_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
        return lstm_cell(from_input, from_state, cell)

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        projected = self.project(x.time_first(), weights.input, weights.bias, needed=x.valid())
        return lstm(
            projected, weights.recurrent.matrix(), x.lengths, reverse=x.reverse, precision=self.kernel_precision
        )

    def gradient_sums(self, gradient: Gradient) -> GradientSums:
        return gradient_sums(gradient)

    def adam(self, update: Update, rule: AdamRule) -> Raw:
        return adam(update, rule)
