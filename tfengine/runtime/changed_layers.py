"""Warn, outside training, of layers whose options differ from those that the checkpoint was trained with."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.training_state import read_state
from tfengine.config.fingerprint import changed_paths, describe_changes, fingerprint
from tfengine.errors import CheckpointError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.job import Job
from tfengine.runtime.setup_changes import Setup, SetupChanges, network_setup

log = logging.getLogger(__name__)
_LOSS_OPTIONS = re.compile(r"loss\w*|target|only_on_\w+")
_SEARCH_CLASSES = ("'choice'", "'decide'")


def warn_of_changed_layers(job: Job, plan: NetworkPlan, start: Start) -> None:
    """Log which of the computed layers have changed. That is no error: a search config may differ on purpose."""
    if job.context.rank or not start.prefix:
        return
    state = None
    with suppress(CheckpointError):  # only a training needs the state
        state = read_state(start.prefix, with_arrays=False)
    if not state:
        return
    with job.context.rank_0_without_timeout():
        changes = SetupChanges.since(start, state, network_setup(job.settings, job.stages.namespace))
    if paths := [path for path in changes.of_layers() if _is_trained_and_computed(path, changes.before, plan)]:
        lines = describe_changes(changes.before, changes.now, paths, 8)
        log.warning("\n  ".join([f"{start.prefix} was trained with other layers than are computed now:", *lines]))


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
