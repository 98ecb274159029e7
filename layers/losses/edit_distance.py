"""Edit distances and BLEU between label sequences: as an error to report, and as an expectation to train for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.bleu import sentence_bleu
from tfengine.layers.losses.frames import count_frames, label_sequences
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


class _SequenceDistance(Loss):
    """A loss on a distance between two sequences of labels."""

    needs_whole_sequences = scores_search = True

    def check(self, output: Tensor, target: Tensor) -> None:
        if not all(x.sparse and len(x.dims) == 2 and x.dynamic_dims for x in (output, target)):
            problem = f'"{self.loss_class}" compares two sequences of labels, found {output} and {target}.'
            raise OptionError("loss", problem)

    @staticmethod
    def edits(output: Tensor, target: Tensor, ctx: EmitContext) -> Raw:
        """Return the edit distance of each sequence or hypothesis, [B]."""
        return ctx.arithmetic.edit_distance(label_sequences(output), label_sequences(target))


@final
@dataclass(frozen=True, kw_only=True)
class EditDistanceLoss(_SequenceDistance):
    """The edit distance between two sequences of labels, as an error with no gradient.

    Outside a search, a loop's output is its target, so the error is 0.
    """

    loss_class = "edit_distance"
    ignores_padding = True

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        edits = tf.reduce_sum(self.edits(output, target, ctx))
        return LossSums(value=None, error=edits, count=count_frames(target))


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
        edits = _negative_bleu(output, target) if self.loss.get("class") == "bleu" else self.edits(output, target, ctx)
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
