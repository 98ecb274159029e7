"""Stage four: add a planned network to the default TensorFlow graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.network.emit.adapters import emit_adapted_weights
from tfengine.network.emit.fusion.layers import emit_and_fuse
from tfengine.network.emit.layers import op_scope
from tfengine.network.emit.loops.borders import emit_all_steps, emit_loop_extent, emit_shifted, emit_stack
from tfengine.network.emit.loops.on_beams import beam_for_loop, emit_on_hypotheses
from tfengine.network.emit.loops.while_loop import LoopEmitter
from tfengine.network.emit.losses import emit_loss
from tfengine.network.emit.merged_batches import emit_on_its_batch
from tfengine.network.emit.objective import emit_objective
from tfengine.network.emit.param_noise import emit_noisy_params
from tfengine.network.emit.values import Values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.nodes import LayerNode, Node, ParsedLoop, ParsedPrev, ParsedStack, ParsedStep
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build, Dump, SequenceReport
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.loss import LossSums
from tfengine.network.user_code.per_sequence import run_user_code
from tfengine.tensor import Tensor, TensorDict
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class EmittedNetwork:
    """The ops of a network in a graph, either for training or for evaluation."""

    outputs: Mapping[str, Tensor]
    beams: Mapping[str, Beam]
    """The beam of each output whose batch axis holds the hypotheses of a search."""
    losses: Mapping[str, LossSums]
    objective: Raw | None
    """The weighted sum of the losses, without L2."""
    normalizers: Mapping[str, Raw]
    """What each normalised loss is divided by. Ranks feed these with the count of all their batches."""
    assignments: Mapping[str, Raw]
    """New values of the variables that are not trained."""
    reports: list[SequenceReport]
    dumps: list[Dump]
    effects: list[Raw]
    """The ops that each step has to run, although nothing reads them."""
    batch_states: list[tuple[Raw, Raw]]
    """Placeholders, each with the value that has to be fed to it in the next batch of the pass."""
    attention: Mapping[str, Callable[[], Raw]]
    """By layer, a function for the weights of an attention on whole sequences: [B, heads, queries, keys]."""
    arithmetic: Arithmetic


def make_placeholders(plan: NetworkPlan) -> TensorDict:
    """Return the keys of extern_data that the network reads, with placeholders for their values and lengths."""
    inputs = TensorDict()
    for key in plan.data_keys:
        x, placeholder = plan.extern_data[key], tf.compat.v1.placeholder
        lengths = {dim: placeholder(tf.int32, [None]) for dim in x.dynamic_dims}
        inputs[key] = x.with_value(placeholder(x.dtype, x.batch_shape), lengths)
    return inputs


def emit_network(
    plan: NetworkPlan,
    inputs: TensorDict,
    variables: Mapping[str, Raw],
    *,
    training: bool,
    seed: int,
    step: Raw,
    arithmetic: Arithmetic | None = None,
    sum_over_ranks: Callable[[Raw], Raw] | None = None,
) -> EmittedNetwork:
    """Add the network's layers and losses to the default graph.

    `variables` holds the value of each variable. `seed` and `step`, an int64 scalar, decide all randomness.
    """
    adapted = emit_adapted_weights(plan, variables)
    build = Build(
        training=training,
        seed=seed,
        step=step,
        scope=LengthScope(inputs.values()),
        variables={**variables, **{name: weight.values for name, weight in adapted.items()}},
        adapted=adapted,
        run_user_code=run_user_code,
        arithmetic=arithmetic or Arithmetic(),
        sum_over_ranks=sum_over_ranks,
    )
    if training:
        build.noisy_params.update(emit_noisy_params(plan, build))
    values = Values(plan, build, {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in inputs.items()})
    for item in plan.order:
        _emit_item(item, values)
    losses, normalizers, terms = {}, {}, []
    for name, node in plan.losses.items():
        path, loss = node.parsed.path, node.loss
        assert loss
        with errors_in_layer(path, node.parsed.class_name), tf.name_scope(op_scope(path)):
            sums = losses[name] = emit_loss(loss, node, values)
        if sums.value is not None and loss.scale:
            if loss.use_normalized_loss:
                normalizers[name] = tf.maximum(sums.count, 1.0)
            terms.append(sums.value * (loss.scale / normalizers.get(name, 1.0)))
    return EmittedNetwork(
        outputs=values.outputs,
        beams=values.beam_of,
        losses=losses,
        objective=emit_objective(terms, build),
        normalizers=normalizers,
        assignments=build.assignments,
        reports=build.reports,
        dumps=build.dumps,
        effects=build.effects,
        batch_states=build.batch_states,
        attention=build.attention,
        arithmetic=build.arithmetic,
    )


def _emit_item(item: str | LoopBody, values: Values) -> None:
    """Add one node or one loop to the graph, and its outputs to `values`."""
    emit_on_its_batch(item, values, _emit_on_batch)


def _emit_on_batch(item: str | LoopBody, values: Values) -> None:
    if beam := beam_for_loop(item, values):
        emit_on_hypotheses(item, values, beam, _emit_on_batch)
        return
    if isinstance(item, LoopBody):
        with errors_in_layer(item.loop, "rec"), tf.name_scope(op_scope(item.loop)):
            LoopEmitter(item, values, _emit_item).emit()
        return
    node = values.plan.nodes[item]
    sources = [values.outputs[path] for path in node.parsed.sources]
    with errors_in_layer(item, node.parsed.class_name, sources), tf.name_scope(op_scope(item)):
        values.outputs[item] = _emit_node(node, values)


def _emit_node(node: Node, values: Values) -> Tensor:
    match node.parsed:
        case ParsedLoop() as loop:
            return emit_loop_extent(loop, values)
        case ParsedStep() as step:
            return emit_all_steps(step, values)
        case ParsedPrev() as prev:
            return emit_shifted(prev, values)
        case ParsedStack() as stack:
            return emit_stack(stack, values)
    assert isinstance(node, LayerNode)
    return emit_and_fuse(node, values)
