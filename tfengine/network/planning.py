"""NetworkPlan: all that is known about a network before there is a graph."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tfengine.config.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.entries import Search
from tfengine.network.inference import infer_nodes
from tfengine.network.layer import Param
from tfengine.network.names import DATA_PREFIX, Entry, Scope
from tfengine.network.nodes import Node, blame
from tfengine.network.parsing import parse_network
from tfengine.network.registry import Registry
from tfengine.network.scheduling import Body, schedule
from tfengine.tensor import TensorDict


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
    order: Sequence[str | Body]
    extern_data: TensorDict
    settings: NetworkSettings
    output_paths: Mapping[str, str]
    """Where outputs were asked for by name, the path of each one's node. The plan then has no losses."""
    scored_search: "NetworkPlan | None" = None
    """A search on the same variables, whose errors are reported beside the losses."""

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
        return {
            name: Variable(path, param, param.trainable and parsed.trainable, parsed.l2, parsed.common.param_device)
            for path, node in self.nodes.items()
            for key, param in node.params.items()
            if (name := self.variable_name(path, key)) == (parsed := node.parsed).variable_prefix + key
        }

    @functools.cached_property
    def data_keys(self) -> list[str]:
        """The keys of extern_data that the graph reads."""
        read = {path for node in self.nodes.values() for path in node.parsed.needs}
        read |= {node.parsed.target for node in self.loss_nodes if node.parsed.target}
        return [key for key in self.extern_data if DATA_PREFIX + key in read]

    @functools.cached_property
    def state_readers(self) -> set[str]:
        """The nodes whose state another layer reads."""
        parsed = [node.parsed for node in self.nodes.values()]
        return {source for node in parsed if node.layer and node.layer.reads_state for source in node.sources}

    @property
    def loss_nodes(self) -> list[Node]:
        nodes = [] if self.output_paths else self.nodes.values()
        return [node for node in nodes if node.parsed.loss and not node.parsed.loops]

    @property
    def needs_whole_sequences(self) -> bool:
        return (
            self.settings.batch_invariant
            or any(plan.needs_whole_sequences for node in self.nodes.values() for _, plan in node.stages)
            or any(node.parsed.loss and node.parsed.loss.needs_whole_sequences for node in self.loss_nodes)
            or any(node.parsed.in_subnetwork for node in self.nodes.values())  # RETURNN does not look inside
            or any(len(self.extern_data[key].dynamic_dims) != 1 for key in self.data_keys)
        )


def plan_network(
    settings: NetworkSettings,
    extern_data: TensorDict,
    registry: Registry,
    outputs: Sequence[str] | None = None,
    *,
    search: Search = False,
) -> NetworkPlan:
    """Plan what the named output layers need or, by default, all that training needs."""
    scope = Scope(settings.network or {}, extern_data, settings)
    entries = None if outputs is None else [_output_entry(scope, name) for name in outputs]
    if not (parsed := parse_network(scope, registry, entries, search=search)):
        raise NetworkError('the network has no layer "output" and no loss. Add one of these to the dict "network".')
    specs = {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in extern_data.items()}
    nodes = infer_nodes(parsed, specs, settings, search=bool(search))
    paths = {name: entry.path for name, entry in zip(outputs or (), entries or (), strict=True)}
    plan = NetworkPlan(nodes, schedule(nodes), extern_data, settings, paths)
    for node in plan.loss_nodes:
        assert node.parsed.loss
        with blame(node.parsed.path, node.parsed.label, [specs[path] for path in node.parsed.sources]):
            node.parsed.loss.check(node.output, specs[node.parsed.target or node.parsed.path])
    _check_variables(plan)
    if outputs is None and settings.search_train_network_layers:
        scored = plan_network(
            settings, extern_data, registry, settings.search_train_network_layers, search="along target"
        )
        _check_scored_search(scored, plan)
        return replace(plan, scored_search=scored)
    return plan


def _check_scored_search(scored: NetworkPlan, plan: NetworkPlan) -> None:
    """The search borrows its variables and targets from the network that is trained."""
    trained = {node.parsed.path for node in plan.loss_nodes}
    for path, node in scored.nodes.items():
        common = node.parsed.common
        is_scored = common.loss and not common.loss_only_on_non_search
        with blame(path, node.parsed.label):
            if is_scored and (common.loss != "edit_distance" or path not in trained):
                raise OptionError(
                    "loss",
                    'in "search_train_network_layers", only an "edit_distance" that is also taken outside the search '
                    'is supported. Set "loss_only_on_non_search": True.',
                )
            if any(scored.variable_name(path, key) not in plan.variables for key in node.params):
                raise UserError('has parameters that only "search_train_network_layers" uses, which is not supported.')


def _output_entry(scope: Scope, name: str) -> Entry:
    try:
        found = scope.find(name)
    except UserError as error:
        raise NetworkError(f"cannot compute the output: {error}") from None
    return found if isinstance(found, Entry) else Entry(name.replace(":", " "), {"class": "copy", "from": name}, scope)


def _check_variables(plan: NetworkPlan) -> None:
    for path, node in plan.nodes.items():
        with blame(path, node.parsed.label):
            for key, param in node.params.items():
                name = plan.variable_name(path, key)
                variable = plan.variables.get(name)
                if variable is None or list(variable.param.shape) != list(param.shape):
                    raise OptionError(
                        "reuse_params", f'needs a variable "{name}" of shape {list(param.shape)}. There is none.'
                    )
                if variable.layer != path and not node.parsed.shared_params:
                    raise UserError(f'layer "{variable.layer}" also has a variable "{name}". Rename one of the two.')
