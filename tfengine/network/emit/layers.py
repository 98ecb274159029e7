"""Add one layer to the graph: its input, its stages, and the checks of what it returns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import fold, lifted, unfold
from tfengine.network.emit.layer_inputs import drop, join
from tfengine.network.plan.layer_inputs import dropout_dims
from tfengine.network.plan.nodes import Node, step_dim
from tfengine.network.plan.padding import mixes_lengths
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.network.protocol.contexts import Beam, EmitContext, InferContext
from tfengine.network.protocol.layer import AnyLayer, Plan
from tfengine.network.protocol.layout import arrange, broadcast, fill_padding, zero_padding
from tfengine.network.protocol.logits import logits_of, move_with_logits, with_logits
from tfengine.network.protocol.search import LabelChooser, PicksHypothesis
from tfengine.network.user_code.per_sequence import run_user_code
from tfengine.network.user_code.random_ops import stateless_noise
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw

State = dict[str, Raw]


def op_scope(path: str) -> str:
    """The prefix of the names of a layer's ops."""
    return "layer." + re.sub(r"[^A-Za-z0-9_.]", "_", path.replace("/", "."))


@dataclass
class Values:
    """The values and states computed so far, in the whole network or in one step of a loop."""

    plan: NetworkPlan
    build: Build
    outputs: dict[str, Tensor]
    states: dict[str, State] = field(default_factory=dict)
    shared_states: dict[str, State] = field(default_factory=dict)
    beam: Beam | None = None
    """Within a step of a search."""
    running: Tensor | None = None
    """Within a step, which sequences or hypotheses have not ended."""
    beam_of: dict[str, Beam] = field(default_factory=dict)
    """After a search, the nodes whose batch axis holds its hypotheses."""
    loss_inputs: dict[str, Tensor] = field(default_factory=dict)
    """The inputs of the layers whose loss needs them."""
    _inputs: dict[Any, Raw] = field(default_factory=dict)

    def context(self, node: Node, **fields: Any) -> EmitContext:
        path, settings = node.parsed.path, self.plan.settings
        names = {name: self.plan.variable_name(path, name) for name in node.params}
        fields.setdefault("build", self.build)
        fields.setdefault(
            "refs", {role: self.outputs[other] for role, other in node.parsed.refs.items() if other in self.outputs}
        )
        return EmitContext(
            path=path,
            behavior_version=settings.behavior_version,
            batch_invariant=settings.batch_invariant,
            dialect=self.plan.dialect,
            params={name: self.build.variables[full_name] for name, full_name in names.items()},
            variable_names=names,
            is_frozen=self.plan.is_frozen(path),
            **fields,
        )

    def emit_layer(self, node: Node) -> Tensor:
        parsed = node.parsed
        inputs = [self.outputs[path] for path in (*parsed.sources, *parsed.refs.values())]
        if beam := self._finished_beam(node):
            is_folded = [path in self.beam_of for path in (*parsed.sources, *parsed.refs.values())]
            inputs = [
                x if done else fold(x, beam.dim, self.build.scope, beam.scope)
                for x, done in zip(inputs, is_folded, strict=True)
            ]
            if isinstance(parsed.layer, PicksHypothesis):
                return self._emit(node, inputs, (), self.build, beam)
            self.beam_of[parsed.path] = beam
            return self._emit(node, inputs, (), replace(self.build, scope=beam.scope), beam)
        if beam := self.beam:
            if node.steps or isinstance(parsed.layer, LabelChooser):
                return self._emit(node, inputs, (beam.dim,), self.build, beam)
            if any(beam.dim in x.dims for x in inputs):
                return self._emit_for_hypotheses(node, inputs, beam)
        steps = step_dim(parsed.loops[-1]) if len(parsed.loops) > self.build.depth else None
        if steps and node.steps:
            return self._emit_as_sequence(node, inputs, steps)
        return self._emit(
            node, inputs, [steps] if steps and any(steps in x.dims for x in inputs) else (), self.build, None
        )

    def _finished_beam(self, node: Node) -> Beam | None:
        beams = {self.beam_of[path].dim: self.beam_of[path] for path in node.parsed.needs if path in self.beam_of}
        if len(beams) > 1 or (beams and node.parsed.loops):
            raise UserError('gets the hypotheses of a search that it cannot follow. Put a "decide" layer in between.')
        return next(iter(beams.values()), None)

    def _emit_for_hypotheses(self, node: Node, inputs: list[Tensor], beam: Beam) -> Tensor:
        if node.takes_extra_axes and not any(plan.folds_beam for _, plan in node.stages):
            return self._emit(node, inputs, (beam.dim,), self.build, beam)
        scope = self.build.scope
        folded = [fold(x, beam.dim, scope, beam.scope) for x in inputs]
        output = self._emit(node, folded, (), replace(self.build, scope=beam.scope), None)
        _define_new_dims(node.stages, scope)
        return scope.bind(lifted(node.output, [beam.dim]), unfold(output, beam.dim, scope))

    def _emit_as_sequence(self, node: Node, inputs: list[Tensor], steps: Dim) -> Tensor:
        """A layer with state that has left its loop is the same layer on a time axis."""
        assert node.input and node.parsed.layer
        layer, count = node.parsed.layer, len(node.parsed.sources)
        x = self._input(node, inputs[:count], [steps], self.build)
        x = x.with_dims(x.dims, time_dim=steps).with_value(x.raw_tensor)
        ctx = self.context(node)
        as_sequence = InferContext(
            path=ctx.path,
            behavior_version=ctx.behavior_version,
            batch_invariant=ctx.batch_invariant,
            refs=ctx.refs,
            dialect=ctx.dialect,
            requested_dim=node.requested_dim,
        )
        plan = layer.infer(x.copy_template(), as_sequence)
        output, spec = _emit_stage(layer, plan, x, ctx), lifted(node.output, [steps])
        order = lifted(node.stages[0][1].output, [steps]).dims
        return self.build.scope.bind(spec, arrange(output.raw_tensor, output.dims, order))

    def _emit(self, node: Node, inputs: list[Tensor], extra: Sequence[Dim], build: Build, beam: Beam | None) -> Tensor:
        parsed, count = node.parsed, len(node.parsed.sources)
        sources = inputs[:count]
        if self.plan.settings.batch_invariant and mixes_lengths(node, self.plan.outputs):
            sources = [x.with_value(zero_padding(x, x.without(extra).dims)) for x in sources]
        ctx = self.context(
            node,
            build=build,
            refs=dict(zip(parsed.refs, inputs[count:], strict=True)),
            beam=beam,
            skips_padding=parsed.path in self.plan.free_of_padding,
            running=self.running,
            state=self.states.setdefault(parsed.path, {}),
            shared_state=self.shared_states.get(parsed.path, {}),
            keeps_state=parsed.path in self.plan.state_readers,
            source_states=[self.states.get(path, {}) for path in parsed.sources],
        )
        x: Any = self._input(node, sources, extra, build) if node.input else sources
        if parsed.loss and parsed.loss.needs_input:
            self.loss_inputs[parsed.path] = x
        _define_new_dims(node.stages, build.scope)
        for layer, plan in node.stages:
            x = _emit_stage(layer, replace(plan, output=lifted(plan.output, extra)), x, ctx)
        raw = x.raw_tensor
        if self.plan.settings.checks_numerics and raw.dtype.is_floating:
            raw = _after_check(x)
        return ctx.bind(lifted(node.output, extra), raw)

    def _input(self, node: Node, sources: list[Tensor], extra: Sequence[Dim], build: Build) -> Tensor:
        """The two directions of an LSTM, say, read the same input. It is made once."""
        assert node.input
        options, spec = node.parsed.input_options, lifted(node.input, extra)
        key = (*(x.raw_tensor.ref() for x in sources), *extra)
        if key not in self._inputs:
            self._inputs[key] = (
                join(sources, spec, build) if len(sources) > 1 else broadcast(sources[0], spec, build.scope).raw_tensor
            )
        x = build.scope.bind(spec, self._inputs[key])
        if not options.dropout or not (build.training or options.dropout_on_forward):
            return x
        dims = dropout_dims(node.input, options)
        dims += tuple(extra) if batch_dim in dims else ()  # a mask that differs between sequences does between steps
        if (key, options.dropout, dims) not in self._inputs:
            self._inputs[key, options.dropout, dims] = drop(x, options.dropout, dims, build)
        return x.with_value(self._inputs[key, options.dropout, dims])


def _after_check(x: Tensor) -> Raw:
    """The value, once all its valid frames are known to be finite."""
    valid = fill_padding(x, 0) if batch_dim in x.dims else x.raw_tensor
    with tf.control_dependencies([tf.debugging.check_numerics(valid, "the output is not finite")]):
        return move_with_logits(x.raw_tensor, tf.identity, x.dims, x.dims)


def _define_new_dims(stages: Sequence[tuple[AnyLayer, Plan]], scope: Any) -> None:
    for _, plan in stages:
        for dim, formula in plan.new_dims.items():
            scope.define(dim, scope.lengths(formula), scope.size(formula))


def _emit_stage(layer: AnyLayer, plan: Plan, x: Tensor | list[Tensor], ctx: EmitContext) -> Tensor:
    if not layer.runs_users_code:
        return ctx.bind(plan.output, _checked(layer, plan, x, ctx))
    sources, single = ([x], x) if isinstance(x, Tensor) else (x, None)
    if (
        plan.steps
        or isinstance(layer, LabelChooser | PicksHypothesis | ReadsState)
        or layer.ignores_padding(plan, single)
    ):
        with stateless_noise(ctx):
            return ctx.bind(plan.output, _checked(layer, plan, x, ctx))

    def compute(inputs: list[Tensor], within: EmitContext) -> Raw:
        refs = dict(zip(ctx.refs, inputs[len(sources) :], strict=True))
        return _checked(layer, plan, inputs[0] if single else inputs[: len(sources)], replace(within, refs=refs))

    return ctx.bind(plan.output, run_user_code(compute, [*sources, *ctx.refs.values()], plan.output, ctx))


def _checked(layer: AnyLayer, plan: Plan, x: Any, ctx: EmitContext) -> Raw:
    raw = layer.emit(plan, x, ctx)
    raw = tf.convert_to_tensor(raw.raw_tensor if isinstance(raw, Tensor) else raw)
    if raw.dtype.name != plan.output.dtype or not raw.shape.is_compatible_with(plan.output.batch_shape):
        raise UserError(f"emit gave {raw.shape} {raw.dtype.name}, but infer stated {plan.output.describe()}.")
    raw.set_shape(plan.output.batch_shape)
    if plan.rearranges and (logits := logits_of(x.raw_tensor)) and not logits_of(raw):
        with_logits(raw, logits.moved(layer.emit(plan, x.with_value(logits.raw), ctx), x.dims, plan.output.dims))
    if logits := logits_of(raw):
        logits.raw.set_shape(plan.output.batch_shape)
    return raw
