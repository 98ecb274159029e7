"""Open a config for a command that only reads its data."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import NamedTuple

from tfengine.compat.imports import legacy_imports
from tfengine.config.checks.ignored_keys import refuse_ignored_keys
from tfengine.config.keys.settings import Settings, read_settings
from tfengine.config.loading import load_config
from tfengine.config.stages import Stages
from tfengine.errors import ConfigError, UserError, explain, suggest
from tfengine.limits import apply_limits
from tfengine.runtime.datasets.config_datasets import Datasets


class OpenConfig(NamedTuple):
    settings: Settings
    stages: Stages
    datasets: Datasets

    def checked_name(self, name: str) -> str:
        if name not in (names := self.settings.data.dataset_names()):
            raise ConfigError(f'has no dataset "{name}". {suggest(name, names)}')
        return name


@contextmanager
def opened(
    path: str, overrides: Mapping[str, str], command: str, flags: Mapping[str, str] | None = None
) -> Iterator[OpenConfig]:
    """This writes no log file. What the config prints goes to standard error, and so stays out of a report."""
    with legacy_imports(), redirect_stdout(sys.stderr):
        config = load_config(path, overrides)
        settings = read_settings(config)
        refuse_ignored_keys(config, settings, command, flags)
        datasets = Datasets(settings)
        try:
            with apply_limits(settings.run.limits or {}):
                yield OpenConfig(settings, Stages(config, settings), datasets)
        except ConfigError as error:
            raise ConfigError(f"{path}: {explain(error)}") from error
        finally:
            datasets.close()


def refuse_unused(path: str, what: str, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value not in (None, {}, []):
            raise UserError(f"{path} is {what}, so {name} does not apply. Remove it.")
