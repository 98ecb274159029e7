"""Load a config and run its task, as one rank among however many were started."""

import functools
import logging
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from typing import Any

from tfengine.backend import load_tensorflow, tune_process
from tfengine.backend.gpus import use_only
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.imports import legacy_imports
from tfengine.config import Config
from tfengine.config.checks.ignored_keys import refuse_ignored_keys
from tfengine.config.checks.output_paths import refuse_overwriting_inputs
from tfengine.config.keys.settings import RankSettings, RunSettings, Settings, read_group, read_settings
from tfengine.config.loading import FROM_DICT, load_config
from tfengine.config.overrides import with_task
from tfengine.config.source import ConfigSource
from tfengine.config.stages import Stages
from tfengine.distributed import DistributedContext
from tfengine.distributed.cores import limiting_numpy_threads, take_share_of_cores, thread_count
from tfengine.distributed.devices import guarding_gpus, own_gpu
from tfengine.distributed.joining import join
from tfengine.distributed.launch import SUPERVISED, Launch, detect_launch
from tfengine.distributed.options import DistributedOptions, asks_for_ranks, options_of
from tfengine.distributed.output import whole_lines
from tfengine.distributed.supervisor import end_with_supervisor
from tfengine.errors import ConfigError, NetworkError, Stopped, explain
from tfengine.inference.forward import forward
from tfengine.inference.search import search
from tfengine.layers import registry
from tfengine.limits import apply_limits
from tfengine.options import call_with
from tfengine.runner.dump import dump
from tfengine.runner.logs import logging_to
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.hardware import log_device
from tfengine.runtime.job import Job
from tfengine.runtime.signals import StopRequest
from tfengine.training.evaluation import evaluate
from tfengine.training.trainer import initialize_model, train

Task = Callable[[Job], Any]
"""What it returns, such as its figures, comes back to the caller on rank 0."""
TASKS: dict[str, Task] = {
    "train": train,
    "eval": evaluate,
    "forward": forward,
    "search": search,
    "initialize_model": initialize_model,
}
log = logging.getLogger(__name__)


def run_config(path: str, overrides: dict[str, str], *, debug: bool, task: Task | None = None) -> Any:
    """`task`, that of `tfengine profile`, runs instead of the one that the config names."""
    tune_process()
    if SUPERVISED in os.environ:
        end_with_supervisor()
    with StopRequest() as stop:
        return run_ranks(functools.partial(load_for_rank, path, overrides), stop, debug=debug, task=task)


def load_for_rank(path: str, overrides: Mapping[str, str], launch: Launch) -> Config:
    with guarding_gpus(path, overrides, launch.local_rank):
        return load_config(path, overrides, rank=launch.rank, num_ranks=launch.num_ranks)


def run_ranks(load: Callable[[Launch], Config], stop: StopRequest, *, debug: bool, task: Task | None) -> Any:
    launch = detect_launch(os.environ)
    is_pinned = take_share_of_cores(launch)
    with legacy_imports(), ExitStack() as stack:
        if launch.num_ranks > 1:
            stack.enter_context(whole_lines(launch))
        config = load(launch)
        stack.enter_context(apply_limits(read_group(config, RunSettings).limits or {}))
        if launch.num_ranks == 1 and asks_for_ranks(read_group(config, RankSettings)):
            launch = detect_launch(os.environ, trust_allocation=True)
            config.rank, config.num_ranks = launch.rank, launch.num_ranks
            is_pinned = take_share_of_cores(launch)
        callback = config.checked("startup_callback", Callable[..., Any])
        context = join(launch, _rank_options(config), read_group(config, RunSettings), is_pinned=is_pinned)
        stack.enter_context(limiting_numpy_threads(context.threads or thread_count(launch)))
        try:
            if callback:
                with context.rank_0_without_timeout():
                    _start_up(callback, config, launch)
                context.reconfigure(_rank_options(config))
            result = _run_task(config, context, stop, task, "profile" if task else None)
        except Stopped:
            context.close()
            if context.rank:
                raise Stopped from None  # rank 0 speaks for all
            raise
        except BaseException as error:
            if context.watchdog is None:
                raise
            if debug:
                traceback.print_exc()
            context.watchdog.fail(explain(error))
        context.close()
        return None if context.rank else result


def run_for_output(path: str, overrides: dict[str, str], command: str, task: Task) -> Any:
    """For a command whose result is its standard output: the log, and what the config prints, go to standard error."""
    overrides = with_task(overrides, command, "search")
    tune_process()
    with redirect_stdout(sys.stderr):
        return run_alone(functools.partial(load_for_rank, path, overrides), task, command)


def run_alone(load: Callable[[Launch], Config], task: Task, command: str) -> Any:
    """For a task of one process that saves no state: it joins no ranks, and leaves signals as they are."""
    with legacy_imports():
        config = load(launch := Launch())
        with apply_limits(read_group(config, RunSettings).limits or {}), limiting_numpy_threads(thread_count(launch)):
            if callback := config.checked("startup_callback", Callable[..., Any]):
                _start_up(callback, config, launch)
            return _run_task(config, DistributedContext(), StopRequest(), task, command)


def _start_up(callback: Callable[..., Any], config: Config, launch: Launch) -> None:
    """The callback may use TensorFlow, which must not open other cards. It may also still change `device`."""
    load_tensorflow()
    with suppress(ConfigError):
        use_only(own_gpu(read_group(config, RunSettings), launch.local_rank))
    call_with("startup_callback", callback, config=config)


def _rank_options(config: Config) -> DistributedOptions:
    settings = read_group(config, RankSettings)
    try:
        return options_of(settings)
    except ConfigError as error:
        raise ConfigError(config.with_source(str(error))) from None


def _with_files_of_rank_0(settings: Settings, context: DistributedContext) -> Settings:
    """Rank 0 alone has files, but whether it saves decides which collectives all ranks run."""
    return replace(settings, checkpoints=context.from_rank_0(lambda: settings.checkpoints))


def _run_task(
    config: Config, context: DistributedContext, stop: StopRequest, task: Task | None, command: str | None
) -> Any:
    run = read_group(config, RunSettings)
    refuse_overwriting_inputs(config, command or run.task)
    with logging_to(run, context):
        settings = read_settings(config)
        refuse_ignored_keys(config, settings, command or run.task)
        settings = _with_files_of_rank_0(settings, context)
        if context.num_ranks > 1:
            log.info(f"ranks: {context.num_ranks}, reduce_type {context.options.reduce_type}")
            log_device(settings.run, context)
        for name in context.options.without_effect():
            log.warning(f'"{name}" has no effect with the reduce_type "{context.options.reduce_type}".')
        datasets = Datasets(settings, context.placement)
        try:
            if task is None and settings.run.task == "dump":
                return context.from_rank_0(lambda: dump(settings))
            classes = replace(registry, dialect=ReturnnDialect(config))
            job = Job(settings, Stages(config, settings), classes, context, datasets, stop)
            return (task or TASKS[settings.run.task])(job)
        except NetworkError as error:
            is_placed = error.layer and config.path != FROM_DICT
            line = ConfigSource(config.path).line_of_layer(error.layer, error.option) if is_placed else None
            raise NetworkError(f"{config.path}{f':{line}' if line else ''}: {error}") from error
        except ConfigError as error:
            raise ConfigError(config.with_source(explain(error))) from error
        finally:
            datasets.close()
