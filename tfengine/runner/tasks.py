"""Run a config's task, alone or as one of several ranks."""

import contextlib
import os
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from tfengine.config import Config
from tfengine.config.keys.settings import RankSettings, RunSettings, read_group
from tfengine.distributed import DistributedContext
from tfengine.distributed.cores import limiting_numpy_threads, take_share_of_cores, thread_count
from tfengine.distributed.joining import join
from tfengine.distributed.launch import detect_launch
from tfengine.distributed.options import DistributedOptions, asks_for_ranks, options_of
from tfengine.distributed.output import whole_lines
from tfengine.errors import ConfigError, Stopped, explain
from tfengine.inference.forward import forward
from tfengine.inference.priors import compute_priors
from tfengine.inference.search import search
from tfengine.runner.dataset_dump import dump_dataset
from tfengine.runner.jobs import open_job, run_startup_callback
from tfengine.runner.opening import ConfigLike, OpenConfig, open_config
from tfengine.runner.tuning import tune
from tfengine.runtime.job import Job
from tfengine.runtime.signals import StopRequest
from tfengine.training.evaluation import evaluate
from tfengine.training.trainer import initialize_model, train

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
                    run_startup_callback(callback, keys, launch)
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


def _run_job(
    opened: OpenConfig, context: DistributedContext, stop: StopRequest, command: str | None, task: Task | None
) -> Any:
    """Run `task`, or else the task that the config names."""
    with open_job(opened, context, stop, command) as job:
        if not task and job.settings.run.task == "hyper_param_tuning":  # it makes a job of its own for each trial
            return tune(opened, job)
        return (task or TASKS[job.settings.run.task])(job)


def _distributed_options(config: Config) -> DistributedOptions:
    settings = read_group(config, RankSettings)
    try:
        return options_of(settings)
    except ConfigError as error:
        raise ConfigError(config.with_source(str(error))) from None
