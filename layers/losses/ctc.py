"""Connectionist temporal classification."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import input_of, safe_log
from tfengine.layers.losses.frames import count_frames, frame_dims, sparse_labels
from tfengine.network.contexts import EmitContext
from tfengine.network.layout import arrange
from tfengine.network.loss import Loss, LossSums
from tfengine.options import check_range, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _CtcOptions:
    preprocess_collapse_repeated: bool = False
    ctc_merge_repeated: bool = True
    logits_normalize: bool = True
    grad_wrt_softmax_in: bool = True
    ignore_longer_outputs_than_inputs: Literal[True] = True


@final
@dataclass(frozen=True, kw_only=True)
class CtcLoss(Loss):
    """CTC, with the blank as the last class. Score and error are for each target label.

    A sequence with too few frames for its labels adds no loss, and is named in the log. The error is the edit distance
    of the greedy result or, outside training, of the best of `beam_width` hypotheses. `ctc_opts` takes
    `ctc_merge_repeated`, `preprocess_collapse_repeated`, `logits_normalize` and `grad_wrt_softmax_in`. `use_native`
    chooses between two of RETURNN's kernels for the same loss; here both values give that loss.
    """

    loss_class = "ctc"
    ignores_padding = True
    needs_whole_sequences = True

    beam_width: int = 100
    output_in_log_space: bool = False
    target_collapse_repeated: bool = False
    auto_clip_target_len: bool = False
    ctc_opts: Mapping[str, Any] | None = None
    use_native: bool = False  # RETURNN's choice between two kernels for the same loss

    def __post_init__(self) -> None:
        check_range(self, "beam_width", least=1)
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
        options = _CtcOptions(**self.ctc_opts or {})
        (logits, frames), label_axis = self._logits(output), frame_dims(target)[1]
        lengths = target.lengths[label_axis]
        labels = tf.cast(arrange(target.raw_tensor, target.dims, [batch_dim, label_axis]), tf.int32)
        if self.auto_clip_target_len:
            lengths = tf.minimum(lengths, tf.maximum(frames - 1, 0))
        valid = tf.sequence_mask(lengths, tf.shape(labels)[1])
        repeated = valid & tf.equal(labels, tf.pad(labels, [[0, 0], [1, 0]], constant_values=-1)[:, :-1])
        reference = valid & ~repeated if self.target_collapse_repeated else valid
        trained = reference & ~repeated if options.preprocess_collapse_repeated else reference
        needed = tf.math.count_nonzero(trained, 1, dtype=tf.int32)
        if options.ctc_merge_repeated and not (self.target_collapse_repeated or options.preprocess_collapse_repeated):
            needed += tf.math.count_nonzero(repeated, 1, dtype=tf.int32)  # a blank has to part equal labels
        feasible = needed <= frames
        ctx.report(~feasible, "too few frames for the labels, so CTC leaves them out", fatal=False)
        frames_used = tf.where(feasible, frames, 0)
        losses = _losses(logits, frames_used, labels, trained, options.ctc_merge_repeated)
        if not options.logits_normalize:  # every path has one class in each frame, so the norms factor out
            is_used = tf.range(tf.shape(logits)[0])[:, None] < frames_used
            norms = tf.reduce_sum(tf.where(is_used, tf.reduce_logsumexp(logits, -1), 0.0), 0)
            losses -= tf.stop_gradient(norms) if options.grad_wrt_softmax_in else norms
        best = _decode(logits, frames, 1 if ctx.training else self.beam_width)
        edits = tf.edit_distance(best, sparse_labels(labels, reference), normalize=False)
        return LossSums(value=tf.reduce_sum(losses), error=tf.reduce_sum(edits), count=count_frames(target))

    def decode(self, output: Tensor, beam_width: int) -> Raw:
        """The best labels of each sequence, as a sparse tensor."""
        return _decode(*self._logits(output), beam_width)

    def _logits(self, output: Tensor) -> tuple[Raw, Raw]:
        """[T, B, classes], and the number of frames of each sequence."""
        logits = output.raw_tensor if self.output_in_log_space else input_of(output.raw_tensor, "Softmax")
        time = frame_dims(output)[1]
        order = [time, batch_dim, *(dim for dim in output.dims if dim == output.feature_dim)]
        logits = arrange(safe_log(output.raw_tensor) if logits is None else logits, output.dims, order)
        # One frame more: TensorFlow's CTC ops refuse a batch in which all sequences are empty.
        return tf.pad(logits, [[0, 1], [0, 0], [0, 0]]), output.lengths[time]


def _decode(logits: Raw, frames: Raw, beam_width: int) -> Raw:
    if beam_width == 1:
        return tf.cast(tf.nn.ctc_greedy_decoder(logits, frames)[0][0], tf.int32)
    return tf.cast(tf.nn.ctc_beam_search_decoder(logits, frames, beam_width)[0][0], tf.int32)


def _losses(logits: Raw, frames: Raw, labels: Raw, kept: Raw, merge_repeated: bool) -> Raw:
    """The loss of each sequence, and 0 for one with no frames."""
    # TensorFlow's op refuses a sequence with no labels. It gets a stand-in and no frames, and its one path is added.
    is_silent = ~tf.reduce_any(kept, 1)
    losses = tf.compat.v1.nn.ctc_loss(
        sparse_labels(tf.pad(labels, [[0, 0], [0, 1]]), tf.concat([kept, is_silent[:, None]], 1)),
        logits,
        tf.where(is_silent, 0, frames),
        ctc_merge_repeated=merge_repeated,
        ignore_longer_outputs_than_inputs=True,
    )
    silent_frames = tf.where(is_silent & (tf.range(tf.shape(logits)[0])[:, None] < frames))
    blanks = tf.nn.log_softmax(tf.gather_nd(logits, silent_frames))[:, -1]
    return losses - tf.math.unsorted_segment_sum(blanks, silent_frames[:, 1], tf.size(frames))
