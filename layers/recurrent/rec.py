"""The rec layer: a recurrent unit run along time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError, suggest
from tfengine.layers.linear import input_size, project, with_features
from tfengine.layers.recurrent.packing import Packing
from tfengine.layers.recurrent.units import UNITS, Initializers, Unit
from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.initializers import Initializer
from tfengine.network.layer import Layer, Plan
from tfengine.network.layout import arrange
from tfengine.options import parse_nested
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class RecLayer(Layer):
    """Run `unit` along `axis`, backwards if `direction` is -1. The output is [T, B, F], with zeros in the padding."""

    layer_class = "rec"
    makes_features = True
    variable_scope = "rec/"

    unit: str | Mapping[str, Any] = "lstm"
    unit_opts: Mapping[str, Any] | None = None
    direction: Literal[1, -1] | None = None
    axis: Axes = "T"
    forward_weights_init: Initializer | None = None
    recurrent_weights_init: Initializer | None = None
    bias_init: Initializer | None = None

    def __post_init__(self) -> None:
        self._parse_unit()

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        time, inputs = resolve_axis(x, self.axis), input_size(x)
        output = with_features(x, ctx.out_dim)
        if (
            output.feature_dim is None
            or set(output.dims) != {time, batch_dim, output.feature_dim}
            or len(output.dims) != 3
        ):
            raise UserError('the input needs just a batch, a time and a feature axis. Join others with "merge_dims".')
        given = [init for init in (self.forward_weights_init, self.recurrent_weights_init) if init is not None]
        forward, recurrent = (given[0], given[-1]) if given else ("glorot_uniform", "glorot_uniform")
        return Plan(
            output=output.with_dims([time, batch_dim, output.feature_dim], time_dim=time),
            params=self._parse_unit().params(inputs, ctx.out_size, Initializers(forward, recurrent, self.bias_init)),
            needs_whole_sequences=True,
        )

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        unit, time = self._parse_unit(), plan.output.dims[0]
        order = sorted(x.dims, key=lambda dim: dim == x.feature_dim)
        raw, time_major = arrange(x.raw_tensor, x.dims, order), order[0] == time
        steps = tf.shape(raw)[order.index(time)]
        lengths = x.lengths[time] if time.is_dynamic() else tf.fill([ctx.size(batch_dim)], steps)
        packing = Packing(lengths, steps, reverse=self.direction == -1)
        if x.sparse:  # the padding's label is looked up too: sparse optimizers update the rows that were read
            projected = packing.pack(project(raw, *unit.input_projection(ctx)), time_major=time_major)
        else:
            projected = project(packing.pack(raw, time_major=time_major), *unit.input_projection(ctx))
        return packing.unpack(unit.run(projected, packing, ctx))

    def _parse_unit(self) -> Unit:
        if not isinstance(self.unit, str):
            raise OptionError("unit", f"a dict of layers is not supported. Choose from: {', '.join(UNITS)}.")
        if self.unit.lower() not in UNITS:
            raise OptionError("unit", f'"{self.unit}" is unknown or unsupported. {suggest(self.unit, UNITS)}')
        return parse_nested("unit_opts", UNITS[self.unit.lower()], self.unit_opts or {})
