"""The reference back end, in plain TensorFlow ops. Every other back end is tested against it."""

import string
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tfengine.arithmetic.activations import ACTIVATIONS
from tfengine.arithmetic.additive import AdditiveInputs
from tfengine.arithmetic.attention import (
    AttentionDropout,
    AttentionInputs,
    AttentionResult,
    KVCache,
    Scoring,
    with_cache,
)
from tfengine.arithmetic.convolution import WindowAxis, convolve_padded, slide
from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.lstm import packed_lstm
from tfengine.arithmetic.noise import dropout_factors
from tfengine.arithmetic.packing import Frames, Packing
from tfengine.arithmetic.quantization import is_worth_quantizing, matmul_in_int8
from tfengine.arithmetic.shapes import shape_of
from tfengine.arithmetic.updates import AdamRule, Gradient, GradientSums, Update, plain_adam, plain_gradient_sums
from tfengine.arithmetic.weights import AdaptedWeight, Weight
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

Operand = tuple[Raw, Sequence[Hashable]]
"""A tensor, and a name for each of its axes."""


class LstmWeights(NamedTuple):
    """The weights of an LSTM. Their four blocks of columns are: candidate, input gate, forget gate, output gate."""

    input: Weight
    """[F, 4H]"""
    bias: Raw
    """[4H]"""
    recurrent: Weight
    """[H, 4H]"""


@dataclass(frozen=True)
class Arithmetic:
    """The operations that layers reach as `ctx.arithmetic`.

    Activations go in and come out as float32. Matmuls and convolutions cast their operands to `precision`.
    """

    precision: str = "float32"
    quantizes: bool = False
    """Whether `project` rounds its operands to int8. It then has no gradient."""
    skips_rows: ClassVar[bool] = False
    """Whether this back end saves work when it is told which rows are `needed`."""
    fuses_attention: ClassVar[bool] = False
    """Whether its attention is faster than the layers that spell it out, so that the builder replaces those."""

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
        """Return the matmul of `x`, [..., in], and `weight`, [in, out], plus `bias`, [out], as [..., out].

        If `x` holds integer labels, [...], each selects a row of the weight, as an embedding does.

        Two hints let a back end save work. Where `needed`, [...], is false, the result may be 0. `repeated_parts` are
        the sizes of consecutive parts of the last axis of `x`, each of which may be equal in many rows.
        """
        if isinstance(weight, AdaptedWeight):
            return self._project_adapted(x, weight, bias, relu=relu, needed=needed)
        if x.dtype.is_integer:
            result = self.embed(weight.matrix(), tf.cast(x, tf.int32))
            if bias is not None:
                result += bias
        else:
            rows = tf.reshape(x, [-1, x.shape[-1]])
            if self.quantizes and is_worth_quantizing(weight.values):
                rows = matmul_in_int8(rows, weight.matrix())
            else:
                rows = self.apply_weight(lambda a, b: tf.matmul(a, b, transpose_b=weight.transposed), rows, weight)
            if bias is not None:
                rows = tf.nn.bias_add(rows, bias)
            result = tf.reshape(rows, [*shape_of(x)[:-1], rows.shape[-1]])
        return tf.nn.relu(result) if relu else result

    def _project_adapted(
        self, x: Raw, weight: AdaptedWeight, bias: Raw | None, *, relu: bool, needed: Raw | None
    ) -> Raw:
        base, down, up = weight.parts()
        update = self.project(self.project(x, down, needed=needed), up, needed=needed)
        result = self.project(x, base, bias, needed=needed) + update
        return tf.nn.relu(result) if relu else result

    def embed(self, table: Raw, labels: Raw) -> Raw:
        """Look up int32 `labels`, [...], in `table`, [labels, F]. A label outside the table fails the step."""
        return tf.gather(table, labels)

    def contract(self, left: Operand, right: Operand, output: Sequence[Hashable]) -> Raw:
        """Multiply two tensors and sum over the axes that `output` does not name, as `einsum` does."""
        names = dict.fromkeys([*left[1], *right[1]])
        letters = dict(zip(names, string.ascii_letters, strict=False))
        subscripts = ["".join(letters[name] for name in axes) for axes in (left[1], right[1], output)]
        formula = "{},{}->{}".format(*subscripts)
        if self.precision == "float32" or left[0].dtype != tf.float32:
            return tf.einsum(formula, left[0], right[0])
        operands = [tf.cast(raw, self.precision) for raw in (left[0], right[0])]
        return tf.cast(tf.einsum(formula, *operands), tf.float32)

    def apply_weight(self, operation: Callable[[Raw, Raw], Raw], x: Raw, weight: Weight) -> Raw:
        """Return `operation(x, weight)`, such as a convolution, computed in `precision`, in the type of `x`."""
        dtype = self.precision if x.dtype == tf.float32 else x.dtype
        return tf.cast(operation(tf.cast(x, dtype), weight.as_type(dtype)), x.dtype)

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
        """Convolve `x`, [B, ..., *axes, in], with `weight`, [*sizes, in / groups, out], and add `bias`, [out].

        There are one to three `axes`. Their padding is 0.
        """

        def convolve(padded: Raw) -> Raw:
            return self.apply_weight(lambda a, b: convolve_padded(a, b, axes, groups), padded, weight)

        result = slide(x, axes, convolve)
        if bias is not None:
            result = tf.nn.bias_add(result, bias)
        return tf.nn.relu(result) if relu else result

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
        """Compute `softmax(scale * queries . keys + bias) . values` for each head.

        With a `cache`, its keys and values come before those of `inputs`, and K counts both.

        - `causal`: a query sees no key after its own position. The Q queries stand at the last Q of the K positions.
        - `key_lengths`, int32 [...]: only so many keys at the start are visible.
        - `key_mask`, bool [..., K]: only the keys where it is true are visible.
        - `bias`: is broadcast to [..., H, Q, K].
        - `offset_bias`: is broadcast to [..., H, Q, 2 * D + 1], and has a further bias for each offset of a key from
          the query, from -D to D. Farther keys get the first or the last entry.
        - `needed`, bool [...]: a hint. Where it is false, the output may be 0, and so may that of all later steps.

        A query that sees no key gets the mean of all values.
        """
        inputs, cache = with_cache(inputs, cache)
        scoring = Scoring(scale, causal, key_lengths, key_mask, bias, offset_bias)
        output = self.attend(inputs, scoring, dropout)
        return AttentionResult(output, lambda: self._attention_weights(inputs.queries, inputs.keys, scoring), cache)

    def attend(self, inputs: AttentionInputs, scoring: Scoring, dropout: AttentionDropout | None) -> Raw:
        """Return the output of `attention`, for `inputs` that include those of the cache."""
        queries, keys, values, _ = inputs
        weights = self._attention_weights(queries, keys, scoring)
        if dropout is not None:
            weights *= dropout.factors(tf.shape(weights))
        batch = range(len(queries.shape) - 3)
        by_head = self.contract((weights, [*batch, *"hqk"]), (values, [*batch, *"khf"]), [*batch, *"qhf"])
        # Reading the shape of `fused` again stops tf2onnx from merging the reshapes around it, which it gets wrong.
        leading = shape_of(queries)[:-2] if inputs.fused is None else shape_of(inputs.fused)[:-1]
        return tf.reshape(by_head, [*leading, values.shape[-2] * values.shape[-1]])

    def _attention_weights(self, queries: Raw, keys: Raw, scoring: Scoring) -> Raw:
        if scoring.scale != 1:
            queries *= scoring.scale
        batch = range(len(queries.shape) - 3)
        scores = self.contract((queries, [*batch, *"qhf"]), (keys, [*batch, *"khf"]), [*batch, *"hqk"])
        return tf.nn.softmax(scoring.adjust(scores))

    def additive_energies(
        self, inputs: AdditiveInputs, *, key_lengths: Raw | None = None, needed: Raw | None = None
    ) -> Raw:
        """Return the energies of additive attention, [..., rows, K, H].

        Two hints let a back end save work. The result may be 0 beyond `key_lengths`, int32 [rows], and where `needed`,
        bool [..., rows], is false.
        """
        summed = tf.expand_dims(inputs.queries, -2) + inputs.keys
        if inputs.feedback is not None:
            summed += self.project(inputs.feedback, Weight(inputs.feedback_weights))
        return self.project(tf.tanh(summed), Weight(inputs.projection, transposed=True))

    def masked_softmax(self, x: Raw, lengths: Raw) -> Raw:
        """Return the softmax over the first `lengths` elements of each row of `x`, [..., K], and 0 for the others.

        `lengths`, int32 [...], may have size 1 on any axis.
        """
        is_valid = tf.range(tf.shape(x)[-1]) < tf.expand_dims(lengths, -1)
        return tf.where(is_valid, tf.nn.softmax(tf.where(is_valid, x, x.dtype.min)), tf.zeros([], x.dtype))

    def in_training_loop(self, step: Raw, graph: "tf.Graph") -> "Arithmetic":
        """Return the back end for the body of a while loop in the outermost `graph`, whose counter from 0 is `step`.

        It may compute the gradients of weights after the loop, for all steps at once.
        """
        return self

    def empty_kv_cache(
        self, batch_size: Raw, heads: int, key_size: int, value_size: int, *, shareable: bool = False
    ) -> KVCache:
        """Return the KV cache for the first step of decoding.

        `shareable` allows a cache that the hypotheses of a search share, so that no step has to copy it. With it, the
        caller promises one query a step, and no mask, lengths, bias, dropout or gradient.
        """
        keys = tf.zeros([batch_size, 0, heads, key_size])
        values = tf.zeros([batch_size, 0, heads, value_size])
        return KVCache({"keys": keys, "values": values}, {})

    def kv_cache_length(self, cache: KVCache) -> Raw:
        """Return the number of positions in a KV cache, as an int32 scalar."""
        return tf.shape(cache.state["keys"])[-3]

    def activate(self, name: str, x: Raw) -> Raw:
        """Apply one of `ACTIVATIONS`."""
        return ACTIVATIONS[name](x)

    def glu(self, x: Raw) -> Raw:
        """Multiply the first half of the last axis by the sigmoid of the second half."""
        values, gates = tf.split(x, 2, -1)
        return values * tf.sigmoid(gates)

    def dropout(self, x: Raw, rate: float, seed: Raw, varies: Sequence[bool]) -> Raw:
        """Apply dropout, with an int64 `seed` [2]. The mask is the same along each axis that `varies` is false for."""
        shape = [size if is_own else 1 for size, is_own in zip(shape_of(x), varies, strict=True)]
        return x * dropout_factors(shape, rate, seed, x.dtype)

    def add(self, left: Raw, right: Raw) -> Raw:
        """Add two tensors of the same shape, such as a residual branch and its input."""
        return left + right

    def log_softmax(self, logits: Raw) -> Raw:
        """Return the log probabilities along the last axis, for decoding. They need not have a gradient."""
        return tf.nn.log_softmax(logits)

    def top_k(self, scores: Raw, k: int) -> tuple[Raw, Raw]:
        """Return the `k` largest scores along the last axis, and their indices. They need not have a gradient."""
        return tuple(tf.math.top_k(scores, k))

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        """Normalise `x`, [..., F], over its last axis, then apply `scale` and `bias`, both [F]."""
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + epsilon) * scale + bias

    def rms_norm(self, x: Raw, scale: Raw, epsilon: float) -> Raw:
        """Divide `x`, [..., F], by the root mean square of its last axis, then apply `scale`, [F]."""
        return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + epsilon) * scale

    def moments(self, x: Raw, axes: Sequence[int], mask: Raw | None, count: Raw) -> tuple[Raw, Raw]:
        """Return the mean and the variance of `x` over `axes`, which stay with size 1. Both are 0 without any values.

        Only values where `mask` is true count, and `count` is their number. Both broadcast against `x`.
        """

        def mean_of(values: Raw) -> Raw:
            values = values if mask is None else tf.where(mask, values, tf.zeros([], values.dtype))
            return tf.reduce_sum(values, axes, keepdims=True) / tf.maximum(count, 1)

        mean = mean_of(x)
        return mean, mean_of(tf.square(x - tf.stop_gradient(mean)))

    def normalize(self, x: Raw, mean: Raw, factor: Raw, shift: Raw | None) -> Raw:
        """Return `(x - mean) * factor + shift`. The three have the rank of `x`, and broadcast against it."""
        scaled = (x - mean) * factor
        return scaled if shift is None else scaled + shift

    def cross_entropy(self, logits: Raw, rows: Raw | None, labels: Raw, smoothing: float) -> tuple[Raw, Raw]:
        """Return the softmax cross entropy and the best class, both [N], of some rows of `logits`, [..., classes].

        `rows`, int32 [N], count through all axes but the last, and rise. None means all rows. The target has
        `1 - smoothing` on the class in `labels`, int32 [N], and spreads the rest over the others.
        """
        classes = logits.shape[-1]
        scores = tf.reshape(logits, [-1, classes])
        if rows is not None:
            scores = tf.gather_nd(scores, rows[:, None])
        if smoothing:
            wanted = tf.one_hot(labels, classes, 1 - smoothing, smoothing / max(classes - 1, 1))
            losses = tf.nn.softmax_cross_entropy_with_logits(wanted, scores)
        else:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores)
        return losses, tf.argmax(scores, 1, tf.int32)

    def lstm_cell(self, from_input: Raw, from_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
        """Compute one LSTM step. Return the output and the new cell state, both [..., H].

        `from_input` and `from_state`, both [..., 4H], are the projections whose sum gives the gates.
        """
        candidate, *gates = tf.split(from_input + from_state, 4, -1)
        input_gate, forget_gate, output_gate = map(tf.sigmoid, gates)
        cell = tf.tanh(candidate) * input_gate + cell * forget_gate
        return tf.tanh(cell) * output_gate, cell

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        """Run an LSTM from a zero state. Return its outputs, [T, B, H], with zeros in the padding."""
        packing, projected = self.project_packed(x, weights.input, weights.bias)
        recurrent = weights.recurrent.matrix()
        return packing.unpack(packed_lstm(projected, recurrent, packing, self.precision, differentiable=training))

    def project_packed(self, x: Frames, weight: Weight, bias: Raw | None) -> tuple[Packing, Raw]:
        """Pack the valid frames of `x` and project them. Return the packing and the rows, [valid frames, out]."""
        packing = Packing(x.lengths, x.padded_steps(), reverse=x.reverse)
        if x.raw.dtype.is_integer:  # the padding's label is looked up too: sparse optimizers update the rows read
            return packing, packing.pack(self.project(x.raw, weight, bias), time_major=x.time_major)
        return packing, self.project(packing.pack(x.raw, time_major=x.time_major), weight, bias)

    def ctc_loss(self, logits: Raw, frames: Raw, labels: Labels, *, merge_repeated: bool) -> Raw:
        """Return the CTC loss of each sequence, [B], from `logits`, [T, B, classes], whose last class is the blank.

        `frames`, [B], are the lengths of the logits. Each must be enough for its labels, and less than T.
        """
        # TensorFlow's op refuses an empty target. Give it a dummy label and no frames, and add the all-blank path.
        is_empty = tf.equal(labels.lengths, 0)
        values = tf.pad(tf.where(is_empty[:, None], 0, labels.values), [[0, 0], [0, 1]])
        losses = tf.compat.v1.nn.ctc_loss(
            Labels(values, tf.maximum(labels.lengths, 1)).to_sparse(),
            logits,
            tf.where(is_empty, 0, frames),
            ctc_merge_repeated=merge_repeated,
            ignore_longer_outputs_than_inputs=True,
        )
        blank_frames = tf.where(is_empty & (tf.range(tf.shape(logits)[0])[:, None] < frames))
        blanks = tf.nn.log_softmax(tf.gather_nd(logits, blank_frames))[:, -1]
        return losses - tf.math.unsorted_segment_sum(blanks, blank_frames[:, 1], tf.size(frames))

    def ctc_greedy(self, logits: Raw, frames: Raw, *, merge_repeated: bool) -> Labels:
        """Decode by taking the best class in each frame. The arguments are those of `ctc_loss`."""
        return Labels.from_sparse(tf.nn.ctc_greedy_decoder(logits, frames, merge_repeated)[0][0])

    def edit_distance(self, hypotheses: Labels, references: Labels) -> Raw:
        """Return the Levenshtein distance of each pair, [B], as float32."""
        return tf.edit_distance(hypotheses.to_sparse(), references.to_sparse(), normalize=False)

    def gradient_sums(self, gradient: Gradient) -> GradientSums:
        """Return the sums over a gradient that clipping and the check for finite values need."""
        return plain_gradient_sums(gradient)

    def adam(self, update: Update, rule: AdamRule) -> Raw:
        """Return the op that applies weight decay to a variable, and updates it and its slots "m" and "v"."""
        return plain_adam(update, rule)
