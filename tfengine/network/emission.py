"""Stage three: add a planned network to the default TensorFlow graph."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.contexts import Build, EmitContext, SequenceReport
from tfengine.network.inference import NetworkPlan, Node
from tfengine.network.inputs import drop, dropout_dims, join
from tfengine.network.layout import fill_padding
from tfengine.network.lengths import LengthScope
from tfengine.network.loss import LossSums
from tfengine.network.names import DATA_PREFIX
from tfengine.network.parsing import blame
from tfengine.tensor import Tensor, TensorDict
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class Emitted:
    """A network in a graph, for training or for evaluation."""

    outputs: Mapping[str, Tensor]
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


def op_scope(path: str) -> str:
    """The prefix of the names of a layer's ops."""
    return "layer." + re.sub(r"[^A-Za-z0-9_.]", "_", path.replace("/", "."))


def emit_network(
    plan: NetworkPlan, inputs: TensorDict, variables: Mapping[str, Raw], *, training: bool, seed: int, step: Raw
) -> Emitted:
    """`variables` holds the value of each variable. `seed` and `step`, an int64 scalar, decide all randomness."""
    build = Build(training=training, seed=seed, step=step, scope=LengthScope(inputs.values()))
    outputs = {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in inputs.items()}
    shared_inputs: dict[Any, Raw] = {}
    losses, normalizers, terms = {}, {}, []
    for path, node in plan.nodes.items():
        names = {name: node.variable_name(name) for name in node.params}
        ctx = EmitContext(
            path=path,
            behavior_version=plan.settings.behavior_version,
            batch_invariant=plan.settings.batch_invariant,
            build=build,
            params={name: variables[full_name] for name, full_name in names.items()},
            variable_names=names,
        )
        sources = [outputs[source] for source in node.parsed.sources]
        if plan.settings.batch_invariant and not node.parsed.layer.only_copies:
            sources = [_with_clean_padding(x, shared_inputs) for x in sources]
        with blame(path, node.parsed.layer.layer_class, sources), tf.name_scope(op_scope(path)):
            x = _emit_input(node, node.input, sources, build, shared_inputs) if node.input else sources
            output = outputs[path] = _emit_stages(node, x, ctx)
            if plan.with_losses and (loss := node.parsed.loss):
                sums = losses[path] = loss.emit(output, outputs[node.parsed.target or path], ctx)
                if sums.value is not None and loss.scale:
                    if loss.use_normalized_loss:
                        normalizers[path] = tf.maximum(sums.count, 1.0)
                    terms.append(sums.value * (loss.scale / normalizers.get(path, 1.0)))
    objective = tf.add_n(terms) if terms else None
    return Emitted(outputs, losses, objective, normalizers, build.assignments, build.reports)


def _with_clean_padding(x: Tensor, shared: dict[Any, Raw]) -> Tensor:
    """A logarithm or a division can make the padding infinite, and 0 times that would put NaN into gradients."""
    if x.dtype.startswith("float") and x.name not in shared:
        shared[x.name] = fill_padding(x, 0)
    return x.with_value(shared.get(x.name, x.raw_tensor))


def _emit_input(node: Node, spec: Tensor, sources: list[Tensor], build: Build, shared: dict[Any, Raw]) -> Tensor:
    """The two directions of an LSTM, say, read the same input. It is made once."""
    options, key = node.parsed.input_options, tuple(x.raw_tensor.ref() for x in sources)
    if key not in shared:
        shared[key] = join(sources, spec, build)
    x = build.scope.bind(spec, shared[key])
    if not options.dropout or not (build.training or options.dropout_on_forward):
        return x
    dims = dropout_dims(spec, options)
    if (key, options.dropout, dims) not in shared:
        shared[key, options.dropout, dims] = drop(x, options.dropout, dims, build)
    return x.with_value(shared[key, options.dropout, dims])


def _emit_stages(node: Node, x: Any, ctx: EmitContext) -> Tensor:
    for layer, plan in node.stages:
        for dim, formula in plan.new_dims.items():
            ctx.build.scope.define(dim, formula)
        raw = layer.emit(plan, x, ctx)
        raw = tf.convert_to_tensor(raw.raw_tensor if isinstance(raw, Tensor) else raw)
        if raw.dtype.name != plan.output.dtype or not raw.shape.is_compatible_with(plan.output.batch_shape):
            raise UserError(f"emit gave {raw.shape} {raw.dtype.name}, but infer stated {plan.output.describe()}.")
        raw.set_shape(plan.output.batch_shape)
        x = ctx.bind(plan.output, raw)
    return ctx.bind(node.output, x.raw_tensor)
