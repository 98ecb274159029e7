"""Check a config's keys, each by itself."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.cleanup import Cleanup
from tfengine.commands.check.report import Finding, Report
from tfengine.config import Config
from tfengine.config.keys.settings import Settings, checked_key, keys_of, make_group
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS, refuse_unsupported_keys
from tfengine.config.source import ConfigSource
from tfengine.distributed.options import options_of
from tfengine.errors import NetworkError, OptionError, UserError, explain, users_frame
from tfengine.options import option_types
from tfengine.runtime.weights.start_values import active_preloads
from tfengine.training.update.optimizers import choose_optimizer


class Notebook:
    """Puts errors into a report, each with its line."""

    def __init__(self, report: Report, source: ConfigSource, overridden: Collection[str] = ()) -> None:
        self.report, self.source, self._overridden = report, source, overridden

    @contextmanager
    def noting(self, key: str | None = None) -> Iterator[None]:
        """An error in the block ends only the block. `key` is at fault, unless the error names another."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, UserError | OSError) and not users_frame(error):
                raise
            self.note(error, key)

    def note(self, error: Exception, key: str | None = None, *, prefix: str = "") -> None:
        message, line = explain(error), None
        if place := re.match(rf"{re.escape(self.report.config)}(?::(\d+))?: ", message):
            message, line = message[place.end() :], int(place[1]) if place[1] else None
        if isinstance(error, NetworkError) and error.layer:
            line = line or self.source.line_of_layer(error.layer, error.option)
            self.report.add(Finding(message=prefix + message, line=line, layer=error.layer, option=error.option))
            return
        key = named[1] if (named := re.match(r'(?:command line: )?key "(\w+)"', message)) else key
        if named and key in self._overridden and not (line or prefix or message.startswith("command line")):
            message = f"command line: {message}"
        if key and not message.startswith(("command line", "++")):
            line = line or self.source.line_of_key(key)
        self.report.add(Finding(message=prefix + message, line=line, key=key))


def checked_settings(config: Config, notebook: Notebook) -> Settings:
    """Each bad key is noted, and then has its default."""
    for key in UNSUPPORTED_KEYS:
        with notebook.noting(key):
            refuse_unsupported_keys(config, [key])
    settings = Settings(**{name: _group(config, group, notebook) for name, group in option_types(Settings).items()})
    for error in settings.conflicts():
        notebook.note(config.error(error.option, error.problem))
    with notebook.noting("optimizer"):
        choose_optimizer(settings.update, settings.network.behavior_version)
    with notebook.noting("cleanup_old_models"):
        Cleanup.from_settings(settings.checkpoints)
    with notebook.noting("preload_from_files"):
        active_preloads(settings, Start(None, 0))
    with notebook.noting("distributed"):
        options_of(settings.ranks)
    return settings


def _group(config: Config, group: Any, notebook: Notebook) -> Any:
    values = {}
    for key, kind in keys_of(group).items():
        with notebook.noting(key):
            if (value := checked_key(config, key, kind)) is not None:
                values[key] = value
    while True:
        try:
            return make_group(config, group, values)
        except OptionError as error:
            notebook.note(config.error(error.option, error.problem))
            del values[error.option]
