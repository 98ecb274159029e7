"""Layers that align labels to frames: by the best path, or by the sum over all paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.layers.losses.frames import label_sequences
from tfengine.network.protocol.arithmetic import Labels, frames_needed, viterbi_align
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.logits import feature_logits
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def score_axes(scores: Tensor, option: str) -> tuple[Dim, Dim, Dim]:
    """Return the axes of scores for each frame and class, as time, batch and feature."""
    if len(scores.dims) != 3 or batch_dim not in scores.dims or not (scores.time_dim and scores.feature_dim):
        raise OptionError(option, f"needs scores [B, T, classes], found {scores}.")
    return scores.time_dim, batch_dim, scores.feature_dim


def check_target(target: Tensor, option: str, sizes: Sequence[int]) -> None:
    """Raise an `OptionError` unless `target` is a sequence of labels, from a set of one of these `sizes`."""
    if not target.sparse or len(target.dims) != 2 or batch_dim not in target.dims or not target.dynamic_dims:
        raise OptionError(option, f"needs a sequence of labels, found {target}.")
    if target.dim not in sizes:
        needed = " or ".join(map(str, sizes))
        raise OptionError(
            option, f"has {target.dim} labels, but the scores need {needed}. They have one for the blank."
        )


def _blank_index(index: int, classes: int, option: str) -> int:
    if not -classes <= index < classes:
        raise OptionError(option, f"{index} is not one of the {classes} classes.")
    return index % classes


def checked_labels(target: Tensor, blank: int, classes: int, ctx: EmitContext) -> Labels:
    """Return the target's labels. One that is the blank or no class is reported, and replaced so that the step ends."""
    labels = label_sequences(target)
    is_wrong = (labels.values < 0) | (labels.values >= classes) | tf.equal(labels.values, blank)
    problem = f'"{target.name}" has the blank {blank}, or a label outside 0 to {classes - 1}. Correct the data'
    ctx.report(tf.reduce_any(is_wrong & labels.valid(), 1), problem, fatal=True)
    return Labels(tf.where(is_wrong, (blank + 1) % classes, labels.values), labels.lengths)


def leave_out_short(frames: Raw, labels: Labels, ctx: EmitContext, *, merge_repeated: bool) -> tuple[Raw, Labels]:
    """Return the lengths and labels, both empty for the sequences that have too few frames. The log names these."""
    feasible = frames_needed(labels, merge_repeated=merge_repeated) <= frames
    ctx.report(~feasible, "too few frames for the labels, so CTC leaves them out", fatal=False)
    return tf.where(feasible, frames, 0), Labels(labels.values, tf.where(feasible, labels.lengths, 0))


def full_sum_loss(
    scores: Raw, frames: Raw, labels: Labels, ctx: EmitContext, *, merge_repeated: bool, normalizes: bool
) -> Raw:
    """Return the CTC loss [B] of `scores` [T, B, classes], whose last class is the blank, after a softmax or not."""
    padded = tf.pad(scores, [[0, 1], [0, 0], [0, 0]])  # the back ends need a frame of padding
    losses = ctx.arithmetic.ctc_loss(padded, frames, labels, merge_repeated=merge_repeated)
    if normalizes:
        return losses
    # Every path has one class in each frame, so the norms that the back end has divided by factor out.
    is_frame = tf.range(tf.shape(scores)[0])[:, None] < frames
    return losses - tf.reduce_sum(tf.where(is_frame, tf.reduce_logsumexp(scores, -1), 0.0), 0)


@final
@dataclass(frozen=True, kw_only=True)
class ForcedAlignLayer(HasParts, Layer):
    """Gives the class of each frame on the best path that spells the labels of the layer `align_target`.

    In the `topology` "ctc" a label may last several frames, and in "rna" it takes one. `"<name>/scores"` is the path's
    log probability. The blank is the last class or, if the target's labels include it (`blank_included`), `blank_idx`.
    A sequence with too few frames for its labels is an error.
    """

    layer_class = "forced_align"
    reference_options = ("align_target",)

    align_target: str
    topology: Literal["ctc", "rna"]
    input_type: Literal["log_prob", "prob"]
    blank_idx: int = -1
    blank_included: bool = False
    part: str | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        time, _, feature = axes = score_axes(x, "from")
        classes = x.dim or 0
        check_target(ctx.refs["align_target"], "align_target", [classes if self.blank_included else classes - 1])
        if _blank_index(self.blank_idx, classes, "blank_idx") != classes - 1 and not self.blank_included:
            raise OptionError("blank_idx", 'has to be the last class, unless "blank_included" is set.')
        if self.part not in (None, "scores"):
            raise UserError(f'there is no part "{self.part}". The only part is "scores".')
        output = Tensor(ctx.path, [batch_dim]) if self.part else Tensor(ctx.path, [time, batch_dim], sparse_dim=feature)
        return Plan(output=output, axes=axes, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if self.input_type == "log_prob" and feature_logits(x, "softmax") is not None:
            raise OptionError("input_type", 'the input holds the probabilities of a softmax. Use "prob".')
        log_probs = safe_log(x.raw_tensor) if self.input_type == "prob" else x.raw_tensor
        classes = x.dim or 0
        blank = self.blank_idx % classes
        alignment = viterbi_align(
            arrange(log_probs, x.dims, plan.axes),
            ctx.lengths(plan.axes[0]),
            checked_labels(ctx.refs["align_target"], blank, classes, ctx),
            blank=blank,
            merge_repeated=self.topology == "ctc",
        )
        problem = "too few frames for the labels, so there is no alignment. Remove the sequence, or downsample less"
        ctx.report(~alignment.feasible, problem, fatal=True)
        return alignment.scores if self.part else alignment.classes


@final
@dataclass(frozen=True, kw_only=True)
class CtcLossLayer(MultiSourceLayer):
    """Gives the CTC loss of each sequence, from the layers `logits` and `targets`. It takes no sources.

    `logits_normalized` says that the logits are log probabilities already. `max_approx` scores the best path alone.
    Without `label_loop`, each label takes one frame. A sequence with too few frames gets 0, and the log names it.
    """

    layer_class = "ctc_loss"
    reference_options = ("logits", "targets")

    logits: str
    targets: str
    logits_normalized: bool = False
    blank_index: int = -1
    max_approx: bool = False
    label_loop: bool = True

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        axes, classes = score_axes(ctx.refs["logits"], "logits"), ctx.refs["logits"].dim or 0
        check_target(ctx.refs["targets"], "targets", [classes - 1, classes])
        _blank_index(self.blank_index, classes, "blank_index")
        return Plan(output=Tensor(ctx.path, [batch_dim]), axes=axes, needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        x = ctx.refs["logits"]
        classes, frames = x.dim or 0, ctx.lengths(plan.axes[0])
        blank, logits = self.blank_index % classes, arrange(fill_padding(x, 0), x.dims, plan.axes)
        labels = checked_labels(ctx.refs["targets"], blank, classes, ctx)
        frames, labels = leave_out_short(frames, labels, ctx, merge_repeated=self.label_loop)
        if self.max_approx:
            log_probs = logits if self.logits_normalized else tf.nn.log_softmax(logits)
            return -viterbi_align(log_probs, frames, labels, blank=blank, merge_repeated=self.label_loop).scores
        if blank != classes - 1:
            logits = tf.concat([logits[..., :blank], logits[..., blank + 1 :], logits[..., blank : blank + 1]], -1)
            labels = Labels(tf.where(labels.values > blank, labels.values - 1, labels.values), labels.lengths)
        normalizes = not self.logits_normalized
        return full_sum_loss(logits, frames, labels, ctx, merge_repeated=self.label_loop, normalizes=normalizes)
