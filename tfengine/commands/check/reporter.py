"""Record errors in the report instead of raising them, so that the check can continue."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tfengine.commands.check.report import Problem, Report
from tfengine.config.source import ConfigSource
from tfengine.errors import NetworkError, UserError, explain, users_frame


class ErrorReporter:
    """Adds errors to a report, each with its line in the config. `overridden` has the keys from the command line."""

    def __init__(self, report: Report, source: ConfigSource, overridden: Collection[str] = ()) -> None:
        self.report = report
        self.source = source
        self._overridden = overridden

    @contextmanager
    def catch(self, key: str | None = None) -> Iterator[None]:
        """Record a user's error that ends the block. It is attributed to `key`, unless it names another key."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, UserError | OSError) and not users_frame(error):
                raise
            self.add(error, key)

    def add(self, error: Exception, key: str | None = None, *, prefix: str = "") -> None:
        """Record an error with `prefix` before its message. It is attributed to `key`, unless it names another key."""
        message, line = split_location(self.report.config, explain(error))
        if isinstance(error, NetworkError) and error.layer:
            line = line or self.source.line_of_layer(error.layer, error.option)
            self.report.add_error(Problem(message=prefix + message, line=line, layer=error.layer, option=error.option))
            return
        named_key = re.match(r'(?:command line: )?key "(\w+)"', message)
        if named_key:
            key = named_key[1]
            has_location = line or prefix or message.startswith("command line")
            if key in self._overridden and not has_location:
                message = f"command line: {message}"
        if key and not message.startswith(("command line", "++")):
            line = line or self.source.line_of_key(key)
        self.report.add_error(Problem(message=prefix + message, line=line, key=key))


def split_location(path: str, message: str) -> tuple[str, int | None]:
    """Remove a leading "path: " or "path:line: " from a message. Returns the rest, and the line if there was one."""
    location = re.match(rf"{re.escape(path)}(?::(\d+))?: ", message)
    if not location:
        return message, None
    return message[location.end() :], int(location[1]) if location[1] else None
