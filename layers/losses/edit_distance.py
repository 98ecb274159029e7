"""Edit distances and BLEU between label sequences: as an error to report, and as an expectation to train for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.bleu import sentence_bleu
from tfengine.layers.losses.ctc import CtcLoss
from tfengine.layers.losses.frames import count_frames, label_sequences
from tfengine.layers.writing.printing import print_values
from tfengine.network.protocol.arithmetic import Labels
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw


class _SequenceDistance(Loss):
    """A loss on a distance between two sequences of labels."""

    needs_whole_sequences = scores_search = True

    def check(self, output: Tensor, target: Tensor) -> None:
        if not all(x.sparse and len(x.dims) == 2 and x.dynamic_dims for x in (output, target)):
            problem = f'"{self.loss_class}" compares two sequences of labels, found {output} and {target}.'
            raise OptionError("loss", problem)


@final
@dataclass(frozen=True, kw_only=True)
class EditDistanceLoss(_SequenceDistance):
    """The edit distance between two sequences of labels, as an error with no gradient.

    Outside a search, a loop's output is its target, so the error is 0. With `ctc_decode` the output holds CTC's
    probabilities, or logits with `output_in_log_space`, and is decoded by a beam search. `label_map` replaces labels on
    both sides first, and removes those that it maps to None. `debug_print` logs the batch's first pair.
    """

    loss_class = "edit_distance"
    ignores_padding = True

    ctc_decode: bool = False
    output_in_log_space: bool = False
    label_map: Mapping[int, int | None] | None = None
    debug_print: bool = False

    def __post_init__(self) -> None:
        if self.output_in_log_space and not self.ctc_decode:
            raise OptionError("output_in_log_space", 'needs "ctc_decode". Set that, or remove this.')

    def output_dim(self, target_dim: Dim) -> Dim:
        return target_dim + 1 if self.ctc_decode else target_dim

    def check(self, output: Tensor, target: Tensor) -> None:
        if self.ctc_decode:
            CtcLoss().check(output, target)
        else:
            super().check(output, target)

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        if self.ctc_decode:
            found = CtcLoss(output_in_log_space=self.output_in_log_space).decode(output, None, ctx.arithmetic)
        else:
            found = label_sequences(output)
        found, wanted = self._mapped(found), self._mapped(label_sequences(target))
        edits = tf.reduce_sum(ctx.arithmetic.edit_distance(found, wanted))
        if self.debug_print:
            first = [labels.values[0, : labels.lengths[0]] for labels in (found, wanted)]
            edits = print_values(edits, [f'layer "{ctx.path}":', first[0], "against", first[1]], edge_items=99)
        return LossSums(value=None, error=edits, count=count_frames(target))

    def _mapped(self, labels: Labels) -> Labels:
        if not self.label_map:
            return labels
        given = [self.label_map.get(label, label) for label in range(max(self.label_map) + 1)]
        table = [-1 if label is None else label for label in given]
        looked_up = tf.gather(table, tf.clip_by_value(labels.values, 0, len(table) - 1))
        values = tf.where(labels.values < len(table), looked_up, labels.values)
        return Labels(values, labels.lengths).without(values < 0)


@final
@dataclass(frozen=True, kw_only=True)
class BleuLoss(_SequenceDistance):
    """The negative BLEU score of each sequence's labels, from -1 to 0, as an error with no gradient.

    Like all errors, the sum is divided by the number of target labels. It is computed on the host, with exponential
    smoothing. For a corpus's BLEU, use `tfengine score`.
    """

    loss_class = "bleu"
    ignores_padding = True

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        return LossSums(value=None, error=tf.reduce_sum(_negative_bleu(output, target)), count=count_frames(target))


def _negative_bleu(output: Tensor, target: Tensor) -> Raw:
    return -sentence_bleu(label_sequences(output), label_sequences(target))


@final
@dataclass(frozen=True, kw_only=True)
class ExpectedLoss(_SequenceDistance):
    """The edit distance or negative BLEU of each hypothesis of a search in training, weighted by its probability.

    `norm_scores` makes those of a beam sum to 1. `subtract_average_loss` subtracts the beam's mean distance: in the
    gradient only, with `loss_correction_grad_only`. `divide_beam_size` divides by the number of hypotheses.
    """

    loss_class = "expected_loss"
    takes_beam = True

    loss: Mapping[Literal["class"], Literal["edit_distance", "bleu"]]
    loss_kind: Literal["error"]
    norm_scores: bool = True
    norm_scores_stop_gradient: bool = True
    divide_beam_size: bool = True
    subtract_average_loss: bool = True
    loss_correction_grad_only: bool = False

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        assert ctx.beam
        scores = ctx.beam.scores
        if self.norm_scores:
            total = tf.reduce_logsumexp(scores, 0)
            scores -= tf.stop_gradient(total) if self.norm_scores_stop_gradient else total
        if self.loss.get("class") == "bleu":
            edits = _negative_bleu(output, target)
        else:
            edits = ctx.arithmetic.edit_distance(label_sequences(output), label_sequences(target))
        edits = tf.reshape(edits, tf.shape(scores))
        filled = tf.cast(ctx.beam.scores > EMPTY_SCORE / 2, tf.float32)  # some slots may hold no hypothesis
        mean = tf.reduce_sum(edits * filled, 0) / tf.maximum(tf.reduce_sum(filled, 0), 1.0)
        if not self.subtract_average_loss:
            mean = tf.zeros_like(mean)
        value = tf.reduce_sum(tf.exp(scores) * (edits - mean))
        if self.loss_correction_grad_only:
            value += tf.stop_gradient(tf.reduce_sum(tf.exp(scores) * mean))
        if self.divide_beam_size:
            value /= ctx.beam.size
        return LossSums(value=value, error=None, count=count_frames(target))
