"""Load a config and run its task, as one rank among however many were started."""

import functools
import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from typing import Any

from tfengine.backend import load_tensorflow, tune_process
from tfengine.cli.arguments import with_task
from tfengine.cli.dump import dump
from tfengine.cli.logs import logging_to
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.imports import legacy_imports
from tfengine.config import Config
from tfengine.config.loading import FROM_DICT, load_config, warn_of_unknown_keys
from tfengine.config.settings import RankSettings, RunSettings, Settings, read_group, read_settings
from tfengine.config.source import ConfigSource
from tfengine.config.stages import Stages
from tfengine.distributed import DistributedContext
from tfengine.distributed.devices import take_share_of_cores
from tfengine.distributed.joining import join
from tfengine.distributed.launch import SUPERVISED, Launch, detect_launch
from tfengine.distributed.options import DistributedOptions, asks_for_ranks, options_of
from tfengine.distributed.supervisor import end_with_supervisor
from tfengine.errors import ConfigError, NetworkError, Stopped, explain
from tfengine.layers import registry
from tfengine.limits import applying
from tfengine.options import call_with
from tfengine.training.datasets import Datasets
from tfengine.training.evaluation import evaluate
from tfengine.training.forward import forward
from tfengine.training.job import Job
from tfengine.training.search import search
from tfengine.training.signals import StopRequest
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
    """`task` runs instead of the one that the config names."""
    tune_process()
    if SUPERVISED in os.environ:
        end_with_supervisor()
    with StopRequest() as stop:
        return run_ranks(functools.partial(load_config, path, overrides), stop, debug=debug, task=task)


def run_ranks(load: Callable[..., Config], stop: StopRequest, *, debug: bool, task: Task | None) -> Any:
    """`load` takes `rank` and `num_ranks`."""
    launch = detect_launch(os.environ)
    take_share_of_cores(launch)
    with legacy_imports(), ExitStack() as stack:
        config = load(rank=launch.rank, num_ranks=launch.num_ranks)
        stack.enter_context(applying(read_group(config, RunSettings).limits or {}))
        if launch.num_ranks == 1 and asks_for_ranks(read_group(config, RankSettings)):
            launch = detect_launch(os.environ, trust_allocation=True)
            config.rank, config.num_ranks = launch.rank, launch.num_ranks
            take_share_of_cores(launch)
        callback = config.checked("startup_callback", Callable[..., Any])
        options = _rank_options(config, launch, is_final=callback is None)
        context = join(launch, options, read_group(config, RunSettings))
        try:
            if callback:
                load_tensorflow()
                with context.rank_0_excused():
                    call_with("startup_callback", callback, config=config)
                context.reconfigure(_rank_options(config, launch, is_final=True))
            result = _run_task(config, context, stop, task)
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
        return run_alone(functools.partial(load_config, path, overrides), task)


def run_alone(load: Callable[[], Config], task: Task) -> Any:
    """For a task of one process that saves no state: it joins no ranks, and leaves signals as they are."""
    with legacy_imports():
        config = load()
        with applying(read_group(config, RunSettings).limits or {}):
            if callback := config.checked("startup_callback", Callable[..., Any]):
                load_tensorflow()
                call_with("startup_callback", callback, config=config)
            return _run_task(config, DistributedContext(), StopRequest(), task)


def _rank_options(config: Config, launch: Launch, *, is_final: bool) -> DistributedOptions:
    """Until `is_final`, the startup callback may still ask for ranks."""
    settings = read_group(config, RankSettings)
    if is_final and launch.num_ranks > 1 and launch.launcher != "--nproc" and not asks_for_ranks(settings):
        raise ConfigError(
            f"{config.path}: {launch.launcher} started {launch.num_ranks} ranks, but the config is for one process. "
            "To have them train one model, add `distributed = {}` or pass ++distributed True."
        )
    try:
        return options_of(settings)
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None


def _with_files_of_rank_0(settings: Settings, context: DistributedContext) -> Settings:
    """Rank 0 alone has files, but whether it saves decides which collectives all ranks run."""
    return replace(settings, checkpoints=context.from_rank_0(lambda: settings.checkpoints))


def _run_task(config: Config, context: DistributedContext, stop: StopRequest, task: Task | None) -> Any:
    with logging_to(read_group(config, RunSettings), context.rank):
        warn_of_unknown_keys(config)
        settings = _with_files_of_rank_0(read_settings(config), context)
        if context.num_ranks > 1:
            log.info(f"ranks: {context.num_ranks}, reduce_type {context.options.reduce_type}")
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
            raise ConfigError(f"{config.path}: {explain(error)}") from error
        finally:
            datasets.close()
