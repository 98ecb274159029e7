"""Check the network of each epoch, for training and for search."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tfengine.commands.check.keys import Notebook
from tfengine.commands.check.report import Finding, LayerRow
from tfengine.config.keys.settings import Settings
from tfengine.errors import NetworkError
from tfengine.network.plan.layer_errors import ErrorCollector
from tfengine.network.plan.paths import is_internal
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.plan.scheduling import LoopBody
from tfengine.network.plan.syntax import has_label_chooser, inner_layers
from tfengine.network.protocol.registry import Registry
from tfengine.tensor import TensorDict


def checked_plans(
    settings: Settings, extern_data: TensorDict, registry: Registry, notebook: Notebook, *, prefix: str = ""
) -> dict[str, NetworkPlan]:
    """By mode. A plan is incomplete if its network has faults."""
    modes: dict[str, list[str] | None] = {"training": None}
    has_choice = has_label_chooser(settings.network.network, registry)
    if has_choice or settings.output.search_output_layer != "output":
        modes["search"] = [settings.output.search_output_layer]
    plans = {}
    for mode, outputs in modes.items():
        faults = ErrorCollector(collects=True)
        with faults.catch():
            plans[mode] = plan_network(
                settings.network, extern_data, registry, outputs, search=bool(outputs), errors=faults
            )
        for error in faults.found:
            notebook.note(error, "search_output_layer" if outputs else "network", prefix=prefix)
    trains = settings.run.task == "train" and settings.data.train
    if trains and not notebook.report.faults and "training" in plans and not plans["training"].losses:
        error = NetworkError('there is nothing to train for. Give a layer a loss, such as "loss": "ce".')
        notebook.note(error, "network", prefix=prefix)
    return plans


def layers_in(layers: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each layer's path and dict, also inside sub-networks and loops."""
    for name, layer in layers.items():
        if isinstance(layer, Mapping) and not str(name).startswith("#"):
            yield f"{prefix}{name}", layer
            yield from layers_in(inner_layers(layer), f"{prefix}{name}/")


def unused_layers(network: Mapping[str, Any], plans: list[NetworkPlan], notebook: Notebook) -> list[Finding]:
    """Of an unused sub-network, only the layer itself is listed."""
    reached = {path for plan in plans for path in plan.reached}
    reached |= {path[:end] for path in reached for end, letter in enumerate(path) if letter == "/"}
    unused = [path for path, _ in layers_in(network) if path not in reached]
    return [
        Finding(
            message=f'layer "{path}" is unused: no output and no loss depends on it.',
            line=notebook.source.line_of_layer(path, None),
            layer=path,
        )
        for path in unused
        if path.rpartition("/")[0] not in unused
    ]


def rows_of(plan: NetworkPlan) -> list[LayerRow]:
    stepwise = {path for item in plan.order if isinstance(item, LoopBody) for path in item.paths()}
    counts = dict.fromkeys(plan.nodes, 0)
    for variable in plan.variables.values():
        counts[variable.layer] += math.prod(variable.param.shape)
    written = dict(layers_in(plan.settings.network or {}))
    return [
        LayerRow(
            name=path,
            layer_class=written.get(path, {}).get("class", node.parsed.class_name),
            axes=list(map(str, node.output.dims)),
            dtype=node.output.dtype,
            labels=node.output.dim if node.output.sparse else None,
            parameters=counts[path],
            place=("in loop" if path in stepwise else "moved out") if node.parsed.loops else None,
        )
        for path, node in plan.layers.items()
        if counts[path] or not is_internal(path)
    ]
