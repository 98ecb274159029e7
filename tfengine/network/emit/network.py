"""Stage three: add a planned network to the default TensorFlow graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.emit import loop_borders as crossings
from tfengine.network.emit.extra_axes import fold
from tfengine.network.emit.layers import Values, op_scope
from tfengine.network.emit.loops import LoopEmitter
from tfengine.network.plan.names import DATA_PREFIX
from tfengine.network.plan.nodes import Node, errors_in_layer
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.plan.scheduling import LoopBody
from tfengine.network.protocol.build import Build, Dump, SequenceReport
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.network.user_code.per_sequence import run_user_code
from tfengine.tensor import Tensor, TensorDict
from tfengine.tensor.tensor import Raw

_EMITTERS: dict[str, Callable[[Node, Values], Tensor]] = {
    "layer": lambda node, values: values.emit_layer(node),
    "loop": crossings.begin_loop,
    "step": crossings.along_steps,
    "prev": crossings.shifted,
    "stack": crossings.stacked,
}


@dataclass(frozen=True)
class EmittedNetwork:
    """A network in a graph, for training or for evaluation."""

    outputs: Mapping[str, Tensor]
    beams: Mapping[str, Beam]
    """The outputs whose batch axis holds the hypotheses of a search."""
    losses: Mapping[str, LossSums]
    objective: Raw | None
    """The weighted sum of the losses, without L2."""
    normalizers: Mapping[str, Raw]
    """What each normalised loss is divided by. Ranks feed these with the count of all their batches."""
    assignments: Mapping[str, Raw]
    """New values of the variables that are not trained."""
    reports: list[SequenceReport]
    dumps: list[Dump]
    batch_states: list[tuple[Raw, Raw]]
    attention: Mapping[str, Raw]
    arithmetic: Arithmetic


def make_placeholders(plan: NetworkPlan) -> TensorDict:
    """The keys that the network reads, each holding a placeholder for its values and for its lengths."""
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
    """`variables` holds the value of each variable. `seed` and `step`, an int64 scalar, decide all randomness."""
    build = Build(
        training=training,
        seed=seed,
        step=step,
        scope=LengthScope(inputs.values()),
        variables=variables,
        run_user_code=run_user_code,
        arithmetic=arithmetic or Arithmetic(),
        sum_over_ranks=sum_over_ranks,
    )
    values = Values(plan, build, {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in inputs.items()})
    for item in plan.order:
        _emit_item(item, values)
    losses, normalizers, terms = {}, {}, []
    for name, node in plan.losses.items():
        path, loss = node.parsed.path, node.parsed.loss
        assert loss
        with errors_in_layer(path, node.parsed.class_name), tf.name_scope(op_scope(path)):
            sums = losses[name] = _emit_loss(loss, node, values)
        if sums.value is not None and loss.scale:
            if loss.use_normalized_loss:
                normalizers[name] = tf.maximum(sums.count, 1.0)
            terms.append(sums.value * (loss.scale / normalizers.get(name, 1.0)))
    objective = tf.add_n(terms) if terms else None
    return EmittedNetwork(
        values.outputs,
        values.beam_of,
        losses,
        objective,
        normalizers,
        build.assignments,
        build.reports,
        build.dumps,
        build.batch_states,
        build.attention,
        build.arithmetic,
    )


def _emit_loss(loss: Loss, node: Node, values: Values) -> LossSums:
    path = node.parsed.path
    output, target, beam = values.outputs[path], values.outputs[node.parsed.target or path], values.beam_of.get(path)
    if beam and not loss.takes_beam:
        raise UserError('has several hypotheses. Put the loss on a "decide" layer.')
    if loss.takes_beam and not beam:
        raise OptionError("loss", 'needs the hypotheses of a search, such as "from": "extra.search:output".')
    if beam:
        target = fold(target, beam.dim, values.build.scope, beam.scope)
    owner = values.plan.nodes[node.parsed.sources[0]] if node.parsed.kind == "stack" else node
    refs = {}
    if loss.needs_input:
        if (x := values.loss_inputs.get(owner.parsed.path)) is None:
            raise OptionError("loss", "needs the layer's input on whole sequences. Move the layer out of the loop.")
        is_stacked = owner is not node
        refs["input"] = (
            values.context(node).bind(x.replacing({x.dims[0]: output.dims[0]}), x.raw_tensor) if is_stacked else x
        )
    return loss.emit(output, target, values.context(owner, beam=beam, refs=refs))


def _emit_item(item: str | LoopBody, values: Values) -> None:
    if isinstance(item, LoopBody):
        with errors_in_layer(item.loop, "rec"), tf.name_scope(op_scope(item.loop)):
            LoopEmitter(item, values, _emit_item).emit()
        return
    node = values.plan.nodes[item]
    sources = [values.outputs[path] for path in node.parsed.sources]
    with errors_in_layer(item, node.parsed.class_name, sources), tf.name_scope(op_scope(item)):
        values.outputs[item] = _EMITTERS[node.parsed.kind](node, values)
