"""Run a config's task: as one of several ranks, or in a single process."""

import contextlib
import logging
import os
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from tfengine.backend import load_tensorflow
from tfengine.backend.gpus import use_only
from tfengine.config import Config
from tfengine.config.checks.output_paths import refuse_overwriting_inputs
from tfengine.config.keys.settings import RankSettings, RunSettings, read_group
from tfengine.config.overrides import with_task
from tfengine.distributed import DistributedContext
from tfengine.distributed.cores import limiting_numpy_threads, take_share_of_cores, thread_count
from tfengine.distributed.devices import own_gpu
from tfengine.distributed.joining import join
from tfengine.distributed.launch import Launch, detect_launch
from tfengine.distributed.options import DistributedOptions, asks_for_ranks, options_of
from tfengine.distributed.output import whole_lines
from tfengine.errors import ConfigError, Stopped, explain
from tfengine.inference.forward import forward
from tfengine.inference.priors import compute_priors
from tfengine.inference.search import search
from tfengine.options import call_with
from tfengine.runner.dataset_dump import dump_dataset
from tfengine.runner.logs import logging_to
from tfengine.runner.opening import ConfigLike, OpenConfig, open_config
from tfengine.runner.tuning import tune
from tfengine.runtime.hardware import log_device
from tfengine.runtime.job import Job
from tfengine.runtime.signals import StopRequest
from tfengine.training.evaluation import evaluate
from tfengine.training.trainer import initialize_model, train

T = TypeVar("T")
Task = Callable[[Job], Any]
TASKS: dict[str, Task] = {
    "train": train,
    "eval": evaluate,
    "forward": forward,
    "search": search,
    "dump": dump_dataset,
    "compute_priors": compute_priors,
    "initialize_model": initialize_model,
}
"""The function for each value of the config key `task`. It returns the report that `--json` prints."""
log = logging.getLogger(__name__)


def run_task(
    config: ConfigLike,
    overrides: Mapping[str, Any],
    stop: StopRequest,
    *,
    debug: bool = False,
    command: str | None = None,
    task: Task | None = None,
) -> Any:
    """Open a config, join the other ranks if a launcher has started any, and run the config's task.

    Returns the task's result on rank 0, and None on the other ranks. A `command` such as "profile" may bring its own
    `task`, which then runs instead. With `debug`, a rank that fails prints its traceback before it ends the job.
    """
    launch = detect_launch(os.environ)
    is_pinned = take_share_of_cores(launch)
    with contextlib.ExitStack() as stack:
        if launch.num_ranks > 1:
            stack.enter_context(whole_lines(launch))
        opened = stack.enter_context(open_config(config, overrides, launch=launch))
        keys = opened.config
        if launch.num_ranks == 1 and asks_for_ranks(read_group(keys, RankSettings)):
            launch = detect_launch(os.environ, trust_allocation=True)
            keys.rank, keys.num_ranks = launch.rank, launch.num_ranks
            is_pinned = take_share_of_cores(launch)
        callback = keys.checked("startup_callback", Callable[..., Any])
        context = join(launch, _distributed_options(keys), read_group(keys, RunSettings), is_pinned=is_pinned)
        stack.enter_context(limiting_numpy_threads(context.threads or thread_count(launch)))
        try:
            if callback:
                with context.rank_0_without_timeout():
                    _run_startup_callback(callback, keys, launch)
                context.reconfigure(_distributed_options(keys))
            result = _run_job(opened, context, stop, command, task)
        except Stopped:
            context.close()
            if context.rank != 0:
                raise Stopped from None  # only rank 0 prints the message
            raise
        except BaseException as error:
            if context.watchdog is None:
                raise
            if debug:
                traceback.print_exc()
            context.watchdog.fail(explain(error))
        context.close()
        return result if context.rank == 0 else None


def run_in_one_process(opened: OpenConfig, command: str, task: Callable[[Job], T]) -> T:
    """Run a task that saves no training state, and return its result. This joins no ranks and handles no signals."""
    launch = Launch()
    with limiting_numpy_threads(thread_count(launch)):
        callback = opened.config.checked("startup_callback", Callable[..., Any])
        if callback:
            _run_startup_callback(callback, opened.config, launch)
        return _run_job(opened, DistributedContext(), StopRequest(), command, task)


def run_inference_command(path: str, overrides: dict[str, str], command: str, task: Callable[[Job], T]) -> T:
    """Open a config as for a search, and run a command's `task` on it in one process."""
    with open_config(path, with_task(overrides, command, "search"), launch=Launch()) as opened:
        return run_in_one_process(opened, command, task)


def _run_job(
    opened: OpenConfig, context: DistributedContext, stop: StopRequest, command: str | None, task: Task | None
) -> Any:
    """Start the log, validate the config, and run `task` or else the task that the config names."""
    run_settings = read_group(opened.config, RunSettings)
    command = command or run_settings.task
    refuse_overwriting_inputs(opened.config, command)
    with logging_to(run_settings, context):
        own_settings = opened.read_settings(command)
        # Only rank 0 writes checkpoints, but when it does so decides which collectives all ranks run.
        settings = replace(own_settings, checkpoints=context.from_rank_0(lambda: own_settings.checkpoints))
        if context.num_ranks > 1:
            log.info(f"ranks: {context.num_ranks}, reduce_type {context.options.reduce_type}")
            log_device(settings.run, context)
        for name in context.options.without_effect():
            log.warning(f'"{name}" has no effect with the reduce_type "{context.options.reduce_type}".')
        with opened.job(settings, context, stop) as job:
            if not task and settings.run.task == "hyper_param_tuning":  # it makes a job of its own for each trial
                return tune(opened, job)
            return (task or TASKS[settings.run.task])(job)


def _run_startup_callback(callback: Callable[..., Any], config: Config, launch: Launch) -> None:
    """Call the config's `startup_callback`, after hiding the GPUs of other ranks from its TensorFlow code."""
    load_tensorflow()
    with contextlib.suppress(ConfigError):  # the callback may still correct `device`
        use_only(own_gpu(read_group(config, RunSettings), launch.local_rank))
    call_with("startup_callback", callback, config=config)


def _distributed_options(config: Config) -> DistributedOptions:
    settings = read_group(config, RankSettings)
    try:
        return options_of(settings)
    except ConfigError as error:
        raise ConfigError(config.with_source(str(error))) from None
