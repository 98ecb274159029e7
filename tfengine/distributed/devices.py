"""Choose a rank's GPU, and the options of its sessions."""

import ast
import contextlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from tfengine.backend import tf, when_loaded
from tfengine.backend.gpus import (
    HOW_TO_GET_A_GPU,
    PhysicalDevice,
    are_gpus_switched_off,
    number_of,
    offered_gpus,
    use_only,
)
from tfengine.config.keys.settings import RunSettings
from tfengine.config.source import ConfigSource
from tfengine.distributed.cores import allowed_cores, thread_count
from tfengine.distributed.launch import Launch
from tfengine.errors import ConfigError, UserError


def asks_for_cpu(settings: RunSettings) -> bool:
    return settings.device == "cpu" or _users_options(settings).device_count.get("GPU") == 0


def own_gpu(settings: RunSettings, local_rank: int) -> PhysicalDevice | None:
    """Return the GPU of this local rank, or None for a job on the CPU. Ranks that outnumber the GPUs share them."""
    if asks_for_cpu(settings):
        return None
    gpus = offered_gpus()
    if listed := _users_options(settings).gpu_options.visible_device_list:
        by_number = {str(number_of(gpu)): gpu for gpu in gpus}
        numbers = [number.strip() for number in listed.split(",")]
        if gpus and not by_number.keys() >= set(numbers):
            raise ConfigError(
                f'key "tf_session_opts": visible_device_list is "{listed}". Choose from: {", ".join(by_number)}.'
            )
        if gpus:
            gpus = [by_number[number] for number in numbers]
    if settings.device and not gpus:
        remedy = "CUDA_VISIBLE_DEVICES hides them all." if are_gpus_switched_off() else HOW_TO_GET_A_GPU
        raise ConfigError(
            f'key "device": is "{settings.device}", but TensorFlow finds no GPU. {remedy} Or pass ++device cpu.'
        )
    return gpus[local_rank % len(gpus)] if gpus else None


def session_config(settings: RunSettings, local_rank: int, threads: int | None = None) -> Any:
    """Return the `ConfigProto` for this rank's sessions, and hide all other GPUs. Call it before building a graph.

    `threads` is the rank's share of the cores, by default that of a single process.
    """
    gpu = own_gpu(settings, local_rank)
    use_only(gpu)
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    # On a CPU, TensorFlow's graph optimizer takes seconds and gains nothing.
    config.graph_options.rewrite_options.disable_meta_optimizer = not (
        gpu or "graph_options" in (settings.tf_session_opts or {})
    )
    config.MergeFrom(_users_options(settings))
    if _says_no_growth(settings.tf_session_opts or {}):
        config.gpu_options.allow_growth = False
    config.device_count["GPU"] = 1 if gpu else 0
    config.gpu_options.visible_device_list = str(number_of(gpu)) if gpu else ""
    config.pluggable_device_options.CopyFrom(config.gpu_options)  # which a device plug-in reads instead
    limit_threads(config, threads or thread_count(Launch()))
    return config


def limit_threads(config: Any, threads: int) -> None:
    """Limit the thread pools in `config`, unless `tf_session_opts` has set them. TensorFlow ignores CPU quotas."""
    if threads < len(allowed_cores()):
        config.intra_op_parallelism_threads = config.intra_op_parallelism_threads or threads
        config.inter_op_parallelism_threads = config.inter_op_parallelism_threads or threads


def guarding_gpus(source: ConfigSource, overrides: Mapping[str, str], local_rank: int) -> AbstractContextManager[None]:
    """Return a context for running a config file, which hides the other GPUs as soon as it imports TensorFlow.

    The config's own code could open all GPUs before its keys are known, so its text is searched for `device = "cpu"`.
    """
    nodes = list(ast.walk(source.tree))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    if {"CUDA_VISIBLE_DEVICES", "set_visible_devices"} & (texts | names):
        return contextlib.nullcontext()  # it chooses for itself, and CUDA reads that variable only once
    is_on_cpu = overrides["device"] == "cpu" if "device" in overrides else any(map(_sets_device_to_cpu, nodes))

    def hide_other_cards() -> None:
        with contextlib.suppress(UserError):  # `session_config` has the last word
            use_only(own_gpu(RunSettings(device="cpu" if is_on_cpu else None), local_rank))

    return when_loaded(hide_other_cards)


def _sets_device_to_cpu(node: ast.AST) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node) == "device = 'cpu'"


def _users_options(settings: RunSettings) -> Any:
    try:
        return tf.compat.v1.ConfigProto(**settings.tf_session_opts or {})
    except (TypeError, ValueError) as error:
        raise ConfigError(f'key "tf_session_opts": {error} Give the fields of a ConfigProto.') from None


def _says_no_growth(options: Mapping[str, Any]) -> bool:
    """Return whether the user has set `allow_growth` to False, which merging protocol buffers takes for unset."""
    gpu_options = options.get("gpu_options")
    return isinstance(gpu_options, Mapping) and gpu_options.get("allow_growth") is False
