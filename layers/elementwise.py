"""Element-wise layers: copies, activations, arithmetic and comparisons."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError, suggest
from tfengine.layers.activations import Activated, Activation, activate, is_safe_on_padding
from tfengine.network.protocol.alignment import common_layout
from tfengine.network.protocol.capabilities import DetectsEndLabel
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import align, arrange
from tfengine.network.protocol.operations import Fusable, Scaling, Sum
from tfengine.network.protocol.padding import with_finite_padding
from tfengine.tensor import Tensor
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.tensor import Raw

_KINDS = {
    **dict.fromkeys(["add", "+", "average"], "add"),
    **dict.fromkeys(["sub", "subtract", "-"], "subtract"),
    **dict.fromkeys(["mul", "multiply", "*"], "multiply"),
    **dict.fromkeys(["truediv", "divide", "/"], "truediv"),
    **dict.fromkeys(["floordiv", "//"], "floordiv"),
    **dict.fromkeys(["mod", "floormod"], "floormod"),
    **{kind: kind for kind in ("pow", "maximum", "minimum", "squared_difference", "logical_and", "logical_or")},
}
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


class _Identity(Fusable, Layer):
    only_copies = True
    takes_extra_axes = True

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return Plan(output=x)

    def operation(self, plan: Plan) -> Scaling:
        return Scaling(1.0)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return x.raw_tensor


@final
@dataclass(frozen=True, kw_only=True)
class CopyLayer(_Identity):
    """Concatenates its sources along the feature axis. The layers in `extra_deps` are built too."""

    layer_class = "copy"

    extra_deps: Sequence[str] = ()

    def references(self) -> dict[str, str]:
        return {f"extra_deps {index}": name for index, name in enumerate(self.extra_deps)}


@final
@dataclass(frozen=True)
class DropoutLayer(_Identity):
    """Copies its input, as `copy` does. Set the option `dropout`, which every layer has, to apply dropout."""

    layer_class = "dropout"


@final
@dataclass(frozen=True, kw_only=True)
class ActivationLayer(Activated, Fusable, Layer):
    """Applies an activation function. `opts` are its further arguments, such as `alpha` for `leaky_relu`."""

    layer_class = "activation"
    takes_extra_axes = True

    activation: Activation
    opts: Mapping[str, Any] | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if self.activation not in ("softmax", "log_softmax"):
            is_real = x.dtype == "complex64" and self.activation == "abs"
            return Plan(output=x.with_type("float32") if is_real else x)
        output = x.with_dims(sorted(x.dims, key=lambda dim: dim == x.feature_dim))
        dim = resolve_axis(output, (self.opts or {}).get("axis", -1))
        return Plan(output=output, axes=(dim,), needs_whole_sequences=output.dims[-1].is_dynamic())

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return is_safe_on_padding(self.activation) and not (self.opts or plan.needs_whole_sequences)

    def operation(self, plan: Plan) -> Sum | None:
        return None if self.opts or callable(self.activation) else Sum(self.activation)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = arrange(x.raw_tensor, x.dims, plan.output.dims)
        return activate(self.activation, plan.output, raw, ctx, **self.opts or {})


@final
@dataclass(frozen=True, kw_only=True)
class CombineLayer(Activated, Fusable, MultiSourceLayer):
    """Combines its sources element-wise, from left to right. Each is broadcast along the axes that it lacks.

    `kind` is add, sub, mul, truediv, floordiv, mod, pow, average, maximum, minimum, squared_difference, logical_and or
    logical_or. With "eval" it is an `eval` layer. From `behavior_version` 4 on, an outer product needs
    `allow_broadcast_all_sources`.
    """

    layer_class = "combine"
    takes_extra_axes = True

    kind: str
    with_bias: bool = False
    activation: Activation = None
    allow_broadcast_all_sources: bool | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if self.kind not in _KINDS:
            raise OptionError("kind", f'"{self.kind}" is unknown or unsupported. {suggest(self.kind, _KINDS)}')
        if not sources:
            raise OptionError("from", "is empty. Name at least one source.")
        if len({x.dtype for x in sources}) > 1:
            raise UserError('the sources differ in type. Convert them to one type with a "cast" layer.')
        output = common_layout(sources, ctx, allow_outer=self.allow_broadcast_all_sources)
        if not self.with_bias:
            return Plan(output=output)
        if output.sparse or output.dim is None:
            raise OptionError("with_bias", "needs a feature axis.")
        return Plan(output=output, params={"b": Param([output.dim], 0.0)})

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return common_layout(known, ctx, allow_outer=True) if known else super().guess_output(known, ctx)

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return (
            _KINDS[self.kind] in ("add", "subtract", "multiply")
            and is_safe_on_padding(self.activation)
            and bool(plan.output.dim)
        )

    def operation(self, plan: Plan) -> Sum | None:
        if self.kind not in ("add", "+") or self.with_bias or callable(self.activation):
            return None
        return Sum(self.activation)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        output = plan.output

        def combine(inputs: Sequence[Tensor]) -> Raw:
            operation = getattr(tf.math, _KINDS[self.kind])
            if _KINDS[self.kind] == "add" and all(set(x.dims) == set(output.dims) for x in inputs):
                operation = ctx.arithmetic.add
            return functools.reduce(operation, [align(x, output) for x in inputs])

        is_singular = _KINDS[self.kind] in ("truediv", "floordiv", "floormod", "pow")
        raw = with_finite_padding(combine, sources, output, ctx) if is_singular else combine(sources)
        if self.kind == "average":
            raw /= len(sources)
        if self.with_bias and output.feature_dim:
            raw += arrange(ctx.params["b"], [output.feature_dim], output.dims)
        return activate(self.activation, output, raw, ctx)


@final
@dataclass(frozen=True, kw_only=True)
class CompareLayer(DetectsEndLabel, MultiSourceLayer):
    """Compares each source with the next, and the last with `value`. It is true where all comparisons hold.

    `kind` is equal, not_equal, less, less_equal, greater or greater_equal. On a `choice`, the `value`
    "end_label" is the label that its target's vocabulary appends to sequences. If it appends none, that is its
    `eos_label`, or else the label named `</s>` or `<eos>`, or else 0. With a list as `value`, "equal" asks
    whether the one source is among its labels, and "not_equal" whether it is not.
    """

    layer_class = "compare"
    takes_extra_axes = True

    kind: str = "equal"
    value: bool | int | float | Literal["end_label"] | Sequence[int] | None = None
    allow_broadcast_all_sources: bool | None = None

    def end_labels(self) -> Sequence[int]:
        if isinstance(self.value, tuple):
            return self.value
        return [self.value] if isinstance(self.value, int) else []

    def with_end_label(self, label: int | None, *, ends_search: bool) -> "CompareLayer":
        if self.value == "end_label":
            return replace(self, value=label or 0)
        if ends_search and self.kind in ("equal", "==") and label not in (None, self.value, *self.end_labels()):
            raise OptionError(
                "value",
                f"ends hypotheses with label {self.value}, but the target's vocabulary ends sequences with {label}. "
                'Set it to "end_label".',
            )
        return self

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if self.value == "end_label":
            raise OptionError(
                "value", '"end_label" needs a "choice" layer as the one source. Give the label\'s number.'
            )
        if _COMPARISONS.get(self.kind, self.kind) not in _COMPARISONS.values():
            raise OptionError("kind", f'"{self.kind}" is unknown. {suggest(self.kind, _COMPARISONS.values())}')
        if not sources or (len(sources) == 1 and self.value is None):
            raise OptionError("value", "missing. Give a value, or a second source.")
        is_equality = _COMPARISONS.get(self.kind, self.kind) in ("equal", "not_equal")
        if isinstance(self.value, tuple) and not (self.value and is_equality and len(sources) == 1):
            raise OptionError("value", 'a list needs a label or more, one source, and the "kind" equal or not_equal.')
        return Plan(output=common_layout(sources, ctx, allow_outer=self.allow_broadcast_all_sources).with_type("bool"))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        values = [align(x, plan.output) for x in sources]
        if isinstance(self.value, tuple):
            is_listed = tf.reduce_any(tf.equal(values[0][..., None], tf.cast(self.value, values[0].dtype)), -1)
            return is_listed if _COMPARISONS.get(self.kind, self.kind) == "equal" else ~is_listed
        if self.value is not None:
            values.append(tf.cast(self.value, values[-1].dtype))
        compare = getattr(tf, _COMPARISONS.get(self.kind, self.kind))
        return functools.reduce(tf.logical_and, itertools.starmap(compare, itertools.pairwise(values)))


@final
@dataclass(frozen=True, kw_only=True)
class SwitchLayer(MultiSourceLayer):
    """Selects `true_from` where the layer `condition` is true, else `false_from`. Each is a layer or a number."""

    layer_class = "switch"
    takes_extra_axes = True
    reference_options = ("condition", "true_from", "false_from")

    condition: str
    true_from: str | bool | int | float
    false_from: str | bool | int | float

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if ctx.refs["condition"].dtype != "bool":
            raise OptionError(
                "condition", f'needs True or False, found {ctx.refs["condition"]}. Use a "compare" layer.'
            )
        if len({x.dtype for role, x in ctx.refs.items() if role != "condition"}) > 1:
            raise UserError("the two branches differ in type. Give them one type.")
        return Plan(output=self._output(ctx))

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        has_known_layer = any(role != "condition" for role in ctx.refs)
        has_number = not isinstance(self.true_from, str) or not isinstance(self.false_from, str)
        return self._output(ctx) if ctx.refs and (has_known_layer or has_number) else None

    def _output(self, ctx: InferContext) -> Tensor:
        layers = [ctx.refs[role] for role in ("true_from", "false_from", "condition") if role in ctx.refs]
        layout = common_layout(layers, ctx, allow_outer=True)
        if set(ctx.refs) != {"condition"}:
            return layout.with_type(layers[0].dtype, layers[0].sparse_dim)
        kinds = {type(self.true_from), type(self.false_from)}
        if float in kinds:
            return layout.with_type("float32")
        return layout.with_type("int32" if int in kinds else "bool")

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        output = plan.output
        values = [
            align(ctx.refs[role], output) if role in ctx.refs else tf.cast(getattr(self, role), output.dtype)
            for role in self.reference_options
        ]
        is_true = tf.get_static_value(ctx.refs["condition"].raw_tensor)
        if is_true is not None and not np.ndim(is_true):  # as for "train_flag": the other branch need not run
            role, value = ("true_from", values[1]) if is_true else ("false_from", values[2])
            if role in ctx.refs and set(ctx.refs[role].dims) == set(output.dims):
                return value
        return tf.where(*values)


@final
@dataclass(frozen=True, kw_only=True)
class GatingLayer(Activated, Layer):
    """Multiplies `activation` of the first half of the features by `gate_activation` of the second, as a GLU does."""

    layer_class = "gating"
    takes_extra_axes = True

    activation: Activation
    gate_activation: Activation = "sigmoid"

    def _activations(self) -> list[Activation]:
        return [self.activation, self.gate_activation]

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if x.feature_dim is None or (x.dim or 1) % 2:
            raise UserError("needs an even number of features.")
        return Plan(output=x.replacing({x.feature_dim: x.feature_dim // 2}), axes=(x.feature_dim,))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        is_glu = self.activation in (None, "identity") and self.gate_activation == "sigmoid"
        if is_glu and x.dims[-1] == plan.axes[0]:
            return ctx.arithmetic.glu(x.raw_tensor)
        values, gates = tf.split(x.raw_tensor, 2, x.axis(plan.axes[0]))
        values = activate(self.activation, plan.output, values, ctx)
        return values * activate(self.gate_activation, plan.output, gates, ctx)
