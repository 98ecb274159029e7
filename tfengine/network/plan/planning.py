"""NetworkPlan: all that is known about a network before there is a graph."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.end_labels import with_end_labels
from tfengine.network.plan.error_collector import ErrorCollector
from tfengine.network.plan.frame_batches import is_recurrent, works_along_time
from tfengine.network.plan.names import DATA_PREFIX, EXTRA, Entry, Scope
from tfengine.network.plan.nodes import Node, errors_in_layer
from tfengine.network.plan.padding import free_of_padding
from tfengine.network.plan.parsing import parse_network, roots_of
from tfengine.network.plan.scheduling import LoopBody, changing_axes, schedule
from tfengine.network.plan.shape_inference import infer_nodes
from tfengine.network.protocol.capabilities import HasSideEffects, ReadsState
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.layer import Param
from tfengine.network.protocol.registry import Registry
from tfengine.tensor import Tensor, TensorDict, batch_dim


@dataclass(frozen=True)
class Variable:
    layer: str
    param: Param
    trainable: bool
    l2: float
    device: str | None


@dataclass(frozen=True)
class NetworkPlan:
    nodes: Mapping[str, Node]
    order: Sequence[str | LoopBody]
    extern_data: TensorDict
    settings: NetworkSettings
    output_paths: Mapping[str, str]
    """Where outputs were asked for by name, the path of each one's node. The plan then has no losses."""
    dialect: Dialect
    reached: frozenset[str]
    """The paths of all nodes that something reads, broken ones too."""
    end_labels: Mapping[str, int]
    unknown_ends: Mapping[str, bool]
    """The keys whose end label matters but was not given, each with whether a layer has assumed one."""

    def variable_name(self, path: str, param: str) -> str:
        """The name in checkpoints, which is RETURNN's."""
        for _ in self.nodes:  # bounded, since two layers may each point to the other
            node = self.nodes[path].parsed
            if not (owner := node.shared_params.get(param, node.shared_params.get("*"))):
                return node.variable_prefix + param
            path = owner
        raise OptionError("reuse_params", f'no layer owns "{param}". Remove the option from one of them.')

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        variables = {}
        for path, node in self.nodes.items():
            for key, param in node.params.items():
                name, parsed = self.variable_name(path, key), node.parsed
                if name == parsed.variable_prefix + key and not (name in variables and parsed.is_copy):
                    trainable = param.trainable and parsed.trainable
                    variables[name] = Variable(path, param, trainable, parsed.l2, parsed.common.param_device)
        return variables

    @functools.cached_property
    def outputs(self) -> dict[str, Tensor]:
        """What each node and each key of extern_data gives, by path."""
        data = {DATA_PREFIX + key: x for key, x in self.extern_data.items()}
        return data | {path: node.output for path, node in self.nodes.items()}

    @functools.cached_property
    def data_keys(self) -> list[str]:
        """The keys of extern_data that the graph reads."""
        read = {need for path in LoopBody("", self.order).paths() for need in self.nodes[path].parsed.needs}
        read |= {node.parsed.target for node in self.losses.values() if node.parsed.target}
        keys = [key for key in self.extern_data if DATA_PREFIX + key in read]
        return keys or list(self.extern_data)[:1]  # a language model that samples still needs the size of the batch

    @functools.cached_property
    def state_readers(self) -> set[str]:
        """The nodes whose state another layer reads."""
        parsed = [node.parsed for node in self.nodes.values()]
        return {source for node in parsed if isinstance(node.layer, ReadsState) for source in node.sources}

    @functools.cached_property
    def free_of_padding(self) -> set[str]:
        return free_of_padding(self.nodes, self.outputs, batch_invariant=self.settings.batch_invariant)

    @functools.cached_property
    def losses(self) -> dict[str, Node]:
        """By the name of their scores. Those of an extra network keep its prefix only where they would clash."""
        nodes = [] if self.output_paths else self.nodes.values()
        by_path = {n.parsed.path.removesuffix(":all"): n for n in nodes if n.parsed.loss and not n.parsed.loops}
        named: dict[str, Node] = {}
        for path, node in by_path.items():
            short = path[extra.end() :] if (extra := EXTRA.match(path)) else path
            named[path if short in by_path or short in named else short] = node
        return named

    @property
    def needs_whole_sequences(self) -> bool:
        """Otherwise batches are filled with frames, regardless of where sequences begin and end."""
        losses = [node.parsed.loss for node in self.losses.values() if node.parsed.loss]
        if (
            any(map(is_recurrent, self.nodes.values()))
            or any(loss.needs_whole_sequences for loss in losses)
            or any(len(self.extern_data[key].dynamic_dims) != 1 for key in self.data_keys)
        ):
            return True
        return self.settings.batch_invariant and (
            any(works_along_time(node, self.outputs) for node in self.nodes.values())
            or any(loss.runs_users_code for loss in losses)
        )

    def is_frozen(self, path: str) -> bool:
        names = [self.variable_name(path, param) for param in self.nodes[path].params]
        owners = [self.variables[name].layer for name in names]
        return not all(self.nodes[layer].parsed.trainable for layer in (path, *owners))


def plan_network(
    settings: NetworkSettings,
    extern_data: TensorDict,
    registry: Registry,
    outputs: Sequence[str] | None = None,
    *,
    search: bool = False,
    faults: ErrorCollector | None = None,
    end_labels: Mapping[str, int] | None = None,
) -> NetworkPlan:
    """Plan what the named output layers need or, by default, all that training needs.

    If `faults` collects and has found any, the plan is incomplete. `end_labels` has, by key of the data, the label
    that ends its sequences, where a vocabulary tells.
    """
    scope, faults = (
        Scope(settings.network or {}, extern_data, settings, registry, search=search),
        faults or ErrorCollector(),
    )
    entries = {name: _output_entry(scope, name) for name in outputs or ()}
    if outputs is None:
        searched = [_output_entry(scope, f"extra.search:{name}") for name in settings.search_train_network_layers or ()]
        roots = [*roots_of(scope, faults), *searched]
    else:
        roots = [*entries.values(), *_entries_with_effects(scope, registry)]
    if not (parsed := parse_network(scope, registry, roots, faults, with_losses=outputs is None)) and not faults.found:
        raise NetworkError('the network has no layer "output" and no loss. Add one of these to the dict "network".')
    end_labels = end_labels or {}
    parsed, unknown_ends = with_end_labels(parsed, end_labels, faults)
    specs = {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in extern_data.items()}
    nodes = infer_nodes(parsed, specs, settings, registry.dialect, faults)
    paths = {name: entry.path for name, entry in entries.items()}
    plan = NetworkPlan(
        nodes, (), extern_data, settings, paths, registry.dialect, frozenset(parsed), end_labels, unknown_ends
    )
    for node in plan.losses.values():
        with (
            faults.noted(),
            errors_in_layer(node.parsed.path, node.parsed.class_name, [specs[path] for path in node.parsed.sources]),
        ):
            _check_loss(node, specs[node.parsed.target or node.parsed.path])
    if len(nodes) < len(parsed):
        return plan
    _check_loops(plan, faults)
    _check_variables(plan, faults)
    computed = list(nodes) if outputs is None else _needed(nodes, [entry.path for entry in roots])
    plan = replace(plan, order=schedule(nodes, computed, changing_axes(nodes, extern_data)))
    if outputs is None:
        _check_recomputation(plan, faults)
    return plan


def _entries_with_effects(scope: Scope, registry: Registry) -> list[Entry]:
    kinds = [name for name, cls in registry.layers.items() if issubclass(cls, HasSideEffects)]
    layers = {name: layer for name, layer in scope.layers.items() if isinstance(layer, Mapping)}
    marked = [name for name in scope.root_names() if layers.get(name, {}).get("class") in kinds]
    return [scope.entry(name) for name in marked if not layers[name].get("only_on_eval")]


def _needed(nodes: Mapping[str, Node], roots: Sequence[str]) -> list[str]:
    """A node that only lends its variables or its size, as a target does in a search, is not computed."""
    found, pending = set[str](), list(roots)
    while pending:
        if (path := pending.pop()) in nodes and path not in found:
            found.add(path)
            node = nodes[path].parsed
            pending += [*node.needs, node.delayed or "", (node.loop.end or "") if node.loop else ""]
    return [path for path in nodes if path in found]


def _check_loops(plan: NetworkPlan, faults: ErrorCollector) -> None:
    for node in plan.nodes.values():
        parsed = node.parsed
        if (parsed.delayed or parsed.holds_output) and node.output.sparse and parsed.common.initial_output is None:
            owner = plan.nodes[parsed.delayed or parsed.path].parsed
            with faults.noted(), errors_in_layer(owner.path, owner.class_name):
                raise OptionError("initial_output", "missing. The first step needs a label to start from, such as 0.")
        if parsed.loop and parsed.loop.end:
            end = plan.nodes[parsed.loop.end]
            with faults.noted(), errors_in_layer(end.parsed.path, end.parsed.class_name):
                if end.output.dtype != "bool" or [dim for dim in end.output.dims if dim.size != 1] != [batch_dim]:
                    raise UserError(f"has to give True or False for each sequence, found {end.output.describe()}.")


def _check_recomputation(plan: NetworkPlan, faults: ErrorCollector) -> None:
    for path in (path for item in plan.order if isinstance(item, LoopBody) for path in item.paths()):
        if (node := plan.nodes[path].parsed).is_recomputed and not node.searching:
            with faults.noted(), errors_in_layer(path, node.class_name):
                raise OptionError("recompute", "is not supported for a layer that has to stay in its loop. Remove it.")


def _check_loss(node: Node, target: Tensor) -> None:
    loss = node.parsed.loss
    assert loss
    if node.parsed.searching and node.parsed.kind == "stack" and not loss.scores_search:
        raise OptionError("loss", 'cannot be taken inside a search. Set "loss_only_on_non_search": True.')
    loss.check(node.output, target)


def _output_entry(scope: Scope, name: str) -> Entry:
    try:
        found = scope.find(name)
    except UserError as error:
        raise NetworkError(f"cannot compute the output: {error}") from None
    return found if isinstance(found, Entry) else Entry(name.replace(":", " "), {"class": "copy", "from": name}, scope)


def _check_variables(plan: NetworkPlan, faults: ErrorCollector) -> None:
    for path, node in plan.nodes.items():
        with faults.noted(), errors_in_layer(path, node.parsed.class_name):
            for key, param in node.params.items():
                name = plan.variable_name(path, key)
                variable = plan.variables.get(name)
                if variable and node.parsed.is_copy and list(variable.param.shape) != list(param.shape):
                    raise UserError(f'shares "{name}" with "{variable.layer}", so both need the same shape.')
                if variable is None or list(variable.param.shape) != list(param.shape):
                    raise OptionError(
                        "reuse_params", f'needs a variable "{name}" of shape {list(param.shape)}. There is none.'
                    )
                if variable.layer != path and not (node.parsed.shared_params or node.parsed.is_copy):
                    raise UserError(f'layer "{variable.layer}" also has a variable "{name}". Rename one of the two.')
