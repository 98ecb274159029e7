"""The heavy operations as plain TensorFlow ops. Every other form is tested against these."""

import string
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tfengine.arithmetic.labels import Labels
from tfengine.arithmetic.lstm import packed_lstm
from tfengine.arithmetic.packing import Frames, Packing
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

Factor = tuple[Raw, Sequence[Hashable]]
"""A value, and a name for each of its axes."""


class LstmWeights(NamedTuple):
    """The four blocks of columns are: candidate, input gate, forget gate, output gate."""

    input: Raw
    bias: Raw
    recurrent: Raw


@dataclass(frozen=True)
class Arithmetic:
    """All values are float32 outside these methods. Within them, products take their factors in `precision`."""

    precision: str = "float32"
    skips_rows: ClassVar[bool] = False
    """Whether `project` gains from being told which rows are needed."""

    def project(
        self,
        x: Raw,
        weights: Raw,
        bias: Raw | None = None,
        *,
        transposed: bool = False,
        relu: bool = False,
        needed: Raw | None = None,
        recurring: Sequence[int] = (),
    ) -> Raw:
        """[..., in] times [in, out]. Integers select rows.

        Two hints allow less work. Where `needed`, [...], is false, the result may be 0. `recurring` are the sizes of
        parts of `x` that may be the same in many rows.
        """
        if x.dtype.is_integer:
            result = self.embed(tf.transpose(weights) if transposed else weights, tf.cast(x, tf.int32))
            result = result if bias is None else result + bias
        else:
            rows = tf.reshape(x, [-1, x.shape[-1]])
            rows = self.product(lambda *factors: tf.matmul(*factors, transpose_b=transposed), rows, weights)
            rows = rows if bias is None else tf.nn.bias_add(rows, bias)
            result = tf.reshape(rows, [*shape_of(x)[:-1], rows.shape[-1]])
        return tf.nn.relu(result) if relu else result

    def embed(self, table: Raw, labels: Raw) -> Raw:
        """The rows of `table` that the int32 `labels` name. A label outside it fails the step."""
        return tf.gather(table, labels)

    def contract(self, left: Factor, right: Factor, output: Sequence[Hashable]) -> Raw:
        """Multiply, and sum over the axes that `output` lacks."""
        letters = dict(zip(dict.fromkeys([*left[1], *right[1]]), string.ascii_letters, strict=False))
        words = ["".join(map(letters.__getitem__, axes)) for axes in (left[1], right[1], output)]
        return self.product(lambda *factors: tf.einsum("{},{}->{}".format(*words), *factors), left[0], right[0])

    def product(self, multiply: Callable[[Raw, Raw], Raw], left: Raw, right: Raw) -> Raw:
        """Any other product, such as a convolution."""
        if self.precision == "float32" or left.dtype != tf.float32:
            return multiply(left, right)
        return tf.cast(multiply(tf.cast(left, self.precision), tf.cast(right, self.precision)), tf.float32)

    def layer_norm(self, x: Raw, scale: Raw, bias: Raw, epsilon: float) -> Raw:
        """Over the last axis."""
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return centred * tf.math.rsqrt(variance + epsilon) * scale + bias

    def lstm_cell(self, of_input: Raw, of_state: Raw, cell: Raw) -> tuple[Raw, Raw]:
        """The output and the cell of one step, from the two projections that make its gates."""
        candidate, *gates = tf.split(of_input + of_state, 4, -1)
        input_gate, forget_gate, output_gate = map(tf.sigmoid, gates)
        cell = tf.tanh(candidate) * input_gate + cell * forget_gate
        return tf.tanh(cell) * output_gate, cell

    def lstm(self, x: Frames, weights: LstmWeights, *, training: bool) -> Raw:
        """[T, B, H] with zeros in the padding, from a state of zeros."""
        packing, projected = self.project_packed(x, weights.input, weights.bias)
        return packing.unpack(
            packed_lstm(projected, weights.recurrent, packing, self.precision, differentiable=training)
        )

    def project_packed(self, x: Frames, weights: Raw, bias: Raw | None) -> tuple[Packing, Raw]:
        packing = Packing(x.lengths, x.padded_steps(), reverse=x.reverse)
        if x.raw.dtype.is_integer:  # the padding's label is looked up too: sparse optimizers update the rows read
            return packing, packing.pack(self.project(x.raw, weights, bias), time_major=x.time_major)
        return packing, self.project(packing.pack(x.raw, time_major=x.time_major), weights, bias)

    def ctc_loss(self, logits: Raw, frames: Raw, labels: Labels, *, merge_repeated: bool) -> Raw:
        """The loss of each sequence, [B], from logits [T, B, classes] whose last class is the blank.

        Each sequence has enough `frames` for its labels, and T is larger than all of them.
        """
        # TensorFlow's op refuses an empty target. It gets a stand-in and no frames, and its one path is added.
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
        """The labels of the path that takes the best class in each frame. The arguments are those of `ctc_loss`."""
        return Labels.from_sparse(tf.nn.ctc_greedy_decoder(logits, frames, merge_repeated)[0][0])

    def edit_distance(self, hypotheses: Labels, references: Labels) -> Raw:
        """The Levenshtein distance of each pair, [B], as float32."""
        return tf.edit_distance(hypotheses.to_sparse(), references.to_sparse(), normalize=False)


def shape_of(raw: Raw) -> list[Raw]:
    """Each size as an int where it is known, else as a scalar tensor."""
    dynamic = tf.shape(raw)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(raw.shape)]
