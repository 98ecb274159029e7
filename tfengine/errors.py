"""Errors that a user can fix. The command line prints them without a traceback."""

import difflib
import os
import signal
import sysconfig
import traceback
from collections.abc import Iterable

from tfengine.tensorflow_errors import describe_failure, is_from_tensorflow


class UserError(ValueError):
    """Bad input. The message gives the place, what was found, and the remedy."""


class ConfigError(UserError):
    """A config file, or a key in it, is at fault."""


class DataError(UserError):
    """A dataset, one of its files or one of its sequences is at fault."""


class CheckpointError(UserError):
    """A checkpoint or a file that belongs to it is missing, damaged or made for another network."""


class NetworkError(UserError):
    """A layer is at fault. `layer` is its path and `option` the option to change, where one is known."""

    def __init__(self, message: str, *, layer: str = "", option: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer
        self.option = option


class OptionError(UserError):
    """One option is at fault. The caller knows whose option it is, and adds that."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option = option
        self.problem = problem

    def __str__(self) -> str:
        return f'option "{self.option}": {self.problem}'


class Stopped(BaseException):
    """A signal asked the job to stop, and it has. The same command goes on from there."""

    STATUS = 75  # EX_TEMPFAIL
    # Windows, where the provider runs too, has no SIGUSR1.
    SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name))


def nearest(name: object, known: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """The known name that `name` most likely misspells."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: object, known: Iterable[str], *, most: int = 30) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = sorted(known)
    if match := nearest(name, names):
        return f'Did you mean "{match}"?'
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:most])}{', ...' if len(names) > most else '.'}"


def explain(error: BaseException) -> str:
    """An error in a few lines. One that we did not raise on purpose gets its type and its place in the user's code."""
    text = str(error)
    if is_from_tensorflow(error):
        text = describe_failure(error)
    elif not isinstance(error, UserError):
        text = f"{type(error).__name__}: {text.strip().partition(chr(10))[0]}".removesuffix(": ")
    frame = users_frame(error)
    place = f"{frame.filename}:{frame.lineno}: " if frame else ""
    return "\n  ".join([place + text, *getattr(error, "__notes__", ())])


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost frame of the traceback that lies neither in this package nor in an installed library."""
    return next(
        (frame for frame in reversed(traceback.extract_tb(error.__traceback__)) if is_users_file(frame.filename)), None
    )


_LIBRARIES = (os.path.dirname(__file__) + os.sep, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), "<")


def is_users_file(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and "site-packages" not in path and os.path.isfile(path)
