"""The score of a search as a loss."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.layers.losses.frames import count_frames
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.tensor import Tensor


@final
@dataclass(frozen=True, kw_only=True)
class SearchScoreLoss(Loss):
    """The negative score of the hypothesis that a `decide` has picked or, before that, of all hypotheses.

    With `"length_normalization": False` in the choices, this trains on the best path that the search finds.
    """

    loss_class = "search_score"
    needs_target = False
    needs_whole_sequences = takes_beam = needs_scores = ignores_padding = True

    def check(self, output: Tensor, target: Tensor) -> None:
        """Any output will do, as it only counts the frames."""

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        assert ctx.beam
        scores = tf.where(ctx.beam.scores > EMPTY_SCORE / 2, ctx.beam.scores, 0.0)
        return LossSums(value=-tf.reduce_sum(scores), error=None, count=count_frames(output))
