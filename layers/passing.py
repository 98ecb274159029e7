"""Layers that pass a value on unchanged, though perhaps not its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, zero_padding
from tfengine.tensor import Tensor
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class IdentityLayer(Layer):
    """Gives its input, once the layers in `control_dependencies` have been computed."""

    layer_class = "identity"
    takes_extra_axes = only_copies = True

    control_dependencies: Sequence[str] | None = None

    def references(self) -> dict[str, str]:
        return {f"control_dependencies {index}": name for index, name in enumerate(self.control_dependencies or ())}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return Plan(output=x, rearranges=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        with tf.control_dependencies([other.raw_tensor for other in ctx.refs.values()]):
            return tf.identity(x.raw_tensor)


@final
@dataclass(frozen=True, kw_only=True)
class SourceLayer(MultiSourceLayer):
    """Gives the key `data_key` of the data, by default the input."""

    layer_class = "source"
    takes_extra_axes = only_copies = True

    data_key: str | None = None

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def references(self) -> dict[str, str]:
        return {"data_key": f"data:{self.data_key}" if self.data_key else "data"}

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=ctx.refs["data_key"])

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return ctx.refs["data_key"].raw_tensor


@final
@dataclass(frozen=True, kw_only=True)
class ScaledGradientLayer(Layer):
    """Gives its input, but multiplies the gradient by `scale` and adds `shift`. Each is a number or a layer.

    A scale of 0 stops the gradient, and a negative one reverses it. With `scale_shift_by_sum_over_axis`, the shift is
    multiplied by the sum of the gradient's magnitudes on that axis. With `clip_max_axis`, the result is clipped to
    the largest of them on that axis.
    """

    layer_class = "scaled_grad"
    takes_extra_axes = only_copies = True
    reference_options = ("scale", "shift")

    scale: float | str
    shift: float | str | None = None
    scale_shift_by_sum_over_axis: Axes | None = None
    clip_max_axis: Axes | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.scale_shift_by_sum_over_axis is not None and self.shift is None:
            raise OptionError("scale_shift_by_sum_over_axis", 'needs a "shift".')
        given = [axis for axis in (self.scale_shift_by_sum_over_axis, self.clip_max_axis) if axis is not None]
        return Plan(output=x, axes=tuple(resolve_axis(x, axis) for axis in given))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if self.scale == 0 and not self.shift:
            return tf.stop_gradient(x.raw_tensor)
        if not x.dtype.startswith("float"):
            return x.raw_tensor
        scale = align(ctx.refs["scale"], x) if isinstance(self.scale, str) else self.scale
        shift = align(ctx.refs["shift"], x) if isinstance(self.shift, str) else self.shift

        def change(gradient: Raw) -> Raw:
            gradient = tf.convert_to_tensor(gradient)
            changed = gradient * scale
            if shift is not None and self.scale_shift_by_sum_over_axis is not None:
                changed += shift * tf.reduce_sum(tf.abs(gradient), x.axis(plan.axes[0]), keepdims=True)
            elif shift is not None:
                changed += shift
            if self.clip_max_axis is not None:
                largest = tf.reduce_max(tf.abs(gradient), x.axis(plan.axes[-1]), keepdims=True)
                changed = tf.maximum(tf.minimum(changed, largest), -largest)
            if shift is not None and ctx.batch_invariant:
                return zero_padding(x.with_value(changed))
            return changed

        def forward(raw: Raw) -> tuple[Raw, Callable[[Raw], Raw]]:
            return tf.identity(raw), change

        return tf.custom_gradient(forward)(tf.identity(x.raw_tensor))
