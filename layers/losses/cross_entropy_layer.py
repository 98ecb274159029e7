"""The cross entropy as a layer, for losses that a network composes itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.frames import check_labels
from tfengine.layers.sources.constants import Sourceless, fill_output
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Plan
from tfengine.network.protocol.layout import align, broadcast, zero_padding
from tfengine.tensor import Tensor
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class SparseSoftmaxCrossEntropyLayer(Sourceless):
    """Gives the negative log probability of each label in `targets`, under a softmax of `logits` over `axis`."""

    layer_class = "sparse_softmax_cross_entropy_with_logits"
    reference_options = ("logits", "targets")

    logits: str
    targets: str
    axis: Axes | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        logits, targets = ctx.refs["logits"], ctx.refs["targets"]
        classes = resolve_axis(logits, "F" if self.axis is None else self.axis)
        output = logits.without([classes])
        if not logits.dtype.startswith("float") or not classes.is_static():
            raise OptionError("logits", f"needs floats with a static axis of classes, found {logits}.")
        has_other_classes = targets.sparse and targets.dim not in (None, classes.size)
        if "int" not in targets.dtype or has_other_classes or len(match_axes(targets, output)) < len(targets.dims):
            raise OptionError(
                "targets", f"needs labels of {classes} with the axes {list(output.dims)}, found {targets}."
            )
        return Plan(output=output, details=classes)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        targets, classes = ctx.refs["targets"], plan.details
        targets = targets.with_type(targets.dtype, classes).with_value(zero_padding(targets))
        if ctx.loop_step is None and not ctx.beam:
            targets = check_labels(targets, ctx)
        labels = fill_output(align(targets, plan.output), plan.output, ctx)
        logits = broadcast(ctx.refs["logits"], plan.output.with_dims([*plan.output.dims, classes]), ctx).raw_tensor
        losses, _ = tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(
            features=tf.reshape(logits, [-1, classes.size]), labels=tf.reshape(labels, [-1])
        )
        return tf.reshape(losses, tf.shape(labels))
