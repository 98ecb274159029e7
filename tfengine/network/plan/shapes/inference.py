"""Stage two: find every node's axes and parameters, without TensorFlow.

In a loop, a layer may need the axes of a later one, through "prev:". A sweep over the nodes then guesses the outputs
of the layers whose options say enough, and sweeps are repeated until nothing changes.
"""

from collections.abc import Mapping
from dataclasses import replace

from tfengine.config.keys.settings import NetworkSettings
from tfengine.errors import NetworkError, OptionError
from tfengine.network.plan.layer_errors import ErrorCollector, errors_in_layer
from tfengine.network.plan.loops.axes import infer_loop_border
from tfengine.network.plan.nodes import (
    BrokenNode,
    LayerNode,
    Node,
    ParsedLayer,
    ParsedNode,
    ParsedPrev,
    ParsedStack,
    ParsedStep,
    Stage,
)
from tfengine.network.plan.shapes.batch_layouts import input_batch, with_batch_layout
from tfengine.network.plan.shapes.guesses import drop_consequences, guess_when_stuck
from tfengine.network.plan.shapes.layer_inputs import infer_input
from tfengine.network.protocol.contexts import InferContext
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.initializers import parse_initializer
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.out_type import check_out_type
from tfengine.options import option_types
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.marked import check_out_shape

Specs = dict[str, Tensor]
_EXTRA_SWEEPS = 8
"""How many sweeps are allowed beyond two for each "prev:"."""


def infer_nodes(
    parsed: Mapping[str, ParsedNode], specs: Specs, settings: NetworkSettings, dialect: Dialect, errors: ErrorCollector
) -> dict[str, Node]:
    """Return the nodes with their outputs. `specs` describes extern_data, and gains the output of every node."""
    num_prev = len([node for node in parsed.values() if isinstance(node, ParsedPrev)])
    guessed = set[str]()
    for _ in range(2 * num_prev + _EXTRA_SWEEPS):
        before = _signatures(specs)
        # A layer may fail on a guess that a later sweep corrects, so only the last sweep's errors count.
        nodes, sweep_errors = _sweep(parsed, specs, guessed, settings, dialect)
        after = _signatures(specs)
        unsettled = [path for path in parsed if path not in nodes or before.get(path) != after[path]]
        if not num_prev or not unsettled or (before == after and not guess_when_stuck(parsed, specs)):
            break
    if num_prev and unsettled and not (sweep_errors or errors.found):
        sweep_errors = {unsettled[0]: _unsettled_error(parsed, unsettled)}
    for error in drop_consequences(parsed, sweep_errors):
        with errors.catch():
            raise error
    return nodes


def _sweep(
    parsed: Mapping[str, ParsedNode], specs: Specs, guessed: set[str], settings: NetworkSettings, dialect: Dialect
) -> tuple[dict[str, Node], dict[str, NetworkError]]:
    """Infer each node whose inputs are in `specs`, and guess the outputs of the others. Returns the errors by path.

    Updates `specs`, and the paths whose entries there are only `guessed`.
    """
    nodes, found = dict[str, Node](), dict[str, NetworkError]()
    for path, node in parsed.items():
        errors = ErrorCollector(collects=True)
        known_sources = [specs[source] for source in node.sources if source in specs]
        with errors.catch(), errors_in_layer(path, node.class_name, known_sources):
            guess = None
            if _is_ready(node, specs):
                if isinstance(node, ParsedLayer):
                    inferred: Node = _infer_layer(node, known_sources, _context(node, specs, settings, dialect))
                else:
                    border = infer_loop_border(node, parsed, specs, batch_invariant=settings.batch_invariant)
                    inferred = Node(node, border.with_name(path))
                nodes[path] = replace(inferred, output=with_batch_layout(inferred, specs))
                specs[path] = nodes[path].output
            elif path in specs and path not in guessed:
                continue
            elif isinstance(node, ParsedPrev) and "initial_output" in node.refs:
                guess = specs.get(node.refs["initial_output"])
            elif isinstance(node, ParsedLayer) and node.loops:
                guess = node.layer.guess_output(known_sources, _context(node, specs, settings, dialect))
            if guess:
                specs[path] = guess.with_name(path).on_batch(input_batch(node, specs))
                guessed.add(path)
        if errors.found:
            found[path] = errors.found[0]
    return nodes, found


def _is_ready(node: ParsedNode, specs: Specs) -> bool:
    """Return whether `specs` describes all that the node's axes depend on."""
    if isinstance(node, BrokenNode):
        return False
    paths = node.inputs
    if isinstance(node, ParsedPrev):
        paths.append(node.of)
    if isinstance(node, ParsedStep | ParsedStack):
        paths.append(node.loop)
    if isinstance(node, ParsedLayer | ParsedStack) and node.target:
        paths.append(node.target)
    return all(path in specs for path in paths)


def _signatures(specs: Specs) -> dict[str, object]:
    """Return the descriptions in a form that can be compared between sweeps."""
    return {path: (x.dims, x.dtype, x.sparse_dim, x.time_dim, x.feature_dim, x.batch) for path, x in specs.items()}


def _unsettled_error(parsed: Mapping[str, ParsedNode], unsettled: list[str]) -> NetworkError:
    """Return the error for axes that do not settle. It names a cycle, found by following unsettled nodes backwards."""
    chain, candidates = [unsettled[0]], set(unsettled)
    while chain.count(chain[-1]) < 2:
        node = parsed[chain[-1]]
        reads = [node.of, *node.needs] if isinstance(node, ParsedPrev) else node.needs
        chain.append(next((path for path in reads if path in candidates), chain[-1]))
    cycle = chain[chain.index(chain[-1]) :]
    layer = next((path for path in cycle if isinstance(parsed[path], ParsedLayer)), cycle[0])
    arrows = " -> ".join(f'"{path}"' for path in cycle)
    return NetworkError(
        f'layer "{layer}": its axes cannot be inferred, in the cycle {arrows}. '
        'Give one of these layers "n_out", or an "out_type" if it is an eval layer.',
        layer=layer,
    )


def _context(node: ParsedLayer, specs: Specs, settings: NetworkSettings, dialect: Dialect) -> InferContext:
    return InferContext(
        path=node.path,
        behavior_version=settings.behavior_version,
        batch_invariant=settings.batch_invariant,
        dialect=dialect,
        refs={role: specs[path] for role, path in node.refs.items() if path in specs},
        requested_dim=_requested_dim(node, specs.get(node.target) if node.target else None),
        batch=input_batch(node, specs),
        has_out_shape=node.common.out_shape is not None,
        in_loop=bool(node.loops),
        searching=node.searching,
        beam_size=node.beam_size,
        is_masked=bool(node.masks),
        loop_time=specs[node.loops[-1]].dims[1] if node.loops and node.loops[-1] in specs else None,
    )


def _requested_dim(node: ParsedLayer, target: Tensor | None) -> Dim | None:
    """Return the feature axis that "out_dim", "n_out", "out_type" or the target asks for, in that order."""
    common = node.common
    if common.out_dim:
        return common.out_dim
    size = common.n_out
    if not size and isinstance(common.out_type, Mapping):
        size = common.out_type.get("dim")
    if size:
        return Dim.generate(node.path, "feature", size, DimKind.Feature)
    if target is None or not node.layer.makes_features:
        return None
    dim = target.sparse_dim or target.feature_dim
    return node.loss.output_dim(dim) if dim and node.loss else dim


def _infer_layer(node: ParsedLayer, sources: list[Tensor], ctx: InferContext) -> LayerNode:
    x = infer_input(sources, node.input_options, ctx) if isinstance(node.layer, Layer) else None
    stages = [Stage(node.layer, node.layer.infer(x or sources, ctx))]
    if x and ctx.batch_invariant and _needs_batch_axis(stages[0], x):
        x = x.with_dims([batch_dim, *x.dims])
        stages = [Stage(node.layer, node.layer.infer(x, ctx))]
    if x and batch_dim not in x.dims and _differs_between_sequences(node, stages[0]):
        x = x.with_dims([batch_dim, *x.dims])
        stages = [Stage(node.layer, node.layer.infer(x, ctx))]
    if node.batch_norm:
        stages.append(Stage(node.batch_norm, node.batch_norm.infer(stages[0].plan.output, ctx)))
    layer, plan = stages[-1]
    output = plan.output
    if node.common.out_dim and (renamed := _made_axis_named(plan, sources, node.common.out_dim)):
        made, named = renamed
        if node.common.out_dim.is_dynamic():
            stages[-1] = Stage(layer, replace(plan, new_dims={**plan.new_dims, named: made}))
        output = output.replacing({made: named})
    for stage in stages:
        for param in stage.plan.params.values():
            parse_initializer(param.initializer)  # to report a bad one early
    output = output.with_name(node.path)
    output.measures = plan.measures
    reads_whole_batch = batch_dim in stages[0].plan.axes or any(x.spans_batch for x in (*sources, *ctx.refs.values()))
    output.spans_batch = reads_whole_batch and batch_dim not in output.dims
    return LayerNode(node, _check_output(output, node), x, stages, ctx.requested_dim)


def _made_axis_named(plan: Plan, sources: list[Tensor], named: Dim) -> tuple[Dim, Dim] | None:
    """Return the one axis that the layer has made and that "out_dim" fits, and the Dim that replaces it."""
    if named in plan.output.dims or plan.has_own_lengths:
        return None
    made = [dim for dim in plan.output.dims if dim != batch_dim and not any(dim in x.dims for x in sources)]
    fitting = [dim for dim in made if dim.size == named.size]
    if len(fitting) == 1:
        return fitting[0], fitting[0].named_as(named)
    if named.is_dynamic() and len(made) == 1 and made[0].size is not None:
        return made[0], named.with_size(made[0].size)
    return None


def _needs_batch_axis(stage: Stage, x: Tensor) -> bool:
    """Return whether the layer needs each sequence's length although its input, such as positions, has no batch."""
    works_on_dynamic_axis = any(dim in stage.plan.axes and dim.has_padding() for dim in x.dims)
    return works_on_dynamic_axis and not stage.layer.ignores_padding(stage.plan, x) and batch_dim not in x.dims


def _differs_between_sequences(node: ParsedLayer, stage: Stage) -> bool:
    """Return whether a mask or a search gives each sequence its own state or output, even if they share the input."""
    return node.holds_output or (stage.plan.steps and bool(node.masks or node.beam_size))


def _check_output(output: Tensor, node: ParsedLayer) -> Tensor:
    """Compare the output with what the options say about it, and return it with the feature axis "out_dim"."""
    common = node.common
    if common.n_out not in (None, output.dim):
        raise OptionError("n_out", f"is {common.n_out}, but the output is {output.describe()}. Correct or remove it.")
    has_like_axis = any(dim.is_dynamic() and common.out_dim and dim.is_like(common.out_dim) for dim in output.dims)
    if common.out_dim and common.out_dim not in (*output.dims, output.sparse_dim) and not has_like_axis:
        if output.feature_dim is None or output.dim != common.out_dim.size:
            raise OptionError("out_dim", f"{common.out_dim} does not fit the output, {output.describe()}.")
        output = output.replacing({output.feature_dim: common.out_dim})
    if common.out_type and "out_type" not in option_types(type(node.layer)):  # a class that declares it has applied it
        check_out_type(common.out_type, output)
    if common.out_shape is not None:
        check_out_shape(common.out_shape, output)
    return output
