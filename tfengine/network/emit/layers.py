"""Add one layer to the graph: its input, its stages, and the checks of what it returns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.extra_axes import fold_beam, unfold_beam, with_extra_axes
from tfengine.network.emit.layer_inputs import emit_input
from tfengine.network.emit.loop_masks import without_masked_labels
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import LayerNode, step_dim
from tfengine.network.plan.padding import mixes_lengths
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.network.protocol.contexts import Beam, EmitContext, InferContext
from tfengine.network.protocol.layer import AnyLayer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding, zero_padding
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import logits_of, move_with_logits, with_logits
from tfengine.network.protocol.search import LabelChooser, PicksHypothesis
from tfengine.network.user_code.random_ops import stateless_noise
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def op_scope(path: str) -> str:
    """Return the prefix of the names of a layer's ops."""
    return "layer." + re.sub(r"[^A-Za-z0-9_.]", "_", path.replace("/", "."))


def emit_layer(node: LayerNode, values: Values) -> Tensor:
    """Return the layer's output, with an extra axis in front if it is in a search or was hoisted out of its loop."""
    parsed = node.parsed
    inputs = [without_masked_labels(values.outputs[path], node, values) for path in parsed.inputs]
    if finished := _finished_beam(node, values):
        return _emit_after_search(node, inputs, values, finished)
    if beam := values.beam:
        if node.plan.steps and node.plan.folds_beam:
            return _emit_with_folded_state(node, inputs, values, beam)
        if node.plan.steps or isinstance(parsed.layer, LabelChooser):
            return _emit_stages(node, inputs, values, extra=[beam.dim], beam=beam)
        if any(beam.dim in x.dims for x in inputs):
            return _emit_for_hypotheses(node, inputs, values, beam)
    is_hoisted = len(parsed.loops) > values.build.depth
    if is_hoisted:
        steps = step_dim(parsed.loops[-1])
        if node.plan.steps:
            return _emit_as_sequence(node, inputs, values, steps)
        if node.plan.differs_by_step or any(steps in x.dims for x in inputs):
            return _emit_stages(node, inputs, values, extra=[steps])
    return _emit_stages(node, inputs, values)


def _finished_beam(node: LayerNode, values: Values) -> Beam | None:
    """Return the beam of the finished search whose hypotheses the layer reads, if it reads any."""
    beams = [values.beam_of[path] for path in node.parsed.needs if path in values.beam_of]
    if not beams:
        return None
    if len({beam.dim for beam in beams}) > 1 or node.parsed.loops:
        raise UserError('gets the hypotheses of a search that it cannot follow. Put a "decide" layer in between.')
    return beams[0]


def _emit_after_search(node: LayerNode, inputs: list[Tensor], values: Values, beam: Beam) -> Tensor:
    """Emit a layer on a batch that holds all hypotheses. Inputs from outside the search are repeated for each."""
    inputs = [
        x if path in values.beam_of else fold_beam(x, beam, values.build.scope)
        for path, x in zip(node.parsed.inputs, inputs, strict=True)
    ]
    if isinstance(node.layer, PicksHypothesis) or node.plan.unfolds_beam:
        return _emit_stages(node, inputs, values, beam=beam)
    values.beam_of[node.parsed.path] = beam
    return _emit_stages(node, inputs, values, beam=beam, scope=beam.scope)


def _emit_for_hypotheses(node: LayerNode, inputs: list[Tensor], values: Values, beam: Beam) -> Tensor:
    """Emit a layer in a step of a search. If it takes no beam axis, that is merged into the batch axis for it."""
    if node.takes_extra_axes and not any(stage.plan.folds_beam for stage in node.stages):
        return _emit_stages(node, inputs, values, extra=[beam.dim], beam=beam)
    scope = values.build.scope
    output = _emit_stages(node, [fold_beam(x, beam, scope) for x in inputs], values, scope=beam.scope)
    _define_new_dims(node, scope)
    return scope.bind(with_extra_axes(node.output, [beam.dim]), unfold_beam(output, beam, scope))


def _emit_with_folded_state(node: LayerNode, inputs: list[Tensor], values: Values, beam: Beam) -> Tensor:
    """Emit a layer in a step of a search, with the beam merged into the batch axis of its inputs and of its state."""
    state, leading = values.states[node.parsed.path], [values.build.scope.size(dim) for dim in (beam.dim, batch_dim)]
    state.update({name: tf.reshape(raw, [leading[0] * leading[1], *shape_of(raw)[2:]]) for name, raw in state.items()})
    output = _emit_for_hypotheses(node, inputs, values, beam)
    state.update({name: tf.reshape(raw, [*leading, *shape_of(raw)[1:]]) for name, raw in state.items()})
    return output


def _emit_as_sequence(node: LayerNode, inputs: list[Tensor], values: Values, steps: Dim) -> Tensor:
    """Emit a hoisted layer with state: plan it again, with the loop's steps as its time axis."""
    layer, sources = node.parsed.layer, inputs[: len(node.parsed.sources)]
    x = emit_input(node, sources, [steps], values, values.build)
    x = x.with_dims(x.dims, time_dim=steps).with_value(x.raw_tensor)
    ctx = values.context(node, skips_padding=node.parsed.path in values.plan.free_of_padding)
    outside_loop = InferContext(
        path=ctx.path,
        behavior_version=ctx.behavior_version,
        batch_invariant=ctx.batch_invariant,
        refs=ctx.refs,
        dialect=ctx.dialect,
        requested_dim=node.requested_dim,
        hoisted_steps=steps,
    )
    output = _emit_stage(layer, layer.infer(x.copy_template(), outside_loop), x, ctx)
    raw = arrange(output.raw_tensor, output.dims, with_extra_axes(node.plan.output, [steps]).dims)
    return ctx.bind(with_extra_axes(node.output, [steps]), raw)


def _emit_stages(
    node: LayerNode,
    inputs: list[Tensor],
    values: Values,
    *,
    extra: Sequence[Dim] = (),
    beam: Beam | None = None,
    scope: LengthScope | None = None,
) -> Tensor:
    """Emit the layer's input and stages, with the axes `extra` in front.

    `inputs` are its sources and then its references. `scope` has their lengths, if their batch axis holds a beam.
    """
    parsed, network = node.parsed, values.plan
    build: Build = replace(values.build, scope=scope) if scope else values.build
    if build.arithmetic.quantizes and parsed.path in network.unquantized:
        build = replace(build, arithmetic=replace(build.arithmetic, quantizes=False))
    sources, refs = inputs[: len(parsed.sources)], inputs[len(parsed.sources) :]
    if network.settings.batch_invariant and mixes_lengths(node, network.outputs):
        sources = [x.with_value(zero_padding(x, x.without(extra).dims)) for x in sources]
    ctx = values.context(
        node,
        build=build,
        refs=dict(zip(parsed.refs, refs, strict=True)),
        beam=beam,
        skips_padding=parsed.path in network.free_of_padding,
        running=values.running,
        state=values.states.setdefault(parsed.path, {}),
        shared_state=values.shared_states.get(parsed.path, {}),
        keeps_state=parsed.path in network.exposed_states,
        source_states=[values.states.get(path, {}) for path in parsed.sources],
    )
    x: Any = emit_input(node, sources, extra, values, build) if node.input else sources
    if parsed.loss and parsed.loss.needs_input:
        values.loss_inputs[parsed.path] = x
    _define_new_dims(node, build.scope)
    for layer, plan in node.stages:
        x = _emit_stage(layer, replace(plan, output=with_extra_axes(plan.output, extra)), x, ctx)
        ctx = ctx.on_batch(plan.batch)
    raw = x.raw_tensor
    if network.settings.checks_numerics and raw.dtype.is_floating:
        raw = _check_numerics(x)
    return ctx.bind(with_extra_axes(node.output, extra), raw)


def _define_new_dims(node: LayerNode, scope: LengthScope) -> None:
    """Give lengths to the dynamic Dims that the user named for the layer's output."""
    for stage in node.stages:
        for dim, derived in stage.plan.new_dims.items():
            scope.define(dim, scope.lengths(derived), scope.size(derived))


def _check_numerics(x: Tensor) -> Raw:
    """Return the value of `x`, behind an op that fails the step if a valid frame is inf or NaN."""
    valid = fill_padding(x, 0) if batch_dim in x.dims else x.raw_tensor
    with tf.control_dependencies([tf.debugging.check_numerics(valid, "the output is not finite")]):
        return move_with_logits(x.raw_tensor, tf.identity, x.dims, x.dims)


def _emit_stage(layer: AnyLayer, plan: Plan, x: Tensor | list[Tensor], ctx: EmitContext) -> Tensor:
    """Call the layer's `emit`. If that is users' code, guard against its reading padding or mixing sequences."""
    if not layer.runs_users_code:
        return ctx.on_batch(plan.batch).bind(plan.output, _emit_and_check(layer, plan, x, ctx))
    single_input = x if isinstance(x, Tensor) else None
    needs_whole_batch = plan.steps or isinstance(layer, LabelChooser | PicksHypothesis | ReadsState)
    if needs_whole_batch or layer.ignores_padding(plan, single_input):
        with stateless_noise(ctx):
            return ctx.bind(plan.output, _emit_and_check(layer, plan, x, ctx))
    sources = [x] if isinstance(x, Tensor) else x

    def compute(inputs: list[Tensor], inner_ctx: EmitContext) -> Raw:
        refs = dict(zip(ctx.refs, inputs[len(sources) :], strict=True))
        layer_input = inputs[0] if single_input else inputs[: len(sources)]
        return _emit_and_check(layer, plan, layer_input, replace(inner_ctx, refs=refs))

    return ctx.bind(plan.output, ctx.run_user_code(compute, [*sources, *ctx.refs.values()], plan.output))


def _emit_and_check(layer: AnyLayer, plan: Plan, x: Any, ctx: EmitContext) -> Raw:
    """Return the result of the layer's `emit`, after comparing its type and shape with the plan."""
    raw = layer.emit(plan, x, ctx)
    raw = tf.convert_to_tensor(raw.raw_tensor if isinstance(raw, Tensor) else raw)
    if raw.dtype.name != plan.output.dtype or not raw.shape.is_compatible_with(plan.output.batch_shape):
        raise UserError(f"emit gave {raw.shape} {raw.dtype.name}, but infer stated {plan.output.describe()}.")
    raw.set_shape(plan.output.batch_shape)
    input_logits = logits_of(x.raw_tensor) if plan.rearranges else None
    if input_logits and not logits_of(raw):
        rearranged = layer.emit(plan, x.with_value(input_logits.raw), ctx)
        with_logits(raw, input_logits.with_axes(rearranged, x.dims, plan.output.dims))
    if logits := logits_of(raw):
        logits.raw.set_shape(plan.output.batch_shape)
    return raw
