"""Stage two: find every layer's axes and parameters, without TensorFlow."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.config.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.contexts import InferContext
from tfengine.network.initializers import parse_initializer
from tfengine.network.inputs import infer_input
from tfengine.network.layer import BaseLayer, Layer, Param, Plan
from tfengine.network.names import DATA_PREFIX, Entry, Scope
from tfengine.network.parsing import ParsedLayer, blame, parse_network
from tfengine.network.registry import Registry
from tfengine.tensor import Dim, Tensor, TensorDict
from tfengine.tensor.dim import DimKind


@dataclass(frozen=True)
class Node:
    """A planned layer. Its stages are the layer itself and then, if it asks for one, a batch norm."""

    parsed: ParsedLayer
    input: Tensor | None
    stages: Sequence[tuple[BaseLayer[Any], Plan]]
    output: Tensor

    @property
    def params(self) -> dict[str, Param]:
        return {name: param for _, plan in self.stages for name, param in plan.params.items()}

    def variable_name(self, param: str) -> str:
        """The name in checkpoints, which is RETURNN's."""
        return "/".join([*map(scope_name, self.parsed.path.split("/")), self.parsed.layer.variable_scope + param])


@dataclass(frozen=True)
class Variable:
    layer: str
    param: Param
    trainable: bool
    l2: float
    device: str | None


@dataclass(frozen=True)
class NetworkPlan:
    """A whole network, with each layer after those that it reads."""

    nodes: Mapping[str, Node]
    extern_data: TensorDict
    settings: NetworkSettings
    output_paths: Mapping[str, str]
    """Where outputs were asked for by name, the path of each one's layer. The plan then has no losses."""

    @property
    def with_losses(self) -> bool:
        return not self.output_paths

    @property
    def variables(self) -> dict[str, Variable]:
        return {
            node.variable_name(name): Variable(
                path, param, param.trainable and node.parsed.trainable, node.parsed.l2, node.parsed.common.param_device
            )
            for path, node in self.nodes.items()
            for name, param in node.params.items()
        }

    @property
    def data_keys(self) -> list[str]:
        """The keys of extern_data that the graph reads."""
        read = {source for node in self.nodes.values() for source in node.parsed.sources}
        read |= {node.parsed.target for node in self.loss_nodes if node.parsed.target}
        return [key for key in self.extern_data if DATA_PREFIX + key in read]

    @property
    def loss_nodes(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.parsed.loss and self.with_losses]

    @property
    def needs_whole_sequences(self) -> bool:
        return (
            self.settings.batch_invariant
            or any(plan.needs_whole_sequences for node in self.nodes.values() for _, plan in node.stages)
            or any(node.parsed.loss and node.parsed.loss.needs_whole_sequences for node in self.loss_nodes)
            or any(node.parsed.in_subnetwork for node in self.nodes.values())  # RETURNN does not look inside
            or any(len(self.extern_data[key].dynamic_dims) != 1 for key in self.data_keys)
        )


def scope_name(name: str) -> str:
    """A layer's name as TensorFlow takes it, spelled as in RETURNN's checkpoints."""
    name = re.sub(r"""[:(){}&+\-*'" ,]""", "__", name.encode("ascii", "ignore").decode())
    return f".{ord(name[0])}.{name[1:]}" if name.startswith("_") else name


def plan_network(
    settings: NetworkSettings, extern_data: TensorDict, registry: Registry, outputs: Sequence[str] | None = None
) -> NetworkPlan:
    """Plan what the named output layers need or, by default, all that training needs."""
    scope = Scope(settings.network or {}, extern_data, settings)
    entries = None if outputs is None else [_output_entry(scope, name) for name in outputs]
    specs = {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in extern_data.items()}
    nodes, owners = {}, dict[str, str]()
    for parsed in parse_network(scope, registry, entries):
        sources = [specs[path] for path in parsed.sources]
        with blame(parsed.path, parsed.layer.layer_class, sources):
            target = specs[parsed.target] if parsed.target else None
            node = nodes[parsed.path] = _infer_layer(parsed, sources, target, settings)
            if parsed.loss and outputs is None:
                parsed.loss.check(node.output, target or node.output)
            for name in map(node.variable_name, node.params):
                if owners.setdefault(name, parsed.path) != parsed.path:
                    raise UserError(f'layer "{owners[name]}" also has a variable "{name}". Rename one of the two.')
        specs[parsed.path] = node.output
    if not nodes:
        raise NetworkError('the network has no layer "output" and no loss. Add one of these to the dict "network".')
    paths = {name: entry.path for name, entry in zip(outputs or (), entries or (), strict=True)}
    return NetworkPlan(nodes, extern_data, settings, paths)


def _output_entry(scope: Scope, name: str) -> Entry:
    try:
        found = scope.find(name)
    except UserError as error:
        raise NetworkError(f"cannot compute the output: {error}") from None
    return found if isinstance(found, Entry) else Entry(name.replace(":", " "), {"class": "copy", "from": name}, scope)


def _infer_layer(parsed: ParsedLayer, sources: list[Tensor], target: Tensor | None, settings: NetworkSettings) -> Node:
    ctx = InferContext(
        path=parsed.path,
        behavior_version=settings.behavior_version,
        batch_invariant=settings.batch_invariant,
        requested_dim=_requested_dim(parsed, target),
        has_out_shape=parsed.common.out_shape is not None,
    )
    x = infer_input(sources, parsed.input_options, ctx) if isinstance(parsed.layer, Layer) else None
    stages = [(parsed.layer, parsed.layer.infer(x or sources, ctx))]
    if parsed.batch_norm:
        stages.append((parsed.batch_norm, parsed.batch_norm.infer(stages[0][1].output, ctx)))
    node = Node(parsed, x, stages, stages[-1][1].output.with_name(parsed.path))
    for param in node.params.values():
        parse_initializer(param.initializer)
    return dataclasses.replace(node, output=_checked_output(node.output, parsed))


def _requested_dim(parsed: ParsedLayer, target: Tensor | None) -> Dim | None:
    common = parsed.common
    if common.out_dim or common.n_out:
        return common.out_dim or Dim.generate(parsed.path, "feature", common.n_out, DimKind.Feature)
    dim = target and parsed.layer.makes_features and (target.sparse_dim or target.feature_dim)
    if not isinstance(dim, Dim):
        return None
    return parsed.loss.output_dim(dim) if parsed.loss else dim


def _checked_output(output: Tensor, parsed: ParsedLayer) -> Tensor:
    """Hold the output against what the options say about it."""
    common = parsed.common
    if common.n_out not in (None, output.dim):
        raise OptionError("n_out", f"is {common.n_out}, but the output is {output.describe()}. Correct or remove it.")
    if common.out_dim and common.out_dim not in (*output.dims, output.sparse_dim):
        if output.feature_dim is None or output.dim != common.out_dim.size:
            raise OptionError("out_dim", f"{common.out_dim} does not fit the output, {output.describe()}.")
        output = output.replacing({output.feature_dim: common.out_dim})
    if common.out_shape is not None and set(common.out_shape) - {output.sparse_dim} != set(output.dims):
        stated = ", ".join(sorted(map(str, common.out_shape)))
        raise OptionError("out_shape", f"is {{{stated}}}, but the output is {output.describe()}.")
    return output
