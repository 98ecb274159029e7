"""Errors that a user can fix. The command line prints them without a traceback."""

import difflib
import os
import signal
import sysconfig
import time
import traceback
from collections.abc import Iterable

from tfengine.tensorflow_errors import describe_failure, is_from_tensorflow

IMPORT_TIME_NS = time.time_ns()
"""When tfengine was imported, as all its parts import this module. A newer source file may not be what runs."""


class UserError(ValueError):
    """An error in the user's input. Its message says where it is, what was found, and how to fix it."""


class ConfigError(UserError):
    """An error in a config file or in one of its keys."""


class DataError(UserError):
    """An error in a dataset, one of its files or one of its sequences."""


class CheckpointError(UserError):
    """A checkpoint or a file that belongs to it is missing, damaged or made for another network."""


class NetworkError(UserError):
    """An error in a layer. `layer` is the layer's path, and `option` the option to change, if one is known."""

    def __init__(self, message: str, *, layer: str = "", option: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer
        self.option = option


class OptionError(UserError):
    """An error in one option. The caller adds which layer, dataset or key the option belongs to."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option = option
        self.problem = problem

    def __str__(self) -> str:
        return f'option "{self.option}": {self.problem}'


class Stopped(BaseException):
    """Raised after a job has stopped because of a signal. Running the same command again resumes the job."""

    STATUS = 75  # EX_TEMPFAIL
    # Windows, where tfengine.data also runs, has no SIGUSR1.
    SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name))


def nearest(name: object, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """Return the known name that is most similar to `name`, or None if none reaches the similarity `cutoff`."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: object, known: Iterable[str], *, most: int = 30) -> str:
    """Return a sentence that suggests the known name nearest to `name`, or else lists up to `most` known names."""
    names = sorted(known)
    match = nearest(name, names)
    if match:
        return f'Did you mean "{match}"?'
    if not names:
        return "There are none to choose from."
    end = ", ..." if len(names) > most else "."
    return f"Choose from: {', '.join(names[:most])}{end}"


def explain(error: BaseException) -> str:
    """Return a message of a few lines for an error, with its place in the user's code if it has one.

    An error that is not a `UserError` also gets the name of its type.
    """
    text = str(error)
    if is_from_tensorflow(error):
        text = describe_failure(error)
    elif not isinstance(error, UserError):
        first_line = text.strip().partition("\n")[0]
        text = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    frame = users_frame(error)
    place = f"{frame.filename}:{frame.lineno}: " if frame else ""
    return "\n  ".join([place + text, *getattr(error, "__notes__", ())])


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Return the innermost frame of the error's traceback that is in the user's own code, or None."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_users_file(frame.filename):
            return frame
    return None


_LIBRARIES = (os.path.dirname(__file__) + os.sep, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<")


def is_users_file(path: str) -> bool:
    """Return whether a source file is the user's own: neither part of tfengine nor of an installed library."""
    return not path.startswith(_LIBRARIES) and "site-packages" not in path and os.path.isfile(path)
