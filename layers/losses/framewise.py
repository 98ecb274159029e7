"""Losses that compare an output with its target frame by frame."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import clip_straight_through, safe_log
from tfengine.layers.losses.frames import (
    ValidFrames,
    check_frames,
    check_labels,
    count_frames,
    refuse_second_softmax,
    require_probabilities,
    row_sums,
    wrong_rows,
)
from tfengine.network.protocol.arithmetic import Arithmetic, Labels
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.logits import feature_logits, logits_of
from tfengine.network.protocol.loss import Loss, LossSums, ScoresLabels
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class FramewiseLoss(Loss):
    """A loss that has a value and an error for each frame."""

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, target)

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        losses, errors = self.of_frames(output, target, ValidFrames(output, ctx), ctx)
        return row_sums(tf.reduce_sum(losses), tf.reduce_sum(errors), errors, target)

    @abstractmethod
    def of_frames(self, output: Tensor, target: Tensor, frames: ValidFrames, ctx: EmitContext) -> tuple[Raw, Raw]:
        """Return the loss and the error, both [N], of the rows that `frames` selects."""


@final
@dataclass(frozen=True, kw_only=True)
class CrossEntropyLoss(ScoresLabels, FramewiseLoss):
    """Cross entropy with labels or with a distribution. The error is the share of frames with a wrong best class.

    The output holds probabilities, comes from a `log_softmax`, or holds logits and says so in `input_type`.
    Without `use_fused`, it works on a softmax's probabilities rather than its logits.
    """

    loss_class = "ce"
    ignores_padding = True

    input_type: Literal["prob", "logits"] = "prob"
    label_smoothing: float = 0.0
    focal_loss_factor: float = 0.0
    use_fused: bool = True

    def __post_init__(self) -> None:
        check_range(self, "label_smoothing", least=0, below=1)

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, target)
        if output.feature_dim is None:
            raise OptionError("loss", '"ce" needs an output with a feature axis, such as that of a "softmax" layer.')
        if (self.label_smoothing or self.focal_loss_factor) and not target.sparse:
            raise OptionError("loss_opts", "label smoothing and the focal factor need a sparse target.")

    def of_frames(self, output: Tensor, target: Tensor, frames: ValidFrames, ctx: EmitContext) -> tuple[Raw, Raw]:
        logits = self._logits(output, ctx)
        scores, targets = frames.of_output(logits), frames.of_target(target)
        classes, errors = scores.shape[1], None
        if logits is None:
            wanted = self._smooth(targets, classes) if target.sparse else targets
            losses = -tf.reduce_sum(wanted * tf.math.log(clip_straight_through(scores, 1e-20)), 1)
        elif target.sparse:
            losses, best = ctx.arithmetic.cross_entropy(*frames.in_place(logits), targets, self.label_smoothing)
            errors = tf.cast(tf.not_equal(best, targets), tf.float32)
        else:  # the fused op's gradient is right only for targets that sum to 1
            losses = -tf.reduce_sum(targets * tf.nn.log_softmax(scores), 1)
        if self.label_smoothing:
            losses -= self._entropy(classes)
        if self.focal_loss_factor:
            probs = scores if logits is None else tf.nn.softmax(scores)
            # At 0, the power's gradient is infinite for a factor below 1.
            losses *= tf.maximum(1 - tf.gather(probs, targets, batch_dims=1), 1e-20) ** self.focal_loss_factor
        return losses, wrong_rows(scores, targets) if errors is None else errors

    def expects_logits(self) -> bool:
        return self.input_type == "logits"

    def decode(self, output: Tensor, beam_size: int | None, arithmetic: Arithmetic) -> Labels | None:
        """Return the best class of each frame of a tagger [B, T, F], or the one best class of a classifier [B, F]."""
        if output.sparse or batch_dim not in output.dims or output.feature_dim is None:
            return None
        other_dims = output.without([batch_dim, output.feature_dim]).dims
        if other_dims not in ((), (output.time_dim,)):
            return None
        scores = arrange(output.raw_tensor, output.dims, [batch_dim, *other_dims, output.feature_dim])
        best = tf.argmax(scores, -1, tf.int32)
        if other_dims:
            return Labels(best, output.lengths[other_dims[0]])
        return Labels(best[:, None], tf.ones_like(best))

    def _logits(self, output: Tensor, ctx: EmitContext) -> Raw | None:
        """Return the output's logits, or None if the loss has to work on the probabilities."""
        if self.input_type == "logits" or feature_logits(output, "log_softmax") is not None:
            refuse_second_softmax(output, "input_type")
            return output.raw_tensor
        if (logits := feature_logits(output, "softmax")) is None:
            require_probabilities(output, '"loss_opts": {"input_type": "logits"}', ctx)
        return logits if self.use_fused else None

    def _smooth(self, labels: Raw, classes: int) -> Raw:
        """Return the smoothed distributions [N, classes] of `labels` [N]."""
        return tf.one_hot(labels, classes, 1 - self.label_smoothing, self.label_smoothing / max(classes - 1, 1))

    def _entropy(self, classes: int) -> float:
        """Return the entropy of a smoothed label. It is subtracted from the loss, so that a perfect output scores 0."""
        right, other = 1 - self.label_smoothing, self.label_smoothing / max(classes - 1, 1)
        return -right * math.log(right) - self.label_smoothing * math.log(other + 1e-20)


@final
@dataclass(frozen=True, kw_only=True)
class GenericCrossEntropyLoss(FramewiseLoss):
    """Cross entropy with labels, after dividing the output by its sum. It suits a sigmoid or an exponential."""

    loss_class = "generic_ce"

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, target)
        if not target.sparse or output.feature_dim is None:
            raise OptionError("loss", '"generic_ce" needs a sparse target, and an output with a feature axis.')

    def of_frames(self, output: Tensor, target: Tensor, frames: ValidFrames, ctx: EmitContext) -> tuple[Raw, Raw]:
        require_probabilities(output, 'one that is positive, such as "sigmoid"', ctx)
        logits, labels = frames.of_output(safe_log(output.raw_tensor)), frames.of_target(target)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), wrong_rows(logits, labels)


class _ElementLoss(FramewiseLoss):
    """A loss that is computed for each feature, and averaged over the features."""

    def of_frames(self, output: Tensor, target: Tensor, frames: ValidFrames, ctx: EmitContext) -> tuple[Raw, Raw]:
        values, targets = frames.of_output(output.raw_tensor), frames.of_target(target)
        dense = tf.one_hot(targets, target.dim) if target.sparse else targets
        return tf.reduce_mean(self.elements(values, dense), 1), self.error(values, dense)

    @abstractmethod
    def elements(self, values: Raw, targets: Raw) -> Raw:
        """Return the loss of each element, [N, F], from values and targets of that shape."""

    def error(self, values: Raw, targets: Raw) -> Raw:
        """Return [N]: whether the best class is wrong or, for a single feature, the absolute error."""
        return wrong_rows(values, targets) if values.shape[1] > 1 else tf.abs(values - targets)[:, 0]


@final
@dataclass(frozen=True, kw_only=True)
class MeanSquaredErrorLoss(_ElementLoss):
    """The squared difference, averaged over the features. Labels count as one-hot vectors.

    The error is the share of frames whose largest feature is not the target's. For a single feature, it is the
    absolute difference. "mean_l1" and "l1" have the same error.
    """

    loss_class = "mse"

    def elements(self, values: Raw, targets: Raw) -> Raw:
        return tf.math.squared_difference(values, targets)


@final
@dataclass(frozen=True, kw_only=True)
class MeanL1Loss(_ElementLoss):
    """The absolute difference, averaged over the features."""

    loss_class = "mean_l1"

    def elements(self, values: Raw, targets: Raw) -> Raw:
        return tf.abs(values - targets)


@final
@dataclass(frozen=True, kw_only=True)
class L1Loss(_ElementLoss):
    """The absolute difference, summed over the features."""

    loss_class = "l1"

    def elements(self, values: Raw, targets: Raw) -> Raw:
        return tf.abs(values - targets) * values.shape[1]


@final
@dataclass(frozen=True, kw_only=True)
class BinaryCrossEntropyLoss(_ElementLoss):
    """Binary cross entropy. The output holds logits, or comes from a sigmoid, a softmax or their logarithm."""

    loss_class = "bin_ce"

    pos_weight: float | None = None

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, self._dense_target(output, target))

    def of_frames(self, output: Tensor, target: Tensor, frames: ValidFrames, ctx: EmitContext) -> tuple[Raw, Raw]:
        values = self._dense_target(output, target)
        raw = target.raw_tensor if values is target else check_labels(target, ctx).raw_tensor
        return super().of_frames(output.with_value(self._logits(output)), values.with_value(raw), frames, ctx)

    def elements(self, values: Raw, targets: Raw) -> Raw:
        return tf.nn.weighted_cross_entropy_with_logits(
            targets, values, 1.0 if self.pos_weight is None else self.pos_weight
        )

    def error(self, values: Raw, targets: Raw) -> Raw:
        return tf.reduce_mean(tf.cast(tf.not_equal(values > 0, targets > 0.5), tf.float32), 1)

    @staticmethod
    def _logits(output: Tensor) -> Raw:
        """Return the logits whose sigmoid is the probability that the output stands for."""
        if (logits := feature_logits(output, "sigmoid", "log_sigmoid")) is not None:
            return logits
        attached = logits_of(output.raw_tensor)
        if attached and attached.activation in ("softmax", "log_softmax"):
            log_probs = tf.nn.log_softmax(attached.raw, attached.axis)
            return log_probs - tf.math.log(clip_straight_through(-tf.math.expm1(log_probs), 1e-20))
        return output.raw_tensor

    @staticmethod
    def _dense_target(output: Tensor, target: Tensor) -> Tensor:
        """Describe labels 0 and 1 as plain values if the output is a single logit. Any other target is unchanged."""
        if target.sparse and target.dim == 2 and (output.dim or 1) == 1:
            return target.with_type(target.dtype)
        return target


@final
@dataclass(frozen=True, kw_only=True)
class AsIsLoss(Loss):
    """The sum of the layer's output. With `as_error` it is only reported."""

    loss_class = "as_is"
    needs_target = False

    as_error: bool = False

    def check(self, output: Tensor, target: Tensor) -> None:
        if output.dtype == "string":
            raise OptionError("loss", '"as_is" needs an output of numbers.')

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        total = tf.reduce_sum(tf.cast(fill_padding(output, 0), tf.float32))
        count = count_frames(target if target.time_dim else output)
        if self.as_error:
            return LossSums(value=None, error=total, count=count)
        return LossSums(value=total, error=None, count=count)
