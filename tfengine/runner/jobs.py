"""Turn an open config into a job, and run a command on it in one process. This imports nothing for training."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from tfengine.backend import load_tensorflow
from tfengine.backend.gpus import use_only
from tfengine.config import Config
from tfengine.config.checks.output_paths import refuse_overwriting_inputs
from tfengine.config.keys.settings import CheckpointSettings, RunSettings, read_group
from tfengine.config.overrides import with_task
from tfengine.distributed import DistributedContext
from tfengine.distributed.cores import limiting_numpy_threads, thread_count
from tfengine.distributed.devices import own_gpu
from tfengine.distributed.launch import Launch
from tfengine.errors import ConfigError
from tfengine.options import call_with
from tfengine.runner.logs import logging_to
from tfengine.runner.opening import OpenConfig, open_config
from tfengine.runtime.hardware import log_device
from tfengine.runtime.job import Job
from tfengine.runtime.signals import StopRequest

T = TypeVar("T")
log = logging.getLogger(__name__)


def run_in_one_process(opened: OpenConfig, command: str, task: Callable[[Job], T]) -> T:
    """Run a task that saves no training state, and return its result. This joins no ranks and handles no signals."""
    launch = Launch()
    with limiting_numpy_threads(thread_count(launch)):
        callback = opened.config.checked("startup_callback", Callable[..., Any])
        if callback:
            run_startup_callback(callback, opened.config, launch)
        with open_job(opened, DistributedContext(), StopRequest(), command) as job:
            return task(job)


def run_inference_command(path: str, overrides: dict[str, str], command: str, task: Callable[[Job], T]) -> T:
    """Open a config as for a search, and run a command's `task` on it in one process."""
    with open_config(path, with_task(overrides, command, "search"), launch=Launch()) as opened:
        return run_in_one_process(opened, command, task)


@contextlib.contextmanager
def open_job(opened: OpenConfig, context: DistributedContext, stop: StopRequest, command: str | None) -> Iterator[Job]:
    """Start the log, validate the config for `command` or else for its own task, and yield the job."""
    run_settings = read_group(opened.config, RunSettings)
    command = command or run_settings.task
    refuse_overwriting_inputs(opened.config, command)
    with logging_to(run_settings, context):
        own_settings = opened.read_settings(command)
        settings = replace(own_settings, checkpoints=_as_on_rank_0(own_settings.checkpoints, context))
        if context.num_ranks > 1:
            log.info(f"ranks: {context.num_ranks}, reduce_type {context.options.reduce_type}")
            log_device(settings.run, context)
        for name in context.options.without_effect():
            log.warning(f'"{name}" has no effect with the reduce_type "{context.options.reduce_type}".')
        with opened.job(settings, context, stop) as job:
            yield job


def _as_on_rank_0(own: CheckpointSettings, context: DistributedContext) -> CheckpointSettings:
    """Return rank 0's settings: it alone writes checkpoints, but when it does so decides the collectives of all ranks.

    The sources of weights stay each rank's own. They may hold functions, which cannot be sent, and rank 0 reads them.
    """
    shared = context.from_rank_0(lambda: replace(own, preload_from_files=None, pretrained_model=None))
    return replace(shared, preload_from_files=own.preload_from_files, pretrained_model=own.pretrained_model)


def run_startup_callback(callback: Callable[..., Any], config: Config, launch: Launch) -> None:
    """Call the config's `startup_callback`, after hiding the GPUs of other ranks from its TensorFlow code."""
    load_tensorflow()
    with contextlib.suppress(ConfigError):  # the callback may still correct `device`
        use_only(own_gpu(read_group(config, RunSettings), launch.local_rank))
    call_with("startup_callback", callback, config=config)
