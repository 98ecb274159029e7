"""Stage three: add a planned network to the default TensorFlow graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network import crossings
from tfengine.network.beams import Beam
from tfengine.network.contexts import Build, SequenceReport
from tfengine.network.layer_emission import Values, op_scope
from tfengine.network.lengths import LengthScope
from tfengine.network.loops import LoopEmitter
from tfengine.network.loss import LossSums
from tfengine.network.names import DATA_PREFIX
from tfengine.network.nodes import Node, blame
from tfengine.network.planning import NetworkPlan
from tfengine.network.scheduling import Body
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
class Emitted:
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


def make_placeholders(plan: NetworkPlan) -> TensorDict:
    """The keys that the network reads, each holding a placeholder for its values and for its lengths."""
    inputs = TensorDict()
    for key in plan.data_keys:
        x, placeholder = plan.extern_data[key], tf.compat.v1.placeholder
        lengths = {dim: placeholder(tf.int32, [None]) for dim in x.dynamic_dims}
        inputs[key] = x.with_value(placeholder(x.dtype, x.batch_shape), lengths)
    return inputs


def emit_network(
    plan: NetworkPlan, inputs: TensorDict, variables: Mapping[str, Raw], *, training: bool, seed: int, step: Raw
) -> Emitted:
    """`variables` holds the value of each variable. `seed` and `step`, an int64 scalar, decide all randomness."""
    build = Build(training=training, seed=seed, step=step, scope=LengthScope(inputs.values()), variables=variables)
    values = _emit_nodes(plan, inputs, build)
    losses, normalizers, terms = {}, {}, []
    for node in plan.loss_nodes:
        path, loss, name = node.parsed.path, node.parsed.loss, node.parsed.path.removesuffix(":all")
        assert loss
        with blame(path, node.parsed.label), tf.name_scope(op_scope(path)):
            output, target = values.outputs[path], values.outputs[node.parsed.target or path]
            sums = losses[name] = loss.emit(output, target, values.context(node))
        if sums.value is not None and loss.scale:
            if loss.use_normalized_loss:
                normalizers[name] = tf.maximum(sums.count, 1.0)
            terms.append(sums.value * (loss.scale / normalizers.get(name, 1.0)))
    if plan.scored_search:
        searched = _emit_nodes(plan.scored_search, inputs, replace(build, scope=LengthScope(inputs.values())))
        losses |= _search_errors(plan, searched, values)
    objective = tf.add_n(terms) if terms else None
    return Emitted(values.outputs, values.beam_of, losses, objective, normalizers, build.assignments, build.reports)


def _emit_nodes(plan: NetworkPlan, inputs: TensorDict, build: Build) -> Values:
    values = Values(plan, build, {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in inputs.items()})
    for item in plan.order:
        _emit_item(item, values)
    return values


def _search_errors(plan: NetworkPlan, searched: Values, forced: Values) -> dict[str, LossSums]:
    errors = {}
    for node in plan.loss_nodes:
        path, loss = node.parsed.path, node.parsed.loss
        if (
            loss
            and path in searched.outputs
            and loss.loss_class == "edit_distance"
            and not node.parsed.common.loss_only_on_non_search
        ):
            with blame(path, node.parsed.label), tf.name_scope(op_scope(path)):
                if path in searched.beam_of:
                    raise UserError('has several hypotheses. Put the loss on a "decide" layer.')
                target = forced.outputs[node.parsed.target or path]
                errors[f"extra.search:{path}"] = loss.emit(searched.outputs[path], target, searched.context(node))
    return errors


def _emit_item(item: str | Body, values: Values) -> None:
    if isinstance(item, Body):
        with blame(item.loop, "rec"), tf.name_scope(op_scope(item.loop)):
            LoopEmitter(item, values, _emit_item).emit()
        return
    node = values.plan.nodes[item]
    sources = [values.outputs[path] for path in node.parsed.sources]
    with blame(item, node.parsed.label, sources), tf.name_scope(op_scope(item)):
        values.outputs[item] = _EMITTERS[node.parsed.kind](node, values)
