"""Check the network of each epoch, for training and for search."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tfengine.commands.check.report import LayerRow, Problem
from tfengine.commands.check.reporter import ErrorReporter
from tfengine.config.keys.settings import Settings
from tfengine.errors import NetworkError
from tfengine.network.plan.layer_errors import ErrorCollector
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.parse.syntax import has_search, inner_layers
from tfengine.network.plan.paths import is_internal
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.protocol.registry import Registry
from tfengine.tensor import TensorDict


def check_network(
    settings: Settings, extern_data: TensorDict, registry: Registry, reporter: ErrorReporter, *, prefix: str = ""
) -> dict[str, NetworkPlan]:
    """Plan the network for "training" and, if it can search, for "search". A plan with errors is incomplete."""
    modes: dict[str, list[str] | None] = {"training": None}
    has_choice = has_search(settings.network.network, registry, by_default=True)
    if has_choice or settings.output.search_output_layer != "output":
        modes["search"] = [settings.output.search_output_layer]
    plans = {}
    for mode, outputs in modes.items():
        collector = ErrorCollector(collects=True)
        with collector.catch():
            plans[mode] = plan_network(
                settings.network, extern_data, registry, outputs, search=bool(outputs), errors=collector
            )
        if collector.found and _is_for_another_task(mode, settings, reporter):
            plans.pop(mode, None)
            continue
        for error in collector.found:
            reporter.add(error, "search_output_layer" if outputs else "network", prefix=prefix)
    trains = settings.run.task == "train" and settings.data.train
    if trains and not reporter.report.errors and "training" in plans and not plans["training"].losses:
        error = NetworkError('there is nothing to train for. Give a layer a loss, such as "loss": "ce".')
        reporter.add(error, "network", prefix=prefix)
    return plans


def _is_for_another_task(mode: str, settings: Settings, reporter: ErrorReporter) -> bool:
    """Return whether the config may define another network for this mode's task. If so, note how to check that one."""
    task = "train" if mode == "training" else "search"
    if settings.run.task not in ("train", "search") or settings.run.task == task:
        return False
    if not reporter.source.reads_key("task"):
        return False
    note = f'the network for {mode} was not checked, since the config reads "task". Check again with ++task {task}.'
    if note not in reporter.report.notes:
        reporter.report.notes.append(note)
    return True


def layers_in(layers: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each layer's path and dict, including the layers inside subnetworks and loops."""
    for name, layer in layers.items():
        if isinstance(layer, Mapping) and not str(name).startswith("#"):
            yield f"{prefix}{name}", layer
            yield from layers_in(inner_layers(layer), f"{prefix}{name}/")


def find_unused_layers(network: Mapping[str, Any], plans: list[NetworkPlan], reporter: ErrorReporter) -> list[Problem]:
    """Return a warning for each layer that no plan uses. An unused subnetwork gets one warning in total."""
    reached = {path for plan in plans for path in plan.reached}
    reached |= {path[:end] for path in reached for end, letter in enumerate(path) if letter == "/"}
    unused = [path for path, _ in layers_in(network) if path not in reached]
    return [
        Problem(
            message=f'layer "{path}" is unused: no output and no loss depends on it.',
            line=reporter.source.line_of_layer(path, None),
            layer=path,
        )
        for path in unused
        if path.rpartition("/")[0] not in unused
    ]


def layer_rows(plan: NetworkPlan) -> list[LayerRow]:
    """Return a table row for each layer. Layers that the engine has added are listed only if they have parameters."""
    stepwise = {path for item in plan.order if isinstance(item, LoopBody) for path in item.paths()}
    parameters = dict.fromkeys(plan.nodes, 0)
    for variable in plan.variables.values():
        parameters[variable.layer] += math.prod(variable.param.shape)
    layer_dicts = dict(layers_in(plan.settings.network or {}))
    rows = []
    for path, node in plan.layers.items():
        if is_internal(path) and not parameters[path]:
            continue
        place = None
        if node.parsed.loops:
            place = "in loop" if path in stepwise else "moved out"
        row = LayerRow(
            name=path,
            layer_class=layer_dicts.get(path, {}).get("class", node.parsed.class_name),
            axes=list(map(str, node.output.dims)),
            dtype=node.output.dtype,
            labels=node.output.dim if node.output.sparse else None,
            parameters=parameters[path],
            place=place,
        )
        rows.append(row)
    return rows
