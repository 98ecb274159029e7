"""Open a config. Every command and the Python API do so through `open_config`."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfengine.checkpoints.selection.start import inference_start
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.imports import ConfigImports
from tfengine.config import Config
from tfengine.config.checks.ignored_keys import refuse_ignored_keys
from tfengine.config.hyperparameters import use_defaults
from tfengine.config.keys.settings import Settings, read_settings
from tfengine.config.loading import config_from_dict, load_config
from tfengine.config.source import ConfigSource
from tfengine.config.stages import Stages
from tfengine.distributed import DistributedContext, Launch
from tfengine.distributed.devices import guarding_gpus
from tfengine.errors import ConfigError, NetworkError, UserError, explain
from tfengine.layers import registry
from tfengine.limits import apply_limits
from tfengine.network.protocol.registry import Registry
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.datasets.memory_data import adopt_memory_data
from tfengine.runtime.job import Job
from tfengine.runtime.signals import StopRequest
from tfengine.runtime.working_folder import working_in

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a config file, or a dict of config keys."""


@dataclass(frozen=True)
class OpenConfig:
    """A config that has been run, with the imports that its functions need."""

    config: Config
    imports: ConfigImports

    @property
    def registry(self) -> Registry:
        """The layer and loss classes that the network may use, including those that the config has registered."""
        return replace(registry, dialect=ReturnnDialect(self.config))

    def read_settings(self, command: str, flags: Mapping[str, str] | None = None) -> Settings:
        """Validate the config's keys, and refuse those that `command` would ignore.

        `flags` maps config keys to the command-line flags that were given in their place.
        """
        settings = read_settings(self.config)
        refuse_ignored_keys(self.config, settings, command, flags)
        return settings

    @contextlib.contextmanager
    def job(
        self, settings: Settings, context: DistributedContext | None = None, stop: StopRequest | None = None
    ) -> Iterator[Job]:
        """Yield the job that a task works on, by default for a single process. Its datasets are closed afterwards.

        Config and network errors in the block get the config's path, and the layer's line where it is known.
        """
        context = context or DistributedContext()
        datasets = Datasets(settings, context.placement)
        try:
            stages = Stages(self.config, settings)
            yield Job(settings, stages, self.registry, context, datasets, stop or StopRequest(), _open_other)
        except NetworkError as error:
            raise NetworkError(f"{self._location_of(error)}: {error}") from error
        except ConfigError as error:
            raise ConfigError(self.config.with_source(explain(error))) from error
        finally:
            datasets.close()

    def _location_of(self, error: NetworkError) -> str:
        if error.layer and self.config.source:
            line = self.config.source.line_of_layer(error.layer, error.option)
            if line:
                return f"{self.config.path}:{line}"
        return self.config.path


@contextlib.contextmanager
def open_config(
    config: ConfigLike,
    overrides: Mapping[str, Any],
    *,
    launch: Launch | None = None,
    use_limits: bool = True,
    adopts_data: bool = True,
) -> Iterator[OpenConfig]:
    """Run a config file, or take a dict of keys, and apply the overrides.

    The config's imports, the classes that it registers, and its key `limits` are in force until the block ends.
    A caller that will compute passes this process's `launch`: the config then sees its rank, and its own TensorFlow
    code opens only that rank's GPU. With `use_limits=False`, the caller validates and applies `limits` itself.
    With `adopts_data=False`, data in memory stays as the config gives it, and cannot be opened.
    """
    if not isinstance(config, str | os.PathLike | Mapping):
        raise ConfigError(f"found a {type(config).__name__} as the config. Give the path of a file, or a dict of keys.")
    imports = ConfigImports(None if isinstance(config, Mapping) else str(Path(config).absolute().parent))
    with _restore_registry(), imports.activate():
        if isinstance(config, Mapping):
            launch = launch or Launch()
            loaded = config_from_dict(config, overrides, rank=launch.rank, num_ranks=launch.num_ranks)
        else:
            loaded = _run_file(os.fspath(config), overrides, launch, imports)
        use_defaults(loaded)
        limits = loaded.checked("limits", Mapping[str, float], {}) if use_limits else {}
        with apply_limits(limits):
            if adopts_data:
                adopt_memory_data(loaded, registry)
            yield OpenConfig(loaded, imports)


@contextlib.contextmanager
def _open_other(path: str) -> Iterator[Job]:
    """Yield the job of a config that another one names. Its paths count from its own folder, if its model is there."""
    file = os.path.abspath(path)
    beside = os.path.dirname(file)
    with (
        working_in(beside) if beside != os.getcwd() and _has_model_beside(file) else contextlib.nullcontext(),
        open_config(file, {"task": "search"}) as opened,
        opened.job(opened.read_settings("predict")) as job,
    ):
        yield job


def _has_model_beside(file: str) -> bool:
    """Return whether a config runs in its own folder, and finds its weights there."""
    try:
        with working_in(os.path.dirname(file)), open_config(file, {"task": "search"}) as opened:
            settings = read_settings(opened.config)
            is_only_pretrained = settings.checkpoints.pretrained_model and not settings.data.train
            return bool(is_only_pretrained or inference_start(settings.checkpoints).prefix)
    except UserError:
        return False


def _run_file(path: str, overrides: Mapping[str, Any], launch: Launch | None, imports: ConfigImports) -> Config:
    source = ConfigSource(path)
    own_builtins = imports.builtins_for(source.tree)
    if launch is None:
        return load_config(source, overrides, builtins=own_builtins)
    with guarding_gpus(source, overrides, launch.local_rank):
        return load_config(source, overrides, rank=launch.rank, num_ranks=launch.num_ranks, builtins=own_builtins)


@contextlib.contextmanager
def _restore_registry() -> Iterator[None]:
    """Unregister the layer and loss classes that the block has registered.

    A class stays if it comes from a library that the block imported and that remains imported, since a second import
    would not register it again.
    """
    modules_before = set(sys.modules)
    tables: list[dict[str, Any]] = [registry.layers, registry.losses]
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        new_libraries = sys.modules.keys() - modules_before
        for table, before in zip(tables, copies, strict=True):
            for name, cls in list(table.items()):
                users_class = getattr(cls, "legacy", cls)  # a layer written for RETURNN is registered in a wrapper
                if users_class.__module__ in new_libraries:
                    continue
                if name in before:
                    table[name] = before[name]
                else:
                    del table[name]
