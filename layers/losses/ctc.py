"""Connectionist temporal classification."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import safe_log
from tfengine.layers.losses.frames import (
    check_labels,
    frame_dims,
    label_sequences,
    refuse_second_softmax,
    require_probabilities,
)
from tfengine.network.protocol.arithmetic import Arithmetic, Labels, frames_needed
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.logits import feature_logits
from tfengine.network.protocol.loss import HasBlank, Loss, LossSums
from tfengine.options import check_range, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw

_BEAM_WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class _CtcOptions:
    preprocess_collapse_repeated: bool = False
    ctc_merge_repeated: bool = True
    logits_normalize: bool = True
    grad_wrt_softmax_in: bool = True
    ignore_longer_outputs_than_inputs: Literal[True] = True

    def __post_init__(self) -> None:
        if self.logits_normalize and not self.grad_wrt_softmax_in:
            raise OptionError("grad_wrt_softmax_in", 'can be False only together with "logits_normalize": False.')


@final
@dataclass(frozen=True, kw_only=True)
class CtcLoss(HasBlank, Loss):
    """CTC, with the blank as the last class. Score and error are per target label.

    A sequence with too few frames for its labels has no loss: the log names it, and its labels do not count in the
    score. `auto_clip_target_len` scores the first labels of such a sequence instead. The error covers all labels. It is
    the edit distance of the greedy result or, outside training, of the best of `beam_width` hypotheses, 100 by default.
    That beam search runs on the host. With `use_native`, decoding is greedy throughout, so all stays on a GPU.
    `ctc_opts` takes `ctc_merge_repeated`, `preprocess_collapse_repeated`, `logits_normalize` and `grad_wrt_softmax_in`.
    """

    loss_class = "ctc"
    ignores_padding = True
    needs_whole_sequences = True

    beam_width: int | None = None
    output_in_log_space: bool = False
    target_collapse_repeated: bool = False
    auto_clip_target_len: bool = False
    ctc_opts: Mapping[str, Any] | None = None
    use_native: bool = False

    def __post_init__(self) -> None:
        check_range(self, "beam_width", least=1)
        if self.use_native and (self.beam_width or 1) > 1:
            raise OptionError("use_native", 'decodes greedily. Remove it, or set "beam_width" to 1.')
        parse_nested("ctc_opts", _CtcOptions, self.ctc_opts or {})

    def output_dim(self, target_dim: Dim) -> Dim:
        return target_dim + 1

    def check(self, output: Tensor, target: Tensor) -> None:
        if not target.sparse or len(target.dims) != 2 or not target.dynamic_dims:
            raise OptionError("target", f'"ctc" needs a sparse target with a time axis, found {target}.')
        if len(output.dims) != 3 or not output.dynamic_dims or output.dim != (target.dim or 0) + 1:
            needed = f"[B, T, {(target.dim or 0) + 1}]: one class for each label, and the blank"
            raise OptionError("loss", f'"ctc" needs an output of {needed}. Found {output.describe()}.')

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        logits, frames = self._logits(output)
        given = label_sequences(check_labels(target, ctx))
        lengths = tf.minimum(given.lengths, tf.maximum(frames - 1, 0)) if self.auto_clip_target_len else given.lengths
        labels = Labels(given.values, lengths)
        if self.target_collapse_repeated or self._options().preprocess_collapse_repeated:
            labels = labels.without(labels.repeats())
        feasible = frames_needed(labels, merge_repeated=self._options().ctc_merge_repeated) <= frames
        ctx.report(~feasible, "too few frames for the labels, so CTC leaves them out", fatal=False)
        if not self.output_in_log_space and feature_logits(output, "softmax", "log_softmax") is None:
            require_probabilities(output, '"loss_opts": {"output_in_log_space": True}', ctx)
        # A sequence that is left out becomes one with no frames and no labels.
        labels = Labels(labels.values, tf.where(feasible, labels.lengths, 0))
        losses = self._losses(logits, tf.where(feasible, frames, 0), labels, ctx.arithmetic)
        best = self._decode(logits, frames, 1 if ctx.training else None, ctx.arithmetic)
        reference = given.without(given.repeats()) if self.target_collapse_repeated else given
        num_scored = tf.cast(tf.reduce_sum(tf.where(feasible, lengths, 0)), tf.float32)
        return LossSums(
            value=tf.reduce_sum(losses),
            error=tf.reduce_sum(ctx.arithmetic.edit_distance(best, reference)),
            count=num_scored,
            unscored=tf.cast(tf.reduce_sum(given.lengths), tf.float32) - num_scored,
        )

    def decode(self, output: Tensor, beam_size: int | None, arithmetic: Arithmetic) -> Labels:
        """Return the best labels of each sequence. `beam_size` replaces the option `beam_width`."""
        return self._decode(*self._logits(output), beam_size, arithmetic)

    def log_probabilities(self, output: Tensor) -> Raw:
        return tf.nn.log_softmax(tf.transpose(self._logits(output)[0][:-1], [1, 0, 2]))

    def merges_repeats(self) -> bool:
        return self._options().ctc_merge_repeated

    def default_beam_size(self) -> int:
        return self.beam_width or (1 if self.use_native else _BEAM_WIDTH)

    def _options(self) -> _CtcOptions:
        return _CtcOptions(**self.ctc_opts or {})

    def _logits(self, output: Tensor) -> tuple[Raw, Raw]:
        """Return the logits [T + 1, B, classes], and the number of frames of each sequence [B]."""
        if self.output_in_log_space or feature_logits(output, "log_softmax") is not None:
            refuse_second_softmax(output, "output_in_log_space")
            logits = output.raw_tensor
        else:
            logits = feature_logits(output, "softmax")
            if logits is None or not self._options().logits_normalize:
                logits = safe_log(output.raw_tensor)
        time = frame_dims(output)[1]
        order = [time, batch_dim, *(dim for dim in output.dims if dim == output.feature_dim)]
        logits = arrange(logits, output.dims, order)
        # Each sequence gets a frame of padding. TensorFlow's CTC ops refuse a batch in which all are empty.
        return tf.pad(logits, [[0, 1], [0, 0], [0, 0]]), output.lengths[time]

    def _losses(self, logits: Raw, frames: Raw, labels: Labels, arithmetic: Arithmetic) -> Raw:
        """Return the loss of each sequence, [B]."""
        options = self._options()
        losses = arithmetic.ctc_loss(logits, frames, labels, merge_repeated=options.ctc_merge_repeated)
        if options.logits_normalize:
            return losses
        # Every path has one class in each frame, so the norms factor out.
        is_frame = tf.range(tf.shape(logits)[0])[:, None] < frames
        norms = tf.reduce_logsumexp(tf.where(is_frame[..., None], logits, 0.0), -1)
        norms = tf.reduce_sum(tf.where(is_frame, norms, 0.0), 0)
        return losses - (tf.stop_gradient(norms) if options.grad_wrt_softmax_in else norms)

    def _decode(self, logits: Raw, frames: Raw, beam_width: int | None, arithmetic: Arithmetic) -> Labels:
        """Return the best labels for `logits` [T, B, classes]: greedily if the beam width is 1, or by a beam search."""
        beam_width, merge_repeated = beam_width or self.default_beam_size(), self.merges_repeats()
        if beam_width == 1:
            return arithmetic.ctc_greedy(logits, frames, merge_repeated=merge_repeated)
        if not merge_repeated:  # TensorFlow's search always merges, so insert a sure blank after each frame
            classes = logits.shape[2]
            blanks = tf.broadcast_to(tf.one_hot(classes - 1, classes, 0.0, -1e30), tf.shape(logits))
            logits = tf.reshape(tf.stack([logits, blanks], 1), [2 * tf.shape(logits)[0], tf.size(frames), classes])
            frames *= 2
        return Labels.from_sparse(tf.nn.ctc_beam_search_decoder(logits, frames, beam_width)[0][0])
