"""Plan a network: parse it, infer its shapes, check it and schedule it, all before there is a graph."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfengine.config.keys.fine_tuning import adapted_weights
from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.fine_tuning import adapter_params, check_patterns, gets_adapter, is_kept_fixed
from tfengine.network.plan.frame_batches import is_recurrent, works_along_time
from tfengine.network.plan.fusion import Fusion, find_fusions
from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.loops.end_labels import with_end_labels
from tfengine.network.plan.loops.initial_outputs import with_initial_outputs
from tfengine.network.plan.loops.passes import complete_loops
from tfengine.network.plan.loops.scheduling import LoopBody, changing_axes, schedule
from tfengine.network.plan.loops.whole_sequences import move_after_loops, move_before_loops
from tfengine.network.plan.nodes import LayerNode, Node, ParsedLayer, ParsedLoop, ParsedNode, ParsedPrev
from tfengine.network.plan.padding import may_skip_padding
from tfengine.network.plan.parse.names import Entry, LayerEntry, Scope
from tfengine.network.plan.parse.parsing import parse_network, roots_of
from tfengine.network.plan.paths import DATA_PREFIX, EXTRA, layer_path
from tfengine.network.plan.precision import precise_layers
from tfengine.network.plan.reuse_params import check_layer_output
from tfengine.network.plan.shapes.batch_layouts import target_on_batch_of
from tfengine.network.plan.shapes.inference import infer_nodes
from tfengine.network.protocol.capabilities import HasInitialState, HasSideEffects, ReadsState, StandsForVariable
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.layer import Param
from tfengine.network.protocol.registry import Registry
from tfengine.tensor import Tensor, TensorDict, batch_dim
from tfengine.tensor.batch_layout import PLAIN_BATCH


@dataclass(frozen=True)
class Variable:
    """A variable of the network. `layer` is the path of the layer that owns it."""

    layer: str
    param: Param
    trainable: bool
    l2: float
    device: str | None
    updater_opts: Mapping[str, Any]
    """The keys of the config that have other values in this variable's updates."""
    importer: str | None
    """The option "custom_param_importer"."""


@dataclass(frozen=True, kw_only=True)
class NetworkPlan:
    """All that is known about a network before there is a graph."""

    nodes: Mapping[str, Node]
    order: Sequence[str | LoopBody]
    """The nodes to compute. One that only lends its variables or its size is in `nodes`, but not here."""
    extern_data: TensorDict
    settings: NetworkSettings
    output_paths: Mapping[str, str]
    """If outputs were asked for by name, the path of each one's node. The plan then has no losses."""
    dialect: Dialect
    reached: frozenset[str]
    """The paths of all nodes that something reads, including those that have errors."""
    end_labels: Mapping[str, int]
    unknown_ends: Mapping[str, bool]
    """The keys whose end label matters but was not given, each with whether a layer has assumed one."""

    @functools.cached_property
    def layers(self) -> dict[str, LayerNode]:
        """The nodes that are layers, by path."""
        return {path: node for path, node in self.nodes.items() if isinstance(node, LayerNode)}

    @functools.cached_property
    def loops(self) -> dict[str, ParsedLoop]:
        """The loops, by path."""
        return {path: node.parsed for path, node in self.nodes.items() if isinstance(node.parsed, ParsedLoop)}

    def variable_name(self, path: str, param: str) -> str:
        """Return the name in checkpoints, which is RETURNN's, of a parameter of the layer `path`."""
        for _ in self.nodes:  # bounded, since two layers may each point to the other
            if path not in self.layers:  # "reuse_params" names something like "prev:x", which has no variables
                return param
            options, declared = self.layers[path].parsed.variables, self.layers[path].params.get(param)
            if declared and declared.belongs_to_loop:
                return options.loop_prefix + param
            reuse = options.source_of(param)
            owner = reuse.reuse_layer
            is_missing = owner not in self.layers or param not in self.layers[owner].params
            if not owner or reuse.custom or (reuse.auto_create_missing and is_missing):
                return options.prefix + param
            path = owner
        raise OptionError("reuse_params", f'no layer owns "{param}". Remove the option from one of them.')

    def variable_behind(self, path: str) -> str | None:
        """Return the name of the variable that the layer `path` stands for. None for any other node."""
        while (node := self.layers.get(path)) and isinstance(node.layer, StandsForVariable):
            if not node.layer.variable_reference:
                return next((self.variable_name(path, param) for param in node.params), None)
            path = node.parsed.refs[node.layer.variable_reference]
        return None

    def initializing_layers(self, variable: str) -> set[str]:
        """Return the layers that have to be computed for the initial value of a variable with an `initial_output`."""
        owner, initial = self.variables[variable].layer, self.variables[variable].param.initial_output
        assert initial
        needed, pending = set[str](), [self.layers[owner].parsed.refs[initial[0]]]
        while pending:
            path = pending.pop()
            if path not in self.layers or None in self.layers[path].output.batch_shape:
                raise OptionError(initial[0], f'depends on "{path}". It must not depend on the data or on a loop.')
            if path not in needed:
                needed.add(path)
                pending += self.layers[path].parsed.inputs
        return needed

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        """The network's variables, by their names in checkpoints.

        Only a plan with losses has LoRA's adapters. For any other, they are merged into their weights on loading.
        """
        variables = dict(self.own_variables)
        if self.output_paths or (lora := self.settings.lora_options) is None:
            return variables
        for name, weight in self.own_variables.items():
            is_trainable = self.layers[weight.layer].parsed.variables.trainable
            if gets_adapter(self.settings, weight.layer, weight.param, is_trainable=is_trainable):
                for part, param in adapter_params(name, weight.param, lora).items():
                    variables[part] = replace(weight, param=param, trainable=param.trainable, importer=None)
        return variables

    @functools.cached_property
    def adapted_weights(self) -> list[str]:
        """The names of the variables that have an adapter."""
        return adapted_weights(self.variables)

    @functools.cached_property
    def own_variables(self) -> dict[str, Variable]:
        """The variables that the layers declare, which are all but the adapters."""
        variables = {}
        for path, node in self.layers.items():
            options = node.parsed.variables
            for key, param in node.params.items():
                name = self.variable_name(path, key)
                shares = options.shares_by_name or options.has_name_scope
                prefix, l2 = options.prefix, options.l2
                if param.belongs_to_loop:
                    prefix, l2 = options.loop_prefix, l2 - (node.parsed.common.L2 or 0.0)
                is_borrowed = name != prefix + key or (name in variables and shares)
                if not is_borrowed:
                    trainable = param.trainable and self._is_trained(path)
                    variables[name] = Variable(
                        path,
                        param,
                        trainable,
                        l2,
                        node.parsed.common.param_device,
                        options.updater_opts,
                        options.importer,
                    )
        return variables

    @functools.cached_property
    def outputs(self) -> dict[str, Tensor]:
        """The description of each node's output and of each key of extern_data, by path."""
        data = {DATA_PREFIX + key: x for key, x in self.extern_data.items()}
        return data | {path: node.output for path, node in self.nodes.items()}

    @functools.cached_property
    def data_keys(self) -> list[str]:
        """The keys of extern_data that the graph reads."""
        read = {need for path in LoopBody("", self.order).paths() for need in self.nodes[path].parsed.needs}
        read |= {node.target for node in self.losses.values() if node.target}
        read |= {path for node in self.losses.values() for path in node.loss_refs.values()}
        keys = [key for key in self.extern_data if DATA_PREFIX + key in read]
        return keys or list(self.extern_data)[:1]  # a language model that samples still needs the size of the batch

    @functools.cached_property
    def exposed_states(self) -> set[str]:
        """The nodes whose state another layer reads."""
        readers = [node.parsed for node in self.layers.values() if isinstance(node.layer, ReadsState)]
        starters = [node.parsed for node in self.layers.values() if isinstance(node.layer, HasInitialState)]
        given = {path for starter in starters for path in starter.refs.values()}
        return given | {source for reader in readers for source in reader.sources}

    @functools.cached_property
    def free_of_padding(self) -> set[str]:
        """The nodes that need not compute their padding."""
        return may_skip_padding(self.nodes, self.outputs, batch_invariant=self.settings.batch_invariant)

    @functools.cached_property
    def unquantized(self) -> set[str]:
        """The layers that `quantize` leaves in float32."""
        return precise_layers(self.nodes)

    @functools.cached_property
    def fusions(self) -> dict[str, Fusion]:
        """The groups of layers that one op can compute, by their last layer. None if each layer's output is checked."""
        if self.settings.checks_numerics:
            return {}
        computed = {path: self.nodes[path] for path in LoopBody("", self.order).paths()}
        return find_fusions(computed, self.output_paths.values())

    @functools.cached_property
    def fused_layers(self) -> set[str]:
        """The layers of all `fusions`."""
        return {path for fusion in self.fusions.values() for path in fusion.layers}

    @functools.cached_property
    def losses(self) -> dict[str, Node]:
        """The nodes that take a loss, by the name of its score. An extra network's prefix is kept only in a clash."""
        if self.output_paths:
            return {}
        by_layer = {layer_path(path): node for path, node in self.nodes.items() if node.loss and not node.parsed.loops}
        named: dict[str, Node] = {}
        for path, node in by_layer.items():
            extra = EXTRA.match(path)
            short = path[extra.end() :] if extra else path
            clashes = short in by_layer or short in named
            named[path if clashes else short] = node
        return named

    @property
    def needs_whole_sequences(self) -> bool:
        """Whether a batch has to keep sequences separate. Otherwise it is filled with concatenated frames."""
        losses = [node.loss for node in self.losses.values() if node.loss]
        if (
            any(map(is_recurrent, self.layers.values()))
            or any(loss.needs_whole_sequences for loss in losses)
            or any(len(self.extern_data[key].dynamic_dims) != 1 for key in self.data_keys)
        ):
            return True
        return self.settings.batch_invariant and (
            any(works_along_time(node, self.outputs) for node in self.nodes.values())
            or any(loss.runs_users_code for loss in losses)
        )

    def check_outputs_are_by_sequence(self) -> None:
        """Raise if the rows of an output that was asked for by name are not the sequences, so none can be told."""
        for name, path in self.output_paths.items():
            if (batch := self.outputs[path].batch) != PLAIN_BATCH:
                raise NetworkError(
                    f'the output "{name}" has the batch axis {batch}, so its rows are not the sequences. '
                    'Take it from an "unflatten_batch" layer.',
                    layer=path,
                )

    def is_frozen(self, path: str) -> bool:
        """Return whether the layer `path`, or a layer that owns one of its parameters, is not trainable."""
        owners = [self.variables[self.variable_name(path, param)].layer for param in self.layers[path].params]
        return not all(map(self._is_trained, (path, *owners)))

    def _is_trained(self, path: str) -> bool:
        return self.layers[path].parsed.variables.trainable and not is_kept_fixed(self.settings, path)


def plan_network(
    settings: NetworkSettings,
    extern_data: TensorDict,
    registry: Registry,
    outputs: Sequence[str] | None = None,
    *,
    search: bool = False,
    errors: ErrorCollector | None = None,
    end_labels: Mapping[str, int] | None = None,
) -> NetworkPlan:
    """Plan what the layers named in `outputs` need or, by default, all that training needs.

    If `errors` collects and has found any, the plan is incomplete. `end_labels` has, by key of the data, the label
    that ends its sequences, where a vocabulary tells.
    """
    errors, end_labels = errors or ErrorCollector(), end_labels or {}
    scope = Scope(settings.network or {}, extern_data, settings, registry, search=search)
    entries = {name: _output_entry(scope, name) for name in outputs or ()}
    if outputs is None:
        searched = [_output_entry(scope, f"extra.search:{name}") for name in settings.search_train_network_layers or ()]
        roots = [*roots_of(scope, errors), *searched]
    else:
        roots = [*entries.values(), *_entries_with_side_effects(scope)]
    parsed = parse_network(scope, roots, errors, with_losses=outputs is None)
    if not parsed and not errors.found:
        raise NetworkError('the network has no layer "output" and no loss. Add one of these to the dict "network".')
    parsed, unknown_ends = with_end_labels(complete_loops(move_before_loops(parsed, errors)), end_labels, errors)
    specs = {DATA_PREFIX + key: x.with_name(DATA_PREFIX + key) for key, x in extern_data.items()}

    def try_inference(graph: Mapping[str, ParsedNode]) -> dict[str, Node]:
        return infer_nodes(graph, dict(specs), settings, registry.dialect, ErrorCollector(collects=True))

    parsed = move_after_loops(parsed, try_inference)
    nodes = with_initial_outputs(infer_nodes(parsed, specs, settings, registry.dialect, errors), errors)
    plan = NetworkPlan(
        nodes=nodes,
        order=(),
        extern_data=extern_data,
        settings=settings,
        output_paths={name: entry.path for name, entry in entries.items()},
        dialect=registry.dialect,
        reached=frozenset(parsed),
        end_labels=end_labels,
        unknown_ends=unknown_ends,
    )
    _check_losses(plan, specs, errors)
    if len(nodes) < len(parsed):
        return plan
    _check_loops(plan, errors)
    _check_variables(plan, errors)
    computed = list(nodes) if outputs is None else _needed_nodes(nodes, [entry.path for entry in roots])
    plan = replace(plan, order=schedule(nodes, computed, changing_axes(nodes, extern_data)))
    if outputs is None:
        _check_recomputation(plan, errors)
        _check_fine_tuning(plan, errors)
    return plan


def _output_entry(scope: Scope, name: str) -> Entry:
    """Return the node for an output that was asked for by name. A key of extern_data gets a layer that copies it."""
    try:
        found = scope.find(name)
    except UserError as error:
        raise NetworkError(f"cannot compute the output: {error}") from None
    if isinstance(found, Entry):
        return found
    return LayerEntry(name.replace(":", " "), {"class": "copy", "from": name}, scope)


def _entries_with_side_effects(scope: Scope) -> list[Entry]:
    """Return the output layers that run in every task, whichever output is asked for."""
    entries: list[Entry] = []
    for name in scope.root_names():
        options = scope.layers[name]
        if not isinstance(options, Mapping) or options.get("only_on_eval"):
            continue
        if scope.registry.layer_is(options.get("class"), HasSideEffects):
            entries.append(scope.entry(name))
    return entries


def _needed_nodes(nodes: Mapping[str, Node], roots: Sequence[str]) -> list[str]:
    """Return the nodes whose values `roots` need. A target in a search, which only lends its size, is not one."""
    needed, pending = set[str](), list(roots)
    while pending:
        path = pending.pop()
        if path in nodes and path not in needed:
            needed.add(path)
            node = nodes[path].parsed
            pending += node.reads
            if isinstance(node, ParsedLoop) and node.end:
                pending.append(node.end)
    return [path for path in nodes if path in needed]


def _check_losses(plan: NetworkPlan, specs: Mapping[str, Tensor], errors: ErrorCollector) -> None:
    for node in plan.losses.values():
        parsed, loss = node.parsed, node.loss
        assert loss
        with errors.catch(), errors_in_layer(parsed.path, parsed.class_name, [specs[path] for path in parsed.sources]):
            loss.check(node.output, target_on_batch_of(node.output, specs[node.target or parsed.path]))


def _check_loops(plan: NetworkPlan, errors: ErrorCollector) -> None:
    """Check that labels passed from step to step have an initial value, and that each layer "end" gives flags."""
    for node in plan.nodes.values():
        parsed = node.parsed
        if node.output.sparse:
            lacking = None
            if isinstance(parsed, ParsedPrev) and parsed.initial_output is None:
                lacking = plan.nodes[parsed.of].parsed
            elif isinstance(parsed, ParsedLayer) and parsed.holds_output and parsed.initial_output is None:
                lacking = parsed
            if lacking:
                with errors.catch(), errors_in_layer(lacking.path, lacking.class_name):
                    raise OptionError(
                        "initial_output", "missing. The first step needs a label to start from, such as 0."
                    )
        if isinstance(parsed, ParsedLoop) and parsed.end:
            end = plan.nodes[parsed.end]
            with errors.catch(), errors_in_layer(parsed.end, end.parsed.class_name):
                if end.output.dtype != "bool" or any(dim.size != 1 for dim in end.output.without([batch_dim]).dims):
                    raise UserError(f"has to give True or False for each sequence, found {end.output.describe()}.")


def _check_variables(plan: NetworkPlan, errors: ErrorCollector) -> None:
    """Check that each parameter has a variable of its shape, and that no two layers share one by accident."""
    for path, node in plan.layers.items():
        options = node.parsed.variables
        with errors.catch(), errors_in_layer(path, node.parsed.class_name):
            for key, param in node.all_params.items():
                reuse = options.source_of(key)
                if reuse.layer_output and not param.belongs_to_loop:
                    check_layer_output(key, reuse, plan.outputs[reuse.layer_output], param.shape)
            for key, param in node.params.items():
                name = plan.variable_name(path, key)
                variable = plan.variables.get(name)
                shares = options.shares_by_name or options.has_name_scope
                if variable is None or list(variable.param.shape) != list(param.shape):
                    if variable and shares:
                        raise UserError(f'shares "{name}" with "{variable.layer}", so both need the same shape.')
                    raise OptionError(
                        "reuse_params", f'needs a variable "{name}" of shape {list(param.shape)}. There is none.'
                    )
                if variable.layer != path and not (options.sources or shares):
                    raise UserError(f'layer "{variable.layer}" also has a variable "{name}". Rename one of the two.')
                if param.initial_output and variable.layer == path:
                    plan.initializing_layers(name)  # to report a dependence on the data early


def _check_fine_tuning(plan: NetworkPlan, errors: ErrorCollector) -> None:
    if plan.settings.is_fine_tuning and not errors.found:
        owners = [(variable.layer, variable.param) for variable in plan.own_variables.values()]
        with errors.catch():
            check_patterns(plan.settings, owners, has_adapters=bool(plan.adapted_weights))


def _check_recomputation(plan: NetworkPlan, errors: ErrorCollector) -> None:
    bodies = [item for item in plan.order if isinstance(item, LoopBody)]
    for path in [path for body in bodies for path in body.paths()]:
        node = plan.nodes[path].parsed
        if isinstance(node, ParsedLayer) and node.is_recomputed and not node.searching:
            with errors.catch(), errors_in_layer(path, node.class_name):
                raise OptionError("recompute", "is not supported for a layer that has to stay in its loop. Remove it.")
