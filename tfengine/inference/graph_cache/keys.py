"""Name a graph by a hash of all that shapes it."""

import functools
import hashlib
import os
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.arithmetic.compiling import kernel_library
from tfengine.backend import tf
from tfengine.config.keys.settings import LM_KEYS
from tfengine.errors import IMPORT_TIME_NS
from tfengine.inference.graph_cache.content_hash import UncacheableError, content_hash
from tfengine.inference.graph_cache.store import SWITCH
from tfengine.inference.heads import Head
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.registry import Registry
from tfengine.runtime.model import Model

_SOURCE_FOLDER = Path(__file__).parents[2]
_VARIABLES_WITHOUT_EFFECT = (SWITCH, "TF_CPP_", "TF_ENABLE_ONEDNN_OPTS")


def graph_key(purpose: str, head: Head, model: Model, registry: Registry, *, to_store: bool) -> str:
    """Return the key of the ops that `purpose` names, or raise an `UncacheableError`.

    The weights and the checkpoint are no part of it. Vocabularies count by their sizes and end labels, in the plans.
    The key is the same with `to_store`, but is checked in full, which a look-up does not need.
    """
    plans = [_planned_from(plan) for plan in (head.plan, head.search_plan) if plan]
    options = {name: x for name, x in vars(head.options).items() if not name.endswith(("_data", "_file", "_callback"))}
    options = {name: x for name, x in options.items() if name not in LM_KEYS}  # a neural model is in the plan
    network = [{**vars(head), "plan": None, "search_plan": None, "options": options}, plans]
    classes = [registry.layers, registry.losses]
    back_end = [model.arithmetic, model.has_gpu, model.seed]
    # These texts are no formulas, so they are kept out of `content_hash`.
    software = [purpose, registry.dialect.identity(), _source_hash(), *_libraries(), _environment()]
    content = content_hash([network, classes, back_end], checks_tensorflow=to_store)
    return hashlib.sha256(repr([content, software]).encode()).hexdigest()


def _planned_from(plan: NetworkPlan) -> dict[str, Any]:
    """Return the fields of a plan, without the nodes, which follow from them."""
    given = {field.name: getattr(plan, field.name) for field in fields(plan)}
    return given | {"nodes": None, "order": None, "dialect": None, "settings": vars(plan.settings)}


def _libraries() -> list[str]:
    return [sys.version, np.__version__, tf.version.VERSION, tf.version.GIT_VERSION, kernel_library().path.name]


def _environment() -> list[tuple[str, str]]:
    own = [name for name in os.environ if name.startswith(("TF_", "TFENGINE_"))]
    return [(name, os.environ[name]) for name in sorted(own) if not name.startswith(_VARIABLES_WITHOUT_EFFECT)]


def _source_hash() -> str:
    """Return a hash of tfengine's files. Raise if one has changed under this process, which may run its old code."""
    try:
        walk = os.walk(_SOURCE_FOLDER, followlinks=True)  # `layers` is a link in a clone
        paths = sorted(
            os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(".py")
        )
        digest = _hash_of_files(tuple(paths))
        if not paths or any(os.stat(path).st_ctime_ns > IMPORT_TIME_NS for path in paths):
            raise UncacheableError("tfengine's source is not the one that was imported")
    except OSError as error:
        raise UncacheableError(f"tfengine's source cannot be read ({error})") from None
    return digest


@functools.cache
def _hash_of_files(paths: tuple[str, ...]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(os.fsencode(path.removeprefix(str(_SOURCE_FOLDER))) + b"\0" + file.read() + b"\0")
    return digest.hexdigest()
