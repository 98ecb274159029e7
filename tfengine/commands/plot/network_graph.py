"""Turn a network's plan into boxes and arrows, leaving out the nodes that the engine has added."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfengine.errors import NetworkError
from tfengine.network.plan.nodes import ParsedPrev
from tfengine.network.plan.paths import DATA_PREFIX, is_internal, layer_path
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.protocol.search import LabelChooser
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import make_plan
from tfengine.tensor import Tensor, batch_dim

_NUMBER = re.compile(r"\d+")
_MIN_REPEATS = 3


@dataclass(frozen=True, kw_only=True)
class Box:
    """One layer, one input, or `repeats` equal layers of a stack."""

    name: str
    layer_class: str
    shape: str
    parameters: int = 0
    loss: str | None = None
    loop: str | None = None
    """The outermost loop that it lies in."""
    repeats: int = 1


@dataclass(frozen=True)
class Arrow:
    """A connection from the box `source` to the box `target`, which reads it."""

    source: str
    target: str
    is_delayed: bool = False
    """Whether it carries the value of a loop's previous step."""
    is_to_next_block: bool = False


@dataclass(frozen=True)
class Graph:
    """The boxes by layer path, and the arrows between them."""

    boxes: dict[str, Box]
    arrows: list[Arrow]


def network_graph(job: Job) -> Graph:
    """Return the graph of the last epoch's network, or of that of `load_epoch`.

    It includes the layers that only a search uses, such as the input of a choice.
    """
    checkpoints = job.settings.checkpoints
    last = max(checkpoints.num_epochs, len(job.stages.pretrain_networks) + 1)
    epoch = max(checkpoints.load_epoch, 1) if isinstance(checkpoints.load_epoch, int) else last
    settings = job.stages.enter(epoch).settings
    is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
    dataset = None if is_described else job.datasets.for_reading("train", "train", has_targets=True)
    plan = make_plan(replace(job, settings=settings), dataset)
    graph, output = _graph_of_plan(plan), settings.output.search_output_layer
    can_search = any(isinstance(node.layer, LabelChooser) for node in plan.nodes.values())
    if output not in (settings.network.network or {}) or not can_search:
        return graph
    try:
        search = _graph_of_plan(plan_network(settings.network, plan.extern_data, job.registry, [output], search=True))
    except NetworkError:  # the network cannot search
        return graph
    return Graph(search.boxes | graph.boxes, [*dict.fromkeys(graph.arrows + search.arrows)])


def _graph_of_plan(plan: NetworkPlan) -> Graph:
    """Return a box for each input and layer of a plan. Arrows skip the nodes that have no box."""
    counts = Counter[str]()
    for variable in plan.variables.values():
        counts[variable.layer] += math.prod(variable.param.shape)
    boxes = {
        DATA_PREFIX + key: Box(name=DATA_PREFIX + key, layer_class="input", shape=_shape(plan.extern_data[key]))
        for key in plan.data_keys
    }
    for path, node in plan.layers.items():
        if counts[path] or not is_internal(path):
            loop = layer_path(node.parsed.loops[0]) if node.parsed.loops else None
            boxes[path] = Box(
                name=path.removeprefix(f"{loop}/") if loop else path,
                layer_class=node.parsed.class_name,
                shape=_shape(node.output),
                parameters=counts[path],
                loop=loop,
            )

    def origins(path: str, is_delayed: bool = False) -> Iterator[tuple[str, bool]]:
        """Yield the boxes that a node's value comes from, each with whether it is that of the previous step."""
        if path in boxes:
            yield path, is_delayed
        elif (hidden := plan.nodes.get(path)) and isinstance(hidden.parsed, ParsedPrev):
            yield from origins(hidden.parsed.of, True)
        elif hidden:
            for source in hidden.parsed.inputs:
                yield from origins(source, is_delayed)

    for scored in plan.losses.values():
        path = next(origins(scored.parsed.path))[0]
        boxes[path] = replace(boxes[path], loss=scored.loss.loss_class if scored.loss else None)
    arrows = [
        Arrow(source, path, is_delayed)
        for path, node in plan.layers.items()
        if path in boxes
        for need in (*node.parsed.inputs, *node.parsed.masks)
        for source, is_delayed in origins(need)
    ]
    read = {arrow.source for arrow in arrows}
    return Graph({path: x for path, x in boxes.items() if path in read or path in plan.nodes}, [*dict.fromkeys(arrows)])


def fold_repeated_blocks(graph: Graph) -> Graph:
    """Merge layers into one box if their names differ in one number and they are built and connected alike."""
    families: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for path in graph.boxes:
        if number := _NUMBER.search(path):
            families[_name_pattern(path)].append((int(number[0]), path))
    incoming = defaultdict(list)
    for arrow in graph.arrows:
        incoming[arrow.target].append(arrow)

    def structure(number: int, path: str) -> object:
        wiring = {(_name_pattern(x.source), _number(x.source, number) - number, x.is_delayed) for x in incoming[path]}
        return replace(graph.boxes[path], name=""), wiring

    boxes, folded_into = dict(graph.boxes), dict[str, str]()
    for members in map(sorted, families.values()):
        (first, path), (last, _) = members[0], members[-1]
        if len(members) < _MIN_REPEATS or last - first + 1 != len(members):
            continue
        # The first layer reads the stack's input, so its connections and its number of parameters may differ.
        is_alike = len({(boxes[other].layer_class, boxes[other].shape) for _, other in members}) == 1
        if is_alike and all(structure(*member) == structure(*members[1]) for member in members[2:]):
            total = sum(boxes.pop(other).parameters for _, other in members[1:]) + boxes[path].parameters
            name = _NUMBER.sub(f"{{{first}..{last}}}", boxes[path].name, count=1)
            boxes[path] = replace(boxes[path], name=name, parameters=total, repeats=len(members))
            folded_into |= {other: path for _, other in members}
    arrows = []
    for arrow in graph.arrows:
        is_within_stack = arrow.source in folded_into and arrow.target in folded_into
        is_to_next_block = is_within_stack and _number(arrow.source, 0) + 1 == _number(arrow.target, 0)
        source, target = folded_into.get(arrow.source, arrow.source), folded_into.get(arrow.target, arrow.target)
        arrows.append(Arrow(source, target, arrow.is_delayed, is_to_next_block))
    return Graph(boxes, list(dict.fromkeys(arrows)))


def _name_pattern(path: str) -> str:
    """Return a layer's path with "#" in place of its first number."""
    return _NUMBER.sub("#", path, count=1)


def _number(path: str, default: int) -> int:
    """Return the first number in a layer's path."""
    number = _NUMBER.search(path)
    return int(number[0]) if number else default


def _shape(x: Tensor) -> str:
    """Return a shape such as "[B, T, 512]"."""
    sizes = []
    for dim in x.dims:
        if dim == batch_dim:
            sizes.append("B")
        else:
            sizes.append("T" if dim.size is None else str(dim.size))
    return f"[{', '.join(sizes)}]"
