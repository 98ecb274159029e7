"""Layers without parameters that work along time."""

from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import align, arrange, broadcast
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis, with_batch_axis
from tfengine.tensor.tensor import Raw

_INITIAL_SUMS = {"zeros": 0, "ones": 1, "apply(0)": 0}


def _zeros(spec: Tensor, ctx: EmitContext) -> Raw:
    return tf.ensure_shape(tf.zeros(list(map(ctx.size, spec.dims)), spec.dtype), spec.batch_shape)


@final
@dataclass(frozen=True, kw_only=True)
class CumsumLayer(Layer):
    """Computes the running sum along `axis` or, in a loop, over the steps so far. It starts from `initial_output`.

    `additional_left_summand_per_element` is added to each element first.
    """

    layer_class = "cumsum"

    axis: Axes = "T"
    reverse: bool = False
    additional_left_summand_per_element: int | float | str | None = None
    initial_output: bool | int | float | str | None = None

    def references(self) -> dict[str, str]:
        is_layer = isinstance(self.initial_output, str) and self.initial_output not in _INITIAL_SUMS
        return {"initial_output": str(self.initial_output)} if is_layer else {}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.initial_output == "var":
            raise OptionError("initial_output", 'cannot be "var" in a sum. Name a "variable" layer instead.')
        if axis := ctx.recurrent_axis(x, self.axis):
            return Plan(output=x, axes=(axis,), needs_whole_sequences=True)
        if self.reverse:
            raise OptionError("reverse", "a loop cannot run one of its layers backwards.")
        return Plan(output=with_batch_axis(x, 0), steps=ctx.in_loop)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"sum": self._add_initial_sum(_zeros(plan.output, ctx), plan.output, ctx)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return not self.reverse

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if self.additional_left_summand_per_element is not None:
            x = x.with_value(tf.constant(self.additional_left_summand_per_element, x.dtype) + x.raw_tensor)
        if plan.axes:
            raw = zero_padding_if_invariant(x, plan.axes, ctx) if self.reverse else x.raw_tensor
            return self._add_initial_sum(tf.cumsum(raw, x.axis(plan.axes[0]), reverse=self.reverse), x, ctx)
        raw = arrange(x.raw_tensor, x.dims, plan.output.dims)
        if not plan.steps:  # a single step outside loops
            return self._add_initial_sum(raw, plan.output, ctx)
        ctx.state["sum"] += raw
        return ctx.state["sum"]

    def _add_initial_sum(self, raw: Raw, spec: Tensor, ctx: EmitContext) -> Raw:
        if "initial_output" in self.references():
            return tf.cast(align(ctx.refs["initial_output"], spec), raw.dtype) + raw
        initial = _INITIAL_SUMS[self.initial_output] if isinstance(self.initial_output, str) else self.initial_output
        return tf.cast(initial, raw.dtype) + raw if initial else raw


@final
@dataclass(frozen=True, kw_only=True)
class CumConcatLayer(Layer):
    """In a loop, gives the inputs of all steps so far, on the new axis `out_spatial_dim`, which grows with each step.

    With `dot` and `softmax_over_spatial`, this makes a causal self-attention. The layers that read that axis stay in
    the loop, also in training, so `self_attention` is faster.
    """

    layer_class = "cum_concat"
    only_copies = True

    out_spatial_dim: Dim
    axis: Dim | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if not ctx.in_loop:
            raise UserError("has a meaning only inside the loop of a rec layer.")
        if self.axis and ctx.recurrent_axis(x, self.axis):
            raise OptionError("axis", "has to be single_step_dim, or the time axis of the loop.")
        if not self.out_spatial_dim.is_dynamic() or self.out_spatial_dim in x.dims:
            raise OptionError("out_spatial_dim", "has to be a dynamic Dim that the input does not have.")
        if batch_dim not in x.dims:
            raise OptionError("from", f"needs a batch axis, found {x}.")
        output = x.with_dims([batch_dim, self.out_spatial_dim, *x.without([batch_dim]).dims])
        return Plan(output=output, steps=True, has_own_lengths=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        shape = [0 if dim == self.out_spatial_dim else ctx.size(dim) for dim in plan.output.dims]
        return {"steps": tf.zeros(shape, plan.output.dtype)}

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        axis = plan.output.axis(self.out_spatial_dim)
        raw = ctx.state["steps"] = tf.concat(
            [ctx.state["steps"], arrange(x.raw_tensor, x.dims, plan.output.dims)], axis
        )
        size = tf.shape(raw)[axis]
        ctx.define_lengths(self.out_spatial_dim, tf.fill([ctx.size(batch_dim)], size), size)
        return raw


@final
@dataclass(frozen=True, kw_only=True)
class ReverseSequenceLayer(Layer):
    """Reverses each sequence along time, within its own length."""

    layer_class = "reverse_sequence"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return Plan(output=with_batch_axis(x, 0), axes=(resolve_axis(x, "T"),), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        (time,), x = plan.axes, broadcast(x, plan.output, ctx)
        return tf.reverse_sequence(x.raw_tensor, ctx.lengths(time), x.axis(time), x.axis(batch_dim))


@final
@dataclass(frozen=True, kw_only=True)
class WindowLayer(Layer):
    """Gives the `window_size` frames around each frame, on a new axis. In a loop, it gives the latest steps."""

    layer_class = "window"

    window_size: int | None = None
    window_dim: Dim | None = None
    window_left: int | None = None
    window_right: int | None = None
    axis: Axes = "T"
    padding: Literal["same", "valid"] = "same"
    stride: int = 1
    out_spatial_dim: Dim | None = None

    @property
    def _size(self) -> int:
        if self.window_size:
            return self.window_size
        return (self.window_dim.size or 0) if self.window_dim else 0

    def _left(self, *, in_loop: bool) -> int:
        """Return how many frames of the window come before the current one."""
        if in_loop and self.window_left == self._size and self.window_right is None:
            return self._size - 1  # published configs count the current step too
        if self.window_left is not None:
            return self.window_left
        right = self._size // 2 if self.window_right is None else self.window_right
        return self._size - 1 - right

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "window_size", "stride", least=1)
        if not self._size or (self.window_dim and self.window_dim.size != self._size):
            raise OptionError("window_size", 'is needed unless there is a "window_dim", and has to equal its size.')
        x, window = with_batch_axis(x, 0), self.window_dim or ctx.new_dim("window", self._size)
        old = ctx.recurrent_axis(x, self.axis)
        left = self._left(in_loop=old in (None, ctx.hoisted_steps))
        if not 0 <= left < self._size or self.window_right not in (None, self._size - 1 - left):
            raise OptionError("window_size", 'must be "window_left" + 1 + "window_right".')
        if old is None:
            if (left, self.stride, self.padding) != (self._size - 1, 1, "same"):
                raise OptionError("window_right", 'must be 0 in a loop, with no stride and the padding "same".')
            return Plan(
                output=x.with_dims([batch_dim, window, *x.dims[1:]], feature_dim=x.feature_dim),
                axes=(window,),
                steps=True,
            )
        starts = old if self.padding == "same" else old - (self._size - 1)
        new = formula = starts.ceildiv_right(self.stride)
        if self.out_spatial_dim and not ctx.hoisted_steps:
            new = self.out_spatial_dim
            if new.size != formula.size:
                raise OptionError("out_spatial_dim", f"{new} does not fit the output's axis, {formula}.")
        output = x.replacing({old: new})
        if ctx.behavior_version < 18:
            dims = list(output.dims)
            dims.insert(output.axis(new) + 1, window)
        elif self.stride == 1:
            dims = [window, new, *output.without([new]).dims]
        else:
            dims = [new, window, *output.without([new]).dims]
        output = output.with_dims(dims, feature_dim=output.feature_dim)
        return Plan(
            output=output.with_feature_chosen_as(x) if old == x.feature_dim else output,
            axes=(old, new, window),
            new_dims={new: formula} if new != formula and new.is_dynamic() else {},
            details=left,
            needs_whole_sequences=True,
        )

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"window": _zeros(plan.output, ctx)}

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        dims = plan.output.dims
        if plan.steps:
            axis = dims.index(plan.axes[0])
            older = tf.split(ctx.state["window"], [1, self._size - 1], axis)[1]
            ctx.state["window"] = tf.concat([older, arrange(x.raw_tensor, x.dims, dims)], axis)
            return ctx.state["window"]
        old, new, window = plan.axes
        axis, left = x.axis(old), plan.details if self.padding == "same" else 0
        raw = (
            zero_padding_if_invariant(x, [old], ctx)
            if self.padding == "same" and left < self._size - 1
            else x.raw_tensor
        )
        padded = tf.pad(raw, [[left, self._size] if dim == old else [0, 0] for dim in x.dims])
        indices = tf.range(ctx.size(new))[:, None] * self.stride + tf.range(self._size)
        return arrange(tf.gather(padded, indices, axis=axis), [*x.dims[:axis], new, window, *x.dims[axis + 1 :]], dims)
