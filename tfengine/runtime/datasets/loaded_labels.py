"""Find the labels that a network is bound to, because it loads variables that were trained with them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from tfengine.checkpoints.labels import KeyLabels, Labels, checkpoint_labels
from tfengine.checkpoints.names import Start
from tfengine.checkpoints.vocabularies import vocabulary_path_of
from tfengine.checkpoints.weights.fine_tuned import as_whole_model
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.data.base.labels import FINE_TUNE, first_difference
from tfengine.errors import CheckpointError
from tfengine.network.plan.nodes import ParsedPrev
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.weights.start_values import active_preloads, load_on_init_sources


class LabelNames(NamedTuple):
    """The name of each label id of one data key."""

    names: list[str]
    owner: str
    """The checkpoint or dataset that the names come from, as messages call it."""


class _Origin(NamedTuple):
    """The checkpoint that a variable is loaded from, and the variable's name there."""

    prefix: str
    name: str


def indexed_variables(plan: NetworkPlan, key: str) -> list[str]:
    """Return the variables whose rows or columns stand for the labels of a key.

    They belong to the first layers with parameters that read the key, such as an embedding, and to the last ones before
    it is used as a target.
    """
    size, readers = plan.extern_data[key].dim or 0, defaultdict[str, list[str]](list)

    def sources(path: str) -> list[str]:
        node = plan.nodes[path].parsed
        return [*node.inputs, node.of] if isinstance(node, ParsedPrev) else node.inputs

    def has_label_axis(path: str) -> bool:
        return path in plan.nodes and (plan.nodes[path].output.sparse or (plan.nodes[path].output.dim or 0) >= size)

    def passes_labels_on(path: str) -> bool:
        return has_label_axis(path) and all(len(param.shape) < 2 for param in plan.nodes[path].params.values())

    for path in plan.nodes:
        for source in sources(path):
            readers[source].append(path)
    target = DATA_PREFIX + key
    predicting = [path for path, node in plan.nodes.items() if node.target == target and has_label_axis(path)]
    choosing = [path for path in predicting if plan.nodes[path].output.sparse]
    after = _reach([*readers[target], *choosing], lambda path: readers[path] if passes_labels_on(path) else ())
    before = _reach(predicting, lambda path: filter(has_label_axis, sources(path)) if passes_labels_on(path) else ())
    params = [(path, name, param) for path in after | before for name, param in plan.nodes[path].params.items()]
    # An embedding's bias has nothing to do with the labels.
    indexed = [(path, name) for path, name, param in params if path in before or len(param.shape) > 1]
    return sorted({plan.variable_name(path, name) for path, name in indexed})


def _reach(first: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    """Return all paths that can be reached from `first` by applying `following` repeatedly."""
    found, pending = set[str](), list(first)
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            pending += following(path)
    return found


def loaded_labels(plan: NetworkPlan, settings: Settings, start: Start, built: Collection[str]) -> dict[str, LabelNames]:
    """Return, by key, the labels of the checkpoints that its variables come from. Raise if those disagree.

    `built` are the keys whose vocabulary was just built from the training data.
    """
    origins, bound = _origins(plan, settings, start), dict[str, LabelNames]()
    stored = functools.cache(checkpoint_labels)
    for key, tensor in plan.extern_data.items():
        variables = indexed_variables(plan, key)
        loaded = [origins[name] for name in variables if name in origins]
        found = [(origin.prefix, _entry(stored(origin.prefix), origin.name, key, plan)) for origin in loaded]
        if start.prefix and not any(entry for _, entry in found) and all(o.prefix == start.prefix for o in loaded):
            found.append((start.prefix, stored(start.prefix).get(key)))
        if loaded and key in built and not any(entry for _, entry in found):
            raise CheckpointError(
                f'{vocabulary_path_of(loaded[0].prefix)}: is missing, so the labels of "{loaded[0].name}" in '
                f'{loaded[0].prefix} are unknown. Restore it, or give "{key}" a "vocab_file". {FINE_TUNE}'
            )
        for prefix, entry in found:
            if entry is None:
                continue
            if prefix == start.prefix and loaded and entry.dim and tensor.dim and entry.dim != tensor.dim:
                raise CheckpointError(
                    f'{prefix}: was trained with {entry.dim} labels for "{key}", but there are {tensor.dim} now. '
                    f"Restore the vocabulary or data that it was trained with. {FINE_TUNE}"
                )
            first = bound.setdefault(key, LabelNames(list(entry.names), prefix))
            if (index := first_difference(entry.names, first.names)) is not None:
                raise CheckpointError(
                    f'{prefix}: has "{entry.names[index]}" as label {index} of "{key}", but {first.owner} has '
                    f'"{first.names[index]}". Load the layers for these labels from models with the same vocabulary.'
                )
    return bound


def _entry(labels: Labels, variable: str, key: str, plan: NetworkPlan) -> KeyLabels | None:
    """Return the stored labels that index `variable`. The model that stored them may have named the key otherwise."""
    if key in labels and labels[key].variables is None:
        return labels[key]
    keys = [name for name, entry in labels.items() if variable in (entry.variables or ())]
    if key not in keys and not plan.extern_data[key].sparse:
        return None  # features that lead straight into the output layer
    if key in keys:
        return labels[key]
    return labels[keys[0]] if keys else None


def _origins(plan: NetworkPlan, settings: Settings, start: Start) -> dict[str, _Origin]:
    """Return where `start_values` will take each loaded variable from. Unreadable sources are left to it to report."""
    origins: dict[str, _Origin] = {}
    open_once = functools.cache(lambda path: as_whole_model(open_weights(path)))

    def add_origins(pretrained: Pretrained, variables: Collection[str]) -> None:
        with suppress(CheckpointError, OSError):
            source = open_once(pretrained.filename)
            for variable, stored_name in pretrained.stored_names(variables).items():
                if stored_name in source.shapes:
                    origins[variable] = _Origin(source.location, stored_name)

    for name, pretrained in load_on_init_sources(plan).items():
        add_origins(pretrained, [name])
    if start.prefix:
        add_origins(Pretrained(filename=start.prefix), plan.variables)
    for pretrained in active_preloads(settings, start).values():
        add_origins(pretrained, plan.variables)
    return origins
