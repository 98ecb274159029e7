"""Keep a config's relative paths apart from those of its caller, in a process that has one working folder."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

one_at_a_time = threading.RLock()
"""Held while a config runs, since that changes the process's import path, log handlers and working folder."""

_PATH_OPTION = re.compile(r"path|files?|datasets?|filename|\w+_(file|files|path)|norm_mean|norm_std_dev")
_changing = threading.Lock()
_callers_folders: list[str] = []


def callers_folder() -> str:
    """Return the working folder as the program has set it, even while another thread is `working_in` a config's."""
    with _changing:
        return _callers_folders[0] if _callers_folders else current_folder()


def current_folder() -> str:
    """Return the working folder, or "" if it has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Make `folder` the working folder for the block. Unless it already is, this waits for a running config."""
    if folder == callers_folder() == current_folder():
        yield
        return
    with one_at_a_time:
        with _changing:
            before = current_folder()
            os.chdir(folder)
            _callers_folders.append(before)
        try:
            yield
        finally:
            with _changing:
                _callers_folders.pop()
                os.chdir(before or folder)


def change_paths(value: Any, change: Callable[[str], str], *, is_path: bool = True) -> Any:
    """Return a path, a list of paths or a dict of options, with `change` applied to each relative path in it."""
    if isinstance(value, Mapping):
        are_paths = is_path and "class" not in value  # as in the "datasets" of a wrapper
        return {
            name: change_paths(item, change, is_path=are_paths or bool(_PATH_OPTION.fullmatch(str(name))))
            for name, item in value.items()
        }
    if type(value) in (list, tuple):
        is_data = len(value) > 0 and isinstance(value[0], Mapping) and "class" not in value[0]
        return value if is_data else type(value)(change_paths(item, change, is_path=is_path) for item in value)
    # A subclass of `str` stands for data in memory.
    if is_path and (type(value) is str or isinstance(value, os.PathLike)):
        path = os.fspath(value)
        return value if not path or path.startswith(("/", "~")) else change(path)
    return value


def anchored(value: Any, folder: str) -> Any:
    """Return a path or a dict of options in which the relative paths start in `folder`."""

    def anchor(path: str) -> str:
        whole = os.path.join(folder, path)
        # HDF files may be joined by commas.
        return whole if os.path.exists(whole) else ",".join(os.path.join(folder, part) for part in path.split(","))

    return change_paths(value, anchor)
