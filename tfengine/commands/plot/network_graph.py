"""A planned network as boxes and arrows, without the nodes that only the engine knows."""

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
_LEAST_REPEATS = 3


@dataclass(frozen=True, kw_only=True)
class Box:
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
    source: str
    target: str
    is_delayed: bool = False
    """Whether it carries the value of a loop's step before."""
    is_to_next_block: bool = False


@dataclass(frozen=True)
class Graph:
    boxes: dict[str, Box]
    arrows: list[Arrow]


def graph_of(job: Job) -> Graph:
    """Of the last epoch, or of `load_epoch`. A search adds what training does not read, as the input of a choice."""
    checkpoints = job.settings.checkpoints
    last = max(checkpoints.num_epochs, len(job.stages.pretrain_networks) + 1)
    settings = job.stages.enter(
        max(checkpoints.load_epoch, 1) if isinstance(checkpoints.load_epoch, int) else last
    ).settings
    is_described = settings.network.extern_data or settings.network.num_outputs or not settings.data.train
    dataset = None if is_described else job.datasets.for_reading("train", "train", has_targets=True)
    plan = make_plan(replace(job, settings=settings), dataset)
    graph, output = _graph_of_plan(plan), settings.output.search_output_layer
    can_search = any(isinstance(node.layer, LabelChooser) for node in plan.nodes.values())
    if output not in (settings.network.network or {}) or not can_search:
        return graph
    try:
        search = _graph_of_plan(plan_network(settings.network, plan.extern_data, job.registry, [output], search=True))
    except NetworkError:  # it is made for training alone
        return graph
    return Graph(search.boxes | graph.boxes, [*dict.fromkeys(graph.arrows + search.arrows)])


def _graph_of_plan(plan: NetworkPlan) -> Graph:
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
        for need in filter(None, (*node.parsed.inputs, node.parsed.mask))
        for source, is_delayed in origins(need)
    ]
    read = {arrow.source for arrow in arrows}
    return Graph({path: x for path, x in boxes.items() if path in read or path in plan.nodes}, [*dict.fromkeys(arrows)])


def folded(graph: Graph) -> Graph:
    """Layers whose names differ in one number, and that are built and wired alike, become one box."""
    families: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for path in graph.boxes:
        if number := _NUMBER.search(path):
            families[_family(path)].append((int(number[0]), path))
    incoming = defaultdict(list)
    for arrow in graph.arrows:
        incoming[arrow.target].append(arrow)

    def build(number: int, path: str) -> object:
        wiring = {(_family(x.source), _number(x.source, number) - number, x.is_delayed) for x in incoming[path]}
        return replace(graph.boxes[path], name=""), wiring

    boxes, stand_ins = dict(graph.boxes), dict[str, str]()
    for members in map(sorted, families.values()):
        (first, path), (last, _) = members[0], members[-1]
        if len(members) < _LEAST_REPEATS or last - first + 1 != len(members):
            continue
        # The first reads what lies below the stack, and so may have another number of parameters.
        is_alike = len({(boxes[other].layer_class, boxes[other].shape) for _, other in members}) == 1
        if is_alike and all(build(*member) == build(*members[1]) for member in members[2:]):
            total = sum(boxes.pop(other).parameters for _, other in members[1:]) + boxes[path].parameters
            name = _NUMBER.sub(f"{{{first}..{last}}}", boxes[path].name, count=1)
            boxes[path] = replace(boxes[path], name=name, parameters=total, repeats=len(members))
            stand_ins |= {other: path for _, other in members}
    arrows = [
        Arrow(
            stand_ins.get(x.source, x.source),
            stand_ins.get(x.target, x.target),
            x.is_delayed,
            x.source in stand_ins and x.target in stand_ins and _number(x.source, 0) + 1 == _number(x.target, 0),
        )
        for x in graph.arrows
    ]
    return Graph(boxes, list(dict.fromkeys(arrows)))


def _family(path: str) -> str:
    return _NUMBER.sub("#", path, count=1)


def _number(path: str, default: int) -> int:
    return int(number[0]) if (number := _NUMBER.search(path)) else default


def _shape(x: Tensor) -> str:
    return (
        "[" + ", ".join("B" if dim == batch_dim else "T" if dim.size is None else str(dim.size) for dim in x.dims) + "]"
    )
