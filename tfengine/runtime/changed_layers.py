"""Outside training, compare the layers' options with those that the checkpoint was trained with."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.average_note import is_average
from tfengine.checkpoints.names import Start
from tfengine.checkpoints.training_state import read_state
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.fingerprint import changed_paths, describe_changes, fingerprint
from tfengine.config.keys.fine_tuning import AdapterNames, adapted_weights
from tfengine.errors import CheckpointError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.job import Job
from tfengine.runtime.setup_changes import Setup, SetupChanges, network_setup

log = logging.getLogger(__name__)
_LOSS_OPTIONS = re.compile(r"loss\w*|target|only_on_\w+")
_SEARCH_CLASSES = ("'choice'", "'decide'")


def check_changed_layers(job: Job, plan: NetworkPlan, start: Start) -> None:
    """Warn of computed layers that have changed, since a search config may differ on purpose.

    Raise a `CheckpointError` if one has lost trained layers below it, as when a model is loaded with a smaller depth.
    """
    if job.context.rank or not start.prefix:
        return
    _refuse_other_lora(job, start.prefix)
    state = None
    with suppress(CheckpointError):  # only a training needs the state
        state = read_state(start.prefix, with_arrays=False)
    if not state:
        return
    with job.context.rank_0_without_timeout():
        changes = SetupChanges.since(start, state, network_setup(job.settings, job.stages.namespace))
    if paths := [path for path in changes.of_layers() if _is_trained_and_computed(path, changes.before, plan)]:
        _refuse_lost_layers(start.prefix, changes, paths)
        lines = describe_changes(changes.before, changes.now, paths, 8)
        log.warning("\n  ".join([f"{start.prefix} was trained with other layers than are computed now:", *lines]))


def _refuse_other_lora(job: Job, prefix: str) -> None:
    """Raise if the key `lora` has another rank or alpha than its own checkpoint, whose stored values would win."""
    lora, model = job.settings.network.lora_options, job.settings.checkpoints.model
    if lora is None or not os.path.realpath(prefix).startswith(f"{os.path.realpath(model)}."):
        return
    if is_average(prefix):  # it has the adapters of all its checkpoints side by side
        return
    stored = open_weights(prefix)
    for weight in adapted_weights(stored.shapes)[:1]:
        names = AdapterNames.of(weight)
        rank, scale = stored.shapes[names.left][-1], float(stored.read(names.scale))
        if rank != lora.rank or not math.isclose(scale, lora.scale, rel_tol=1e-6):
            raise CheckpointError(
                f'{prefix}: was trained with "rank": {rank} and "alpha": {scale * rank:g} in the key "lora", so other '
                'values would have no effect. Restore those, or train again with another "model".'
            )


def _refuse_lost_layers(prefix: str, changes: SetupChanges, paths: Sequence[str]) -> None:
    """Raise if a layer at one of the changed `paths` was trained on top of weights that the network no longer has."""
    variables = open_weights(prefix).shapes
    for path in (path for path in paths if path.endswith("/from")):
        scope, reader, _ = path.rsplit("/", 2)
        pending, seen = [reader], {reader}
        while pending:
            for source in re.findall(r"'([^']+)'", changes.before.get(f"{scope}/{pending.pop()}/from", "")):
                entry = f"{scope}/{source}/class"
                if source in seen or entry not in changes.before or entry in changes.now:
                    continue
                if any(f"/{source}/" in f"/{variable}" for variable in variables):
                    raise CheckpointError(
                        f'{prefix}: "{reader}" was trained on top of the layer "{source}", which the network lacks. '
                        "Use the config and the overrides of the training, such as ++depth. To skip that layer on "
                        "purpose, leave it in the network."
                    )
                seen.add(source)
                pending.append(source)


def changes_from(original: Mapping[str, Any], job: Job, plan: NetworkPlan) -> SetupChanges:
    """Return how the layers that `plan` computes differ from those in the network `original`."""
    before, now = fingerprint({"network": original}, {}), network_setup(job.settings, job.stages.namespace)
    changes = SetupChanges(Start(None, 0), before, now, changed_paths(before, now))
    return replace(
        changes, paths=[path for path in changes.of_layers() if _is_trained_and_computed(path, before, plan)]
    )


def _is_trained_and_computed(path: str, trained: Setup, plan: NetworkPlan) -> bool:
    """Return whether the option at `path` belongs to a layer that was trained and is computed now.

    For example, "network/output/unit/att/n_out" belongs to the layer "output/att".
    """
    parts = path.split("/")
    end = 2
    while end + 2 < len(parts) and parts[end] in ("unit", "subnetwork"):
        end += 2
    if end >= len(parts) or _LOSS_OPTIONS.fullmatch(parts[end]):
        return False
    entry, layer = "/".join(parts[:end]), "/".join(parts[1:end:2])
    kind = trained.get(f"{entry}/class")
    if kind is None or kind in _SEARCH_CLASSES or trained.get(f"{entry}/only_on_search") == "True":
        return False
    return any(used == layer or used.startswith(f"{layer}/") for used in plan.reached)
