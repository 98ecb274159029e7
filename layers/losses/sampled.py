"""Losses for large vocabularies, which score the right label against a sample of the others."""

import math
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.frames import ValidFrames, check_frames, row_sums
from tfengine.layers.losses.framewise import CrossEntropyLoss
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.options import check_range
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class SamplingLoss(Loss):
    """The sampled softmax or, with `nce_loss`, noise-contrastive estimation, over `num_sampled` distinct labels.

    It needs a `softmax` layer with `use_transposed_weights`. The sampler "log_uniform" expects frequent labels first.
    In training, the error is among the sampled labels, so that the full softmax is never computed. Outside training,
    score and error are the exact ones of "ce". `use_full_softmax` gives those in training too.
    """

    loss_class = "sampling_loss"
    needs_input = True

    num_sampled: int = 128
    sampler: Literal["log_uniform", "uniform"] = "log_uniform"
    nce_loss: bool = False
    nce_log_norm_term: float = 0.0
    use_full_softmax: bool = False
    remove_accidental_hits: bool | None = None

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, target)
        check_range(self, "num_sampled", least=1)
        if not target.sparse or (not self.use_full_softmax and self.num_sampled > (target.dim or 0)):
            raise OptionError("loss_opts", '"sampling_loss" needs a sparse target with at least "num_sampled" labels.')

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        if self.use_full_softmax or not ctx.training:
            return CrossEntropyLoss().emit(output, target, ctx)
        x = ctx.refs["input"]
        if x.sparse or "W" not in ctx.params or ctx.params["W"].shape != (output.dim, x.dim):
            raise OptionError("loss", '"sampling_loss" needs a softmax layer with "use_transposed_weights": True.')
        frames = ValidFrames(x, ctx)
        logits = self._logits(frames.of_output(), frames.of_target(target), ctx) - self.nce_log_norm_term
        if self.nce_loss:
            is_right = tf.one_hot(tf.zeros_like(logits[:, 0], tf.int32), self.num_sampled + 1)
            losses = tf.nn.sigmoid_cross_entropy_with_logits(is_right, logits)
        else:
            losses = -tf.nn.log_softmax(logits)[:, 0]
        error = tf.math.count_nonzero(tf.argmax(logits, 1), dtype=tf.float32)
        return row_sums(tf.reduce_sum(losses), error, logits, target)

    def _logits(self, rows: Raw, labels: Raw, ctx: EmitContext) -> Raw:
        """Return the logits [N, 1 + sampled] of the inputs `rows` [N, F], with the true label first.

        The log probability that a label is in the sample is subtracted from its logit.
        """
        weights, classes = ctx.params["W"], ctx.params["W"].shape[0]
        ranks = tf.range(classes, dtype=tf.float32)
        zipf = tf.math.log1p(1 / (ranks + 1)) / math.log(classes + 1)
        rates = zipf if self.sampler == "log_uniform" else tf.fill([classes], 1 / classes)
        # Sample without replacement: each label gets an exponential arrival time, and the earliest are taken.
        arrivals = -tf.math.log1p(-ctx.uniform([classes], "sample")) / rates
        earliest, sampled = tf.math.top_k(-arrivals, self.num_sampled)
        offsets = ctx.params.get("b", 0.0) - tf.math.log(-tf.math.expm1(rates * earliest[-1]))
        right = tf.reduce_sum(rows * tf.gather(weights, labels), 1) + tf.gather(offsets, labels)
        others = tf.matmul(rows, tf.gather(weights, sampled), transpose_b=True) + tf.gather(offsets, sampled)
        remove_hits = self.remove_accidental_hits
        if remove_hits is None:
            remove_hits = not self.nce_loss
        if remove_hits:
            others = tf.where(tf.equal(labels[:, None], sampled), -1e30, others)
        return tf.concat([right[:, None], others], 1)
