"""Layers that run a recurrent unit: along a time axis, or one step at a time inside a loop."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError, suggest
from tfengine.layers.linear import input_size, projector, with_features
from tfengine.layers.recurrent.unit import Initializers, Unit
from tfengine.layers.recurrent.units import UNITS, StandardLstm
from tfengine.network.protocol.arithmetic import Frames, LstmWeights
from tfengine.network.protocol.capabilities import Cell, ReadsState, RunsCell
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.options import parse_nested
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.tensor import Raw

KEEP_OVER_EPOCH = "keep_over_epoch"
_CONSTANTS = {"zeros": 0.0, "ones": 1.0, KEEP_OVER_EPOCH: 0.0}


@dataclass(frozen=True, kw_only=True)
class _Recurrent(RunsCell, Layer):
    """What `rec` and `rnn_cell` share. On a sequence the output is [T, B, F], with zeros in the padding."""

    makes_features = True
    variable_scope = "rec/"

    unit: str = "lstm"
    unit_opts: Mapping[str, Any] | None = None
    direction: Literal[1, -1] | None = None
    axis: Axes = "T"
    initial_state: float | str | Mapping[str, float | str] | None = None

    def __post_init__(self) -> None:
        names = self._parse_unit().state_names
        is_one_layer = isinstance(self.initial_state, str) and self.initial_state not in _CONSTANTS
        if set(self._initial_parts()) != set(names) or (is_one_layer and len(names) > 1):
            raise OptionError("initial_state", f"needs a dict with a layer or a number for each of {', '.join(names)}.")

    @abstractmethod
    def _initializers(self) -> Initializers: ...

    def references(self) -> dict[str, str]:
        return {name: part for name, part in self._initial_parts().items() if isinstance(part, str)}

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        steps, output = ctx.steps_through(x), with_features(x, ctx.out_dim)
        params = self._parse_unit().params(input_size(x), ctx.out_size, self._initializers())
        time = [] if steps else [resolve_axis(x, self.axis)]
        dims = [*time, batch_dim, output.feature_dim or batch_dim]
        if set(output.dims) != set(dims) or len(output.dims) != len(dims):
            raise UserError('the input needs just a batch, a time and a feature axis. Join others with "merge_dims".')
        if steps and self.direction == -1:
            raise OptionError("direction", "a loop cannot run one of its layers backwards.")
        for name, part in ctx.refs.items():
            if part.batch_shape != (None, ctx.out_size):
                raise OptionError("initial_state", f'"{name}" has to be [B, {ctx.out_size}], found {part}.')
        output = output.with_dims(dims, time_dim=None if steps else dims[0])
        return Plan(output=output, params=params, steps=steps, needs_whole_sequences=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        if plan.steps and self.initial_state == KEEP_OVER_EPOCH:
            raise OptionError(
                "initial_state", f'"{KEEP_OVER_EPOCH}" is not supported for a layer that has to stay in its loop.'
            )
        shape = [ctx.size(batch_dim), plan.output.dim]
        parts = self._initial_parts()
        return {
            name: ctx.refs[name].raw_tensor if name in ctx.refs else tf.fill(shape, float(parts[name]))
            for name in self._parse_unit().state_names
        }

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        unit, order = self._parse_unit(), sorted(x.dims, key=lambda dim: dim == x.feature_dim)
        raw, weights = arrange(x.raw_tensor, x.dims, order), ctx.once(lambda: unit.weights(ctx))
        if plan.steps:
            state = [ctx.state[name] for name in unit.state_names]
            project = projector(x, plan.output.dims[:-1], ctx)
            output, state = unit.step(project(raw, weights.input, weights.bias), state, weights.recurrent, project, ctx)
            ctx.state.update(zip(unit.state_names, state, strict=True))
            return output
        time = plan.output.dims[0]
        frames = Frames(raw, ctx.lengths(time), time_major=order[0] == time, reverse=self.direction == -1)
        if unit.is_plain_lstm and not self.initial_state and not ctx.keeps_state:
            return ctx.arithmetic.lstm(frames, LstmWeights(*weights), training=ctx.training)

        def cell(rows: Raw, state: Sequence[Raw], step: Raw) -> tuple[Raw, list[Raw]]:
            at_step = ctx.at_step(step)
            return unit.step(rows, state, weights.recurrent, ctx.arithmetic.project, at_step)

        packing, projected = ctx.arithmetic.project_packed(frames, weights.input, weights.bias)
        first = list(self.first_state(plan, ctx).values())
        if self.initial_state == KEEP_OVER_EPOCH:
            previous, store_functions = zip(*map(ctx.from_batch_before, first), strict=True)
            outputs, last = packing.scan(cell, projected, previous)
            for store, part in zip(store_functions, last, strict=True):
                store(part)
        else:
            outputs, last = packing.scan(cell, projected, first)
        ctx.state.update(zip(unit.state_names, last, strict=True))
        return packing.unpack(outputs)

    def cell(self, ctx: EmitContext) -> Cell:
        unit = self._parse_unit()
        weights = unit.weights(ctx)
        return Cell(
            state_names=unit.state_names,
            input_weights=weights.input,
            bias=weights.bias,
            recurrent_weights=weights.recurrent,
            step=lambda x, state: unit.step(x, state, weights.recurrent, ctx.arithmetic.project, ctx),
            reverse=self.direction == -1,
            is_plain_lstm=unit.is_plain_lstm,
        )

    def _initial_parts(self) -> dict[str, float | str]:
        """Return, for each part of the state, its initial number or the name of the layer that gives it."""
        given = self.initial_state or 0.0
        parts = given if isinstance(given, Mapping) else dict.fromkeys(self._parse_unit().state_names, given)
        return {name: _CONSTANTS.get(part, part) if isinstance(part, str) else part for name, part in parts.items()}

    def _unit_class(self) -> type[Unit]:
        if self.unit.lower() not in UNITS:
            raise OptionError("unit", f'"{self.unit}" is unknown or unsupported. {suggest(self.unit, UNITS)}')
        return UNITS[self.unit.lower()]

    def _parse_unit(self) -> Unit:
        return parse_nested("unit_opts", self._unit_class(), self.unit_opts or {})


@final
@dataclass(frozen=True, kw_only=True)
class RecLayer(_Recurrent):
    """Runs a recurrent `unit` along `axis`, backwards if `direction` is -1. The output is [T, B, n_out].

    If `unit` is a dict of layers, the layer is a loop over them.

    `unit_opts` are the options of the unit. `initial_state` is a number, or a dict with a layer or a number for each of
    "c" and "h". With "keep_over_epoch", each row starts from that row's last state in the previous batch.
    """

    layer_class = "rec"

    forward_weights_init: Initializer | None = None
    recurrent_weights_init: Initializer | None = None
    bias_init: Initializer | None = None

    def _initializers(self) -> Initializers:
        given = [init for init in (self.forward_weights_init, self.recurrent_weights_init) if init is not None]
        given = given or ["glorot_uniform"]
        return Initializers(given[0], given[-1], self.bias_init)


@final
@dataclass(frozen=True, kw_only=True)
class RnnCellLayer(_Recurrent):
    """Runs a recurrent `unit` as `rec` does, but "lstmblock" has the variables and forget bias of "standardlstm"."""

    layer_class = "rnn_cell"

    weights_init: Initializer = "xavier"

    def _initializers(self) -> Initializers:
        return Initializers(self.weights_init, self.weights_init, None)

    def _unit_class(self) -> type[Unit]:
        return StandardLstm if self.unit.lower().startswith("lstmblock") else super()._unit_class()


@final
@dataclass(frozen=True, kw_only=True)
class LastStateLayer(ReadsState, MultiSourceLayer):
    """Outputs the state of its recurrent sources, [B, n_out], after the last frame or, in a loop, after this step.

    `key` selects a part, "c" or "h". The default, "*", concatenates all parts.
    """

    layer_class = "get_last_hidden_state"
    makes_features = takes_extra_axes = True

    key: str = "*"
    combine: Literal["concat", "add"] = "concat"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        return Plan(output=Tensor(ctx.path, [batch_dim, ctx.out_dim]))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        parts = []
        for x, state in zip(sources, ctx.source_states, strict=True):
            if "h" not in state or self.key not in ("*", *state):
                raise OptionError("key", f'"{x.name}" has no state "{self.key}". An LSTM has "c" and "h", a GRU "h".')
            parts.append(tf.concat([state[name] for name in sorted(state) if self.key in ("*", name)], -1))
        joined = tf.concat(parts, -1) if self.combine == "concat" else tf.add_n(parts)
        if joined.shape[-1] != plan.output.dim:
            raise OptionError("n_out", f"is {plan.output.dim}, but the state has {joined.shape[-1]} features.")
        return joined
