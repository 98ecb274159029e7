"""Layers that give, change and read a variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.sources.constants import Sourceless, dims_of, fill_output, listed_references
from tfengine.network.protocol.alignment import match_axes
from tfengine.network.protocol.capabilities import StandsForVariable, UpdatesVariables
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Param, Plan
from tfengine.network.protocol.layout import align
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class VariableLayer(StandsForVariable, Sourceless):
    """Gives a parameter of `shape`. Its name is the layer's, or `param_name`. Only float32 is trained.

    It starts from `init`, or from the output of the layer `init_by_layer`, which must not depend on the data. With
    `non_critical_for_restore`, a checkpoint may lack it. `add_batch_axis` repeats it for each sequence, and
    `add_time_axis` adds a time axis of size 1.
    """

    layer_class = "variable"
    reference_options = ("init_by_layer",)

    shape: Sequence[int | Dim]
    init: Initializer | None = None
    init_by_layer: str | None = None
    dtype: Literal["float32", "int32", "int64"] = "float32"
    add_batch_axis: bool = False
    add_time_axis: bool = False
    param_name: str | None = None
    saveable: Literal[True] = True
    non_critical_for_restore: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        dims = dims_of(self.shape, ctx)
        if not all(map(Dim.is_static, dims)):
            raise OptionError("shape", "needs static sizes.")
        if self.init_by_layer and self.init is not None:
            raise OptionError("init_by_layer", 'contradicts "init". Keep one of them.')
        param = Param(
            [dim.size or 0 for dim in dims],
            0.0 if self.init is None else self.init,
            trainable=self.dtype == "float32",
            dtype=self.dtype,
            initial_output=("init_by_layer", Tensor(ctx.path, dims)) if self.init_by_layer else None,
            is_optional=self.non_critical_for_restore,
        )
        time = ctx.new_dim("time", 1) if self.add_time_axis else None
        if time:
            dims.insert(0, time)
        if self.add_batch_axis:
            dims.insert(0, batch_dim)
        output = Tensor(ctx.path, dims, self.dtype, time_dim=time)
        return Plan(output=output, params={self.param_name or ctx.name: param})

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        (value,) = ctx.params.values()
        value = tf.cast(value, self.dtype)
        return fill_output(value, plan.output, ctx) if self.add_batch_axis or self.add_time_axis else value


@dataclass(frozen=True, kw_only=True)
class _UsesVariable(StandsForVariable, Sourceless):
    """A layer that works on the variable of the layer `var`, after the layers in `control_dependencies`."""

    takes_extra_axes = False
    variable_reference = "var"

    var: str
    control_dependencies: Sequence[str] | None = None

    def references(self) -> dict[str, str]:
        return super().references() | listed_references("control_dependencies", self.control_dependencies)


@final
@dataclass(frozen=True, kw_only=True)
class VariableAssignLayer(UpdatesVariables, _UsesVariable):
    """Sets the variable of the layer `var`, which must not be trainable, to `value`, or adds that to it. Gives 0.

    Like running statistics, the new value outlasts the step only in training, unless `batch_invariant` is off.
    """

    layer_class = "variable_assign"
    reference_options = ("var", "value")
    only_copies = False

    value: str
    op: Literal["assign", "add"] = "assign"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        variable = ctx.refs["var"]
        if None in variable.batch_shape or len(match_axes(ctx.refs["value"], variable, named_by_size=True)) < len(
            ctx.refs["value"].dims
        ):
            raise OptionError("value", f"{ctx.refs['value']} does not broadcast to the static axes of {variable}.")
        return Plan(output=Tensor(ctx.path, [], "int32"))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        current = ctx.read_variable("var")
        value = tf.broadcast_to(tf.cast(align(ctx.refs["value"], ctx.refs["var"]), current.dtype), current.shape)
        ctx.write_variable("var", current + value if self.op == "add" else value)
        return tf.zeros([], tf.int32)


@final
@dataclass(frozen=True, kw_only=True)
class VariableReadLayer(_UsesVariable):
    """Gives the variable of the layer `var`, as the `variable_assign` layers in `control_dependencies` have left it."""

    layer_class = "variable_read"
    reference_options = ("var",)

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=ctx.refs["var"].copy_template())

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return fill_output(ctx.read_variable("var"), plan.output, ctx)
