"""Which cores and which GPU a rank uses."""

import os
from typing import Any

from tfengine.backend import tf
from tfengine.config.settings import RunSettings
from tfengine.distributed.launch import Launch
from tfengine.errors import ConfigError


def take_share_of_cores(launch: Launch) -> None:
    """TensorFlow sizes its thread pools by the cores that the process may use, so this has to come first."""
    if launch.num_local_ranks == 1 or not hasattr(os, "sched_setaffinity"):
        return
    cores, ranks = sorted(os.sched_getaffinity(0)), launch.num_local_ranks
    if launch.launcher in ("Slurm", "Open MPI", "MPICH") and len(cores) < (os.cpu_count() or 1):
        return  # the launcher has bound the ranks itself
    start, end = (len(cores) * place // ranks for place in (launch.local_rank, launch.local_rank + 1))
    os.sched_setaffinity(0, cores[start : max(end, start + 1)])


def session_config(settings: RunSettings, local_rank: int) -> Any:
    gpus = 0 if settings.device == "cpu" else len(tf.config.list_physical_devices("GPU"))
    if settings.device in ("gpu", "cuda") and not gpus:
        raise ConfigError(f'key "device": is "{settings.device}", but TensorFlow finds no GPU. Pass ++device cpu.')
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": min(gpus, 1)})
    if gpus:
        config.gpu_options.allow_growth = True
        config.gpu_options.visible_device_list = str(local_rank % gpus)
    # On a CPU, TensorFlow's graph optimizer takes seconds and gains nothing.
    config.graph_options.rewrite_options.disable_meta_optimizer = not (
        gpus or "graph_options" in (settings.tf_session_opts or {})
    )
    try:
        config.MergeFrom(tf.compat.v1.ConfigProto(**settings.tf_session_opts or {}))
    except (TypeError, ValueError) as error:
        raise ConfigError(f'key "tf_session_opts": {error} Give the fields of a ConfigProto.') from None
    return config
