"""Layers that run a recurrent unit: along a time axis, or one step at a time inside a loop."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError, suggest
from tfengine.layers.linear import input_size, projector, with_features
from tfengine.layers.recurrent.initial_state import (
    KEPT,
    LEARNED,
    StateOption,
    StatePart,
    check_never_reset,
    check_state_layer,
    names_layer,
    split_state,
    state_from_layer,
)
from tfengine.layers.recurrent.unit import Initializers, Unit
from tfengine.layers.recurrent.units import UNITS, NativeLstm, StandardLstm
from tfengine.network.protocol.arithmetic import Frames, LstmWeights, shape_of
from tfengine.network.protocol.capabilities import Cell, HasInitialState, ReadsState, RunsCell, Scan
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.layout import arrange, broadcast, fit_axis
from tfengine.options import check_range, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim, single_step_dim
from tfengine.tensor.axes import Axes, resolve_axes, with_batch_axis
from tfengine.tensor.tensor import Raw

_Plan = Plan[Dim | None]
"""Its details are the axis that the unit runs along, or None for a single step."""


@dataclass(frozen=True, kw_only=True)
class _Recurrent(RunsCell, HasInitialState, Layer[Dim | None]):
    """What `rec` and `rnn_cell` share. On a sequence the output is [T, B, F], with zeros in the padding."""

    makes_features = True
    variable_scope = "rec/"

    unit: str = "lstm"
    unit_opts: Mapping[str, Any] | None = None
    direction: Literal[1, -1] | None = None
    axis: Axes = "T"
    initial_state: StateOption = None
    state: str | Sequence[str] | Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        parts = self._state_parts()
        if self.state is not None and self.initial_state:
            raise OptionError("state", 'replaces "initial_state". Keep one of them.')
        if self.state is not None and not all(map(names_layer, parts.values())):
            raise OptionError("state", "needs the name of a layer for each part.")

    @abstractmethod
    def _initializers(self) -> Initializers: ...

    def references(self) -> dict[str, str]:
        return {name: str(part) for name, part in self._state_parts().items() if names_layer(part)}

    def infer(self, x: Tensor, ctx: InferContext) -> _Plan:
        time, output = self._time_axis(x, ctx), with_features(with_batch_axis(x, 0), ctx.out_dim)
        params = self._unit_params(input_size(x), ctx.out_size)
        feature, steps = output.feature_dim, ctx.in_loop and time is None
        if feature is None or time in (batch_dim, x.feature_dim or batch_dim):
            raise UserError("the input needs a feature axis besides the axis that the unit runs along.")
        if time is None:
            if self.direction == -1:
                raise OptionError("direction", "a loop cannot run one of its layers backwards.")
            output = output.with_dims([batch_dim, *output.without([batch_dim, feature]).dims, feature])
        else:
            output = output.with_dims([time, *output.without([time, feature]).dims, feature], time_dim=time)
        state = _state_spec(output, time)
        for name, layer in ctx.refs.items():
            if name in self._state_parts():
                check_state_layer(self._state_option, name, layer, state)
        params |= self._learned_state_params(state, in_loop=steps)
        return Plan(output=output, params=params, details=time, steps=steps, needs_whole_sequences=True)

    def first_state(self, plan: _Plan, ctx: EmitContext) -> dict[str, Raw]:
        if self.state is not None:  # each step reads its state from layers instead
            return dict.fromkeys(self._parse_unit().state_names, _fill(0.0, plan.output, ctx))
        first = self._given_state(plan, ctx)
        if kept := self._kept_parts(ctx):
            store_functions = {}
            for name in kept:
                first[name], store_functions[name] = ctx.from_batch_before(first[name])
            ctx.after_loop("initial_state", functools.partial(_store_state, store_functions))
        return first

    def first_output(self, plan: _Plan, ctx: EmitContext) -> Raw | None:
        if not plan.steps or self.state is not None or not any(self._state_parts().values()):
            return None
        if "h" in self._kept_parts(ctx):
            raise OptionError("initial_state", 'is kept from batch to batch, so "prev:" needs an "initial_output".')
        return self._given_state(plan, ctx)["h"]

    def ignores_padding(self, plan: _Plan, x: Tensor | None) -> bool:
        return True

    def emit(self, plan: _Plan, x: Tensor, ctx: EmitContext) -> Raw:
        return self.emit_with_scan(plan, x, ctx, functools.partial(self._scan, ctx=ctx))

    def emit_with_scan(self, plan: _Plan, x: Tensor, ctx: EmitContext, scan: Scan) -> Raw:
        time, features = plan.details, [] if x.sparse else [x.feature_dim or x.dims[-1]]
        rows = _state_spec(plan.output, time).dims[:-1]
        if time is None:
            return self._emit_step(plan, broadcast(x, x.with_dims([*rows, *features]), ctx), ctx)
        if limit := self._unrolled_steps:
            ctx.report(ctx.lengths(time) > limit, f'has more frames than "max_seq_len", which is {limit}', fatal=True)
        reverse, first = self.direction == -1, self._given_state(plan, ctx)
        if rows == (batch_dim,) and batch_dim in x.dims:
            order = sorted(x.dims, key=lambda dim: dim in features)
            raw = arrange(x.raw_tensor, x.dims, order)
            frames = Frames(raw, ctx.lengths(time), time_major=order[0] == time, reverse=reverse)
            outputs, last = scan(frames, list(first.values()))
        else:  # each position along the other axes is a sequence of its own
            raw = broadcast(x, x.with_dims([time, *rows, *features]), ctx).raw_tensor
            sizes = shape_of(raw)[: len(rows) + 1]
            lengths = tf.broadcast_to(arrange(ctx.lengths(time), [batch_dim], rows), sizes[1:])
            raw = tf.reshape(raw, [sizes[0], tf.size(lengths), *raw.shape[len(sizes) :]])
            frames = Frames(raw, tf.reshape(lengths, [-1]), time_major=True, reverse=reverse)
            outputs, last = scan(frames, [tf.reshape(part, [-1, plan.output.dim]) for part in first.values()])
            outputs = tf.reshape(outputs, [*sizes, plan.output.dim])
            last = [tf.reshape(part, [*sizes[1:], plan.output.dim]) for part in last]
        visible = self._parse_unit().visible_state_names
        ctx.state.update({name: part for name, part in zip(first, last, strict=False) if name in visible})
        return outputs

    def cell(self, ctx: EmitContext) -> Cell:
        unit = self._parse_unit()
        weights = unit.weights(ctx)
        return Cell(
            input_weights=weights.input,
            bias=weights.bias,
            recurrent_weights=weights.recurrent,
            step=lambda x, state: unit.step(x, state, weights.recurrent, ctx.arithmetic.project, ctx),
            is_plain_lstm=unit.is_plain_lstm,
        )

    def _emit_step(self, plan: _Plan, x: Tensor, ctx: EmitContext) -> Raw:
        """Compute one step from `x`, which has the output's axes in the output's order."""
        unit, rows = self._parse_unit(), plan.output.dims[:-1]
        weights, project = ctx.once(lambda: unit.weights(ctx)), projector(x, rows, ctx)
        old = ctx.state if plan.steps and self.state is None else self._given_state(plan, ctx)
        step = ctx.loop_step
        if ctx.running and step is not None and ctx.arithmetic.skips_rows and self._starts_from_zeros(plan, ctx):
            later = ctx.running.with_value(ctx.running.raw_tensor & (step > 0))
            project = projector(x, rows, replace(ctx, running=later))
            projected = project(x.raw_tensor, weights.input) + weights.bias
        else:
            projected = project(x.raw_tensor, weights.input, weights.bias)
        output, parts = unit.step(projected, [old[name] for name in unit.state_names], weights.recurrent, project, ctx)
        new, kept = dict(zip(unit.state_names, parts, strict=True)), self._kept_parts(ctx)
        if kept and not plan.steps:
            raise OptionError("initial_state", "can only be kept by a layer that runs along time, or in a loop.")
        if ctx.running:  # the next batch starts from each sequence's own last state
            for name in kept:
                running = arrange(ctx.running.raw_tensor, ctx.running.dims, plan.output.dims)
                new[name] = tf.where(running, new[name], old[name])
        ctx.state.update(new)
        return output

    def _starts_from_zeros(self, plan: _Plan, ctx: EmitContext) -> bool:
        """Whether both matmuls of the loop's first step multiply constant zeros, so that training can skip them."""
        has_zero_state = plan.steps and self.state is None and not self.initial_state
        return ctx.training and ctx.reads_zeros_at_first and has_zero_state and self._parse_unit().is_plain_lstm

    def _scan(self, frames: Frames, first: list[Raw], *, ctx: EmitContext) -> tuple[Raw, list[Raw]]:
        """Run the unit over `frames`. The last state is left out if the back end's LSTM can run instead."""
        unit = self._parse_unit()
        weights = ctx.once(lambda: unit.weights(ctx))
        if unit.is_plain_lstm and not (self.initial_state or ctx.keeps_state or self._unrolled_steps):
            return ctx.arithmetic.lstm(frames, LstmWeights(*weights), training=ctx.training), []

        def cell(rows: Raw, state: Sequence[Raw], step: Raw) -> tuple[Raw, list[Raw]]:
            return unit.step(rows, state, weights.recurrent, ctx.arithmetic.project, ctx.at_step(step))

        state, store_functions = dict(zip(unit.state_names, first, strict=True)), {}
        for name in self._kept_parts(ctx):
            state[name], store_functions[name] = ctx.from_batch_before(state[name])
        if self._unrolled_steps:
            projected = ctx.arithmetic.project(frames.time_first(), weights.input, weights.bias)
            outputs, last = _unrolled_scan(cell, projected, frames, list(state.values()), self._unrolled_steps)
        else:
            packing, projected = ctx.arithmetic.project_packed(frames, weights.input, weights.bias)
            packed, last = packing.scan(cell, projected, list(state.values()))
            outputs = packing.unpack(packed)
        _store_state(store_functions, dict(zip(state, last, strict=True)))
        return outputs, last

    @property
    def _unrolled_steps(self) -> int | None:
        return None

    def _time_axis(self, x: Tensor, ctx: InferContext) -> Dim | None:
        """Return the axis that the unit runs along, or None if it makes a single step."""
        if self.state is not None:
            if self.axis not in ("T", single_step_dim) and resolve_axes(x, self.axis, missing_ok=True):
                raise OptionError("state", 'is for a single step. Along an axis, use "initial_state".')
            return None
        if self.axis == "T" and x.time_dim is None and self.initial_state is not None:
            return None
        return ctx.recurrent_axis(x, self.axis)

    @property
    def _state_option(self) -> str:
        return "initial_state" if self.state is None else "state"

    def _state_parts(self) -> dict[str, StatePart]:
        """Return where each part of the state comes from. A part that the unit does not show starts from zeros."""
        unit, option = self._parse_unit(), self._state_option
        given = split_state(option, getattr(self, option), unit.visible_state_names)
        return {name: given.get(name, 0.0) for name in unit.state_names}

    def _kept_parts(self, ctx: EmitContext) -> list[str]:
        """Return the parts of the state that pass from batch to batch."""
        parts = self._state_parts()
        for part in parts.values():
            check_never_reset(part, ctx)
        return [name for name, part in parts.items() if part in KEPT]

    def _given_state(self, plan: _Plan, ctx: EmitContext) -> dict[str, Raw]:
        """Return the state that the options give, with zeros for the parts that pass from batch to batch."""
        spec, state = _state_spec(plan.output, plan.details), {}
        for name, part in self._state_parts().items():
            value: Raw = 0.0 if part in KEPT else part
            if part == LEARNED:
                value = arrange(ctx.params[self._learned_name(name)], spec.without([batch_dim]).dims, spec.dims)
            elif names_layer(part):
                value = state_from_layer(self._state_option, name, spec, ctx)
            state[name] = _fill(value, spec, ctx)
        return state

    def _learned_name(self, part: str) -> str:
        return f"initial_{part}" if len(self._parse_unit().visible_state_names) > 1 else "initial_var"

    def _learned_state_params(self, state: Tensor, *, in_loop: bool) -> dict[str, Param]:
        learned = [name for name, part in self._state_parts().items() if part == LEARNED]
        if learned and state.dynamic_dims:
            raise OptionError("initial_state", f'"{LEARNED}" needs a state of a fixed size, found {state.describe()}.')
        shape = [dim.size or 0 for dim in state.without([batch_dim]).dims]
        return {self._learned_name(name): Param(shape, 0.0, belongs_to_loop=in_loop) for name in learned}

    def _unit_params(self, inputs: int, width: int) -> dict[str, Param]:
        return self._parse_unit().params(inputs, width, self._initializers())

    def _unit_class(self) -> type[Unit]:
        if self.unit.lower() not in UNITS:
            raise OptionError("unit", f'"{self.unit}" is unknown or unsupported. {suggest(self.unit, UNITS)}')
        return UNITS[self.unit.lower()]

    def _parse_unit(self) -> Unit:
        return parse_nested("unit_opts", self._unit_class(), self.unit_opts or {})


def _state_spec(output: Tensor, time: Dim | None) -> Tensor:
    """Return the description of each part of the state."""
    return output.without([time]) if time else output


def _fill(value: Raw, spec: Tensor, ctx: EmitContext) -> Raw:
    return tf.ensure_shape(tf.broadcast_to(value, [ctx.size(dim) for dim in spec.dims]), spec.batch_shape)


def _store_state(store_functions: Mapping[str, Callable[[Raw], None]], state: Mapping[str, Raw]) -> None:
    for name, store in store_functions.items():
        store(state[name])


def _unrolled_scan(
    cell: Callable[..., tuple[Raw, list[Raw]]],
    projected: Raw,
    frames: Frames,
    state: list[Raw],
    steps: int,
) -> tuple[Raw, list[Raw]]:
    """Run `cell` over `projected` [T, B, F], with ops of its own for each of `steps` steps. Also return the state."""
    padded = tf.pad(projected[:steps], [[0, tf.maximum(steps - frames.padded_steps(), 0)], [0, 0], [0, 0]])
    inputs, outputs = tf.unstack(padded, steps), {}
    for step in sorted(range(steps), reverse=frames.reverse):
        output, new = cell(inputs[step], state, step)
        runs = (step < frames.lengths)[:, None]
        state = [tf.where(runs, now, old) for now, old in zip(new, state, strict=True)]
        outputs[step] = tf.where(runs, output, 0.0)
    return fit_axis(tf.stack([outputs[step] for step in range(steps)]), 0, frames.padded_steps()), state


@final
@dataclass(frozen=True, kw_only=True)
class RecLayer(_Recurrent):
    """Runs a recurrent `unit` along `axis`, backwards if `direction` is -1. The output is [T, B, n_out].

    If `unit` is a dict of layers, the layer is a loop over them.

    `unit_opts` are the options of the unit. Each position along further axes of the input is a sequence of its own.

    `initial_state` is a number, a layer, "var" for a learned state, or "keep_over_epoch", with which each row starts
    from that row's last state in the previous batch. A dict or a list gives one of these for each of "c" and "h".
    With `state`, which names layers in the same way, the unit makes a single step from that state.

    Without `input_projection`, the input is an LSTM's four gates. With `unroll`, the graph has no loop, but ops for
    each of `max_seq_len` frames.
    """

    layer_class = "rec"

    forward_weights_init: Initializer | None = None
    recurrent_weights_init: Initializer | None = None
    bias_init: Initializer | None = None
    input_projection: bool = True
    unroll: bool = False
    max_seq_len: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self, "max_seq_len", least=1)
        if self.unroll != (self.max_seq_len is not None):
            raise OptionError("max_seq_len", 'goes together with "unroll", unless "unit" is a dict of layers.')

    @property
    def _unrolled_steps(self) -> int | None:
        return self.max_seq_len

    def _unit_params(self, inputs: int, width: int) -> dict[str, Param]:
        params = super()._unit_params(inputs, width)
        if self.input_projection:
            return params
        if self._unit_class() is not NativeLstm or inputs != 4 * width:
            raise OptionError("input_projection", f'False needs the unit "lstm" and an input of {4 * width} features.')
        return {"W_re": params["W_re"]}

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

    `key` selects a part, "c" or "h", by its name or its position. "*", "flat" and None concatenate all parts. A
    sub-network has the state of its layer "output".
    """

    layer_class = "get_last_hidden_state"
    makes_features = takes_extra_axes = True

    key: str | int | None = "*"
    combine: Literal["concat", "add"] = "concat"

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if not sources:
            raise OptionError("from", "is empty. Name a recurrent layer.")
        first = sources[0]
        others = first.without([batch_dim, *filter(None, (first.time_dim, first.feature_dim))])
        rows = [dim for dim in first.dims if dim == batch_dim or dim in others.dims]
        return Plan(output=Tensor(ctx.path, [*rows, ctx.out_dim]))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        parts = [self._select(x, state) for x, state in zip(sources, ctx.source_states, strict=True)]
        joined = tf.concat(parts, -1) if self.combine == "concat" else tf.add_n(parts)
        if joined.shape[-1] != plan.output.dim:
            raise OptionError("n_out", f"is {plan.output.dim}, but the state has {joined.shape[-1]} features.")
        if ctx.keeps_state:
            ctx.state["h"] = joined
        return joined

    def _select(self, x: Tensor, state: Mapping[str, Raw]) -> Raw:
        """Return the parts of one source's state that `key` selects, concatenated."""
        names = sorted(state)
        if isinstance(self.key, int):
            names = names[self.key :][:1]
        elif self.key not in ("*", "flat", None):
            names = [name for name in names if name == self.key]
        if not names:
            raise OptionError("key", f'"{x.name}" has no state "{self.key}". An LSTM has "c" and "h", a GRU "h".')
        return tf.concat([state[name] for name in names], -1)
