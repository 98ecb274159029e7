"""Stage two: find every node's axes and parameters, without TensorFlow.

In a loop, a layer may need the axes of a later one, through "prev:". A sweep over the nodes then guesses the outputs
of the layers that say enough about themselves, and sweeps are repeated until nothing changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError, UserError
from tfengine.network.plan.error_collector import ErrorCollector
from tfengine.network.plan.layer_inputs import infer_input
from tfengine.network.plan.nodes import Node, ParsedNode, errors_in_layer
from tfengine.network.protocol.contexts import InferContext
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.initializers import parse_initializer
from tfengine.network.protocol.layer import AnyLayer, Layer, Plan
from tfengine.network.protocol.out_type import check_out_type
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind

Specs = dict[str, Tensor]


@dataclass(frozen=True)
class _Rules:
    settings: NetworkSettings
    dialect: Dialect


def infer_nodes(
    parsed: Mapping[str, ParsedNode], specs: Specs, settings: NetworkSettings, dialect: Dialect, faults: ErrorCollector
) -> dict[str, Node]:
    """`specs` describes extern_data at first, and every node afterwards."""
    delayed, rules = [node for node in parsed.values() if node.delayed], _Rules(settings, dialect)
    for _ in range(len(delayed) + 8):
        before, nodes = {path: _signature(x) for path, x in specs.items()}, {}
        # A layer may stumble over a guess that a later sweep corrects, so only the last sweep's faults count.
        of_sweep = ErrorCollector(collects=True)
        for path, node in parsed.items():
            with (
                of_sweep.noted(),
                errors_in_layer(path, node.class_name, [specs[name] for name in node.sources if name in specs]),
            ):
                needs = (*node.sources, *node.refs.values(), node.delayed, node.target, node.extent)
                if not node.is_broken and all(need in specs for need in needs if need):
                    nodes[path] = _infer(node, specs, rules)
                    specs[path] = nodes[path].output
                elif path not in specs and (guess := _guess(node, specs, rules)):
                    specs[path] = guess.with_name(path)
        unsettled = [path for path in parsed if path not in nodes or before.get(path) != _signature(specs[path])]
        if not delayed or not unsettled or before == {path: _signature(x) for path, x in specs.items()}:
            break
    errors = of_sweep.found
    if delayed and unsettled and not (errors or faults.found):
        errors = [_unsettled_error(parsed, unsettled)]
    for error in errors:
        with faults.noted():
            raise error
    return nodes


def _signature(x: Tensor) -> object:
    return x.dims, x.dtype, x.sparse_dim, x.time_dim, x.feature_dim


def _unsettled_error(parsed: Mapping[str, ParsedNode], unsettled: list[str]) -> NetworkError:
    """Follow the unsettled nodes back until one comes round again."""
    trail, candidates = [unsettled[0]], set(unsettled)
    while trail.count(trail[-1]) < 2:
        node = parsed[trail[-1]]
        trail.append(next((path for path in (node.delayed, *node.needs) if path in candidates), trail[-1]))
    cycle = trail[trail.index(trail[-1]) :]
    layer = next((path for path in cycle if parsed[path].layer), cycle[0])
    return NetworkError(
        f'layer "{layer}": its axes cannot be inferred, in the cycle {" -> ".join(map(repr, cycle))}. '.replace(
            "'", '"'
        )
        + 'Give one of these layers "n_out", or an "out_type" if it is an eval layer.',
        layer=layer,
    )


def _context(node: ParsedNode, specs: Specs, rules: _Rules) -> InferContext:
    return InferContext(
        path=node.path,
        behavior_version=rules.settings.behavior_version,
        batch_invariant=rules.settings.batch_invariant,
        dialect=rules.dialect,
        refs={role: specs[path] for role, path in node.refs.items() if path in specs},
        requested_dim=_requested_dim(node, specs.get(node.target or "")),
        has_out_shape=node.common.out_shape is not None,
        in_loop=bool(node.loops),
        searching=node.searching,
    )


def _guess(node: ParsedNode, specs: Specs, rules: _Rules) -> Tensor | None:
    if not node.layer:
        return specs.get(node.refs.get("initial_output", ""))
    known = [specs[source] for source in node.sources if source in specs]
    return node.layer.guess_output(known, _context(node, specs, rules)) if node.loops else None


def _infer(node: ParsedNode, specs: Specs, rules: _Rules) -> Node:
    sources = [specs[path] for path in node.sources]
    if not node.layer:
        return Node(node, _infer_crossing(node, sources, specs).with_name(node.path))
    ctx = _context(node, specs, rules)
    x = infer_input(sources, node.input_options, ctx) if isinstance(node.layer, Layer) else None
    stages = [(node.layer, node.layer.infer(x or sources, ctx))]
    if x and ctx.batch_invariant and _needs_lengths(node.layer, stages[0][1], x):
        x = x.with_dims([batch_dim, *x.dims])
        stages = [(node.layer, node.layer.infer(x, ctx))]
    if node.batch_norm:
        stages.append((node.batch_norm, node.batch_norm.infer(stages[0][1].output, ctx)))
    layer, plan = stages[-1]
    output, named = plan.output, node.common.out_dim
    made = [dim for dim in output.dynamic_dims if not any(dim in source.dims for source in sources)]
    if named and named.is_dynamic() and named not in output.dims and len(made) == 1 and not plan.has_own_lengths:
        stages[-1] = layer, replace(plan, new_dims={**plan.new_dims, named: made[0]})
        output = output.replacing({made[0]: named})
    planned = Node(node, output.with_name(node.path), x, stages, ctx.requested_dim)
    for param in planned.params.values():
        parse_initializer(param.initializer)
    return replace(planned, output=_checked_output(planned.output, node))


def _needs_lengths(layer: AnyLayer, plan: Plan, x: Tensor) -> bool:
    """Positions, say, are the same for all sequences. What a layer makes of their ends is not."""
    reads_ends = any(dim in plan.axes for dim in x.dynamic_dims) and not layer.ignores_padding(plan, x)
    return reads_ends and batch_dim not in x.dims


def _infer_crossing(node: ParsedNode, sources: list[Tensor], specs: Specs) -> Tensor:
    if node.delayed:
        x = specs[node.delayed]  # what passes from step to step has to follow its sequence or hypothesis
        return x if batch_dim in x.dims else x.with_dims([batch_dim, *x.dims])
    if node.kind == "stack":
        x, time = sources[0], specs[node.extent or ""].dims[1]
        if time in x.dims:
            raise UserError(f"has the axis {time} that the loop runs along, so its steps cannot be stacked along it.")
        return x.with_dims([time, *x.dims], time_dim=time)
    if sources and sources[0].time_dim is None:
        raise OptionError("from", "has no time axis for the loop to run along.")
    own_time = sources[0].time_dim if sources else None
    if node.loop and (node.loop.is_open or not own_time):
        own_time = Dim.generate(node.path.removesuffix(":loop"), "time", None, DimKind.Spatial)
    assert own_time
    return Tensor(node.path, [batch_dim, own_time]) if node.loop else sources[0].without([own_time])


def _requested_dim(node: ParsedNode, target: Tensor | None) -> Dim | None:
    common = node.common
    size = common.n_out or (common.out_type.get("dim") if isinstance(common.out_type, Mapping) else None)
    if common.out_dim or size:
        return common.out_dim or Dim.generate(node.path, "feature", size, DimKind.Feature)
    dim = target and node.layer and node.layer.makes_features and (target.sparse_dim or target.feature_dim)
    if not isinstance(dim, Dim):
        return None
    return node.loss.output_dim(dim) if node.loss else dim


def _checked_output(output: Tensor, node: ParsedNode) -> Tensor:
    """Hold the output against what the options say about it."""
    common = node.common
    if common.n_out not in (None, output.dim):
        raise OptionError("n_out", f"is {common.n_out}, but the output is {output.describe()}. Correct or remove it.")
    if common.out_dim and common.out_dim not in (*output.dims, output.sparse_dim):
        if output.feature_dim is None or output.dim != common.out_dim.size:
            raise OptionError("out_dim", f"{common.out_dim} does not fit the output, {output.describe()}.")
        output = output.replacing({output.feature_dim: common.out_dim})
    if common.out_type and not hasattr(node.layer, "out_type"):
        check_out_type(common.out_type, output)
    if common.out_shape is not None and set(common.out_shape) - {output.sparse_dim} != set(output.dims):
        stated = ", ".join(sorted(map(str, common.out_shape)))
        raise OptionError("out_shape", f"is {{{stated}}}, but the output is {output.describe()}.")
    return output
