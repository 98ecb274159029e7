"""Full-sum training in two parts: a layer that gives a soft alignment, and a loss that trains towards it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.layers.losses.frames import ValidFrames, check_frames, count_frames, wrong_rows
from tfengine.layers.sequences.alignment import check_target, checked_labels, full_sum_loss, leave_out_short, score_axes
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import DEFAULT_TARGET, EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import align, arrange, fill_padding
from tfengine.network.protocol.logits import logits_of
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class BaumWelchLayer(HasParts, Layer):
    """Gives each frame's posterior over the classes, among all CTC paths that spell the key `align_target_key`.

    The blank is the last class. The input's probabilities are raised to at least `min_prob`, and then to the power
    `am_scale`. `"<name>/loss"` is each sequence's negative log sum over its paths. Neither has a gradient: the loss
    `via_layer` trains on them. A sequence with too few frames gets zeros, and the log names it. `align_target` has to
    be "ctc", since RASR's automata are not supported. `ctc_opts` takes `label_loop` or `ctc_merge_repeated`.
    """

    layer_class = "fast_bw"

    align_target: Literal["ctc", "sprint"]
    align_target_key: str | None = None
    target: str | None = None
    ctc_opts: Mapping[Literal["label_loop", "ctc_merge_repeated"], bool] | None = None
    input_type: Literal["log_prob", "prob"] = "log_prob"
    am_scale: float = 1.0
    min_prob: float = 0.0
    sprint_opts: Any = None
    tdp_scale: float = 1.0  # it scales the transitions' log probabilities, which are all 0 in CTC
    part: str | None = None

    def __post_init__(self) -> None:
        if self.align_target == "sprint" or self.sprint_opts is not None:
            option = "align_target" if self.align_target == "sprint" else "sprint_opts"
            raise OptionError(option, 'needs the program RASR, which tfengine does not call. The closest is "ctc".')
        if len(set((self.ctc_opts or {}).values())) > 1:
            raise OptionError("ctc_opts", "has two entries that contradict each other. Keep one of them.")
        check_range(self, "min_prob", least=0, below=1)

    def references(self) -> dict[str, str]:
        key = self.align_target_key or self.target
        if key is None:
            return {"align_target_key": DEFAULT_TARGET}
        return {"align_target_key": key.removeprefix("layer:") if key.startswith("layer:") else f"data:{key}"}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        axes = score_axes(x, "from")
        check_target(ctx.refs["align_target_key"], "align_target_key", [(x.dim or 0) - 1])
        if self.part not in (None, "loss"):
            raise UserError(f'there is no part "{self.part}". The only part is "loss".')
        output = Tensor(ctx.path, [batch_dim]) if self.part else x.with_dims(axes)
        return Plan(output=output, axes=axes, needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        log_probs = safe_log(x.raw_tensor) if self.input_type == "prob" else x.raw_tensor
        if self.min_prob:
            log_probs = tf.maximum(log_probs, math.log(self.min_prob))
        scores = tf.stop_gradient(arrange(fill_padding(x.with_value(log_probs * self.am_scale), 0), x.dims, plan.axes))
        classes, frames = x.dim or 0, ctx.lengths(plan.axes[0])
        labels = checked_labels(ctx.refs["align_target_key"], classes - 1, classes, ctx)
        frames, labels = leave_out_short(frames, labels, ctx, merge_repeated=self._merges())
        losses = full_sum_loss(scores, frames, labels, ctx, merge_repeated=self._merges(), normalizes=False)
        # The derivative of the log sum with respect to a score is the posterior.
        return tf.stop_gradient(losses if self.part else tf.nn.relu(-tf.gradients(losses, scores)[0]))

    def _merges(self) -> bool:
        return all((self.ctc_opts or {}).values())


@final
@dataclass(frozen=True, kw_only=True)
class ViaLayerLoss(Loss):
    """Takes its gradient from another layer, and its value from that layer's part "loss", as `fast_bw` has one.

    The gradient is the output of `error_signal_layer`, or the own output minus that of `align_layer`. It applies to
    the output or, with `loss_wrt_to_act_in`, to the input of its softmax or sigmoid.
    That option may name the activation. With a `target`, the error is the share of frames with a wrong best class.
    """

    loss_class = "via_layer"
    needs_target = False
    needs_whole_sequences = True

    error_signal_layer: str | None = None
    align_layer: str | None = None
    loss_wrt_to_act_in: bool | Literal["softmax", "log_softmax", "sigmoid", "log_sigmoid", "exp"] = False

    def __post_init__(self) -> None:
        if (self.error_signal_layer is None) == (self.align_layer is None):
            problem = 'give exactly one of "align_layer" and "error_signal_layer", such as a "fast_bw" without RASR.'
            raise OptionError("align_layer", problem)

    def references(self) -> dict[str, str]:
        name = self.align_layer or self.error_signal_layer or ""
        return {**super().references(), "signal": name, "value": f"{name}/loss"}

    def check(self, output: Tensor, target: Tensor) -> None:
        check_frames(output, target)

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        gradient = align(ctx.refs["signal"], output)
        if self.align_layer:
            # A sequence that has no alignment teaches nothing.
            is_aligned = tf.reduce_any(
                tf.not_equal(gradient, 0), output.axis(output.feature_dim or output.dims[-1]), keepdims=True
            )
            gradient = tf.where(is_aligned, output.raw_tensor - gradient, 0.0)
        trained = self._trained_value(output)
        # This term is 0, and has the wanted gradient.
        carrier = fill_padding(output.with_value((trained - tf.stop_gradient(trained)) * tf.stop_gradient(gradient)), 0)
        value = tf.stop_gradient(tf.reduce_sum(fill_padding(ctx.refs["value"], 0))) + tf.reduce_sum(carrier)
        error = None
        if target.name != output.name:
            frames = ValidFrames(output, ctx)
            error = tf.reduce_sum(wrong_rows(frames.of_output(), frames.of_target(target)))
        return LossSums(value=value, error=error, count=count_frames(target))

    def _trained_value(self, output: Tensor) -> Raw:
        if not self.loss_wrt_to_act_in:
            return output.raw_tensor
        logits = logits_of(output.raw_tensor)
        if logits is None or self.loss_wrt_to_act_in not in (True, logits.activation):
            wanted = "a softmax or a sigmoid" if self.loss_wrt_to_act_in is True else f'"{self.loss_wrt_to_act_in}"'
            raise OptionError("loss_opts", f'"loss_wrt_to_act_in" needs a layer that ends in {wanted}.')
        return logits.raw
