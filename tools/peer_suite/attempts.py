"""Run steps that may fail, hang or crash, and log what became of each."""

import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any


def note(out: Path, case: str, what: str, error: BaseException | None = None) -> None:
    """Add the outcome of a case to the log."""
    detail = f"{type(error).__name__}: {str(error).strip()[:200]!r}" if error else ""
    with open(out / "harvest.log", "a") as log:
        print(what, case, detail, sep="\t", file=log)


def attempt(out: Path, case: str, function: Callable[..., Any], *args: Any) -> None:
    """Call a function with a time limit, and log its failure."""

    def too_slow(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, too_slow)
    signal.alarm(60)
    try:
        function(*args)
    except (Exception, SystemExit) as error:
        note(out, case, f"{function.__name__} failed", error)
    signal.alarm(0)


def in_fork(out: Path, function: Callable[..., Any], *args: Any) -> None:
    """Call a function in a silent child process, and log a crash."""
    if pid := os.fork():
        if status := os.waitpid(pid, 0)[1]:
            note(out, function.__name__, f"killed {status}")
        return
    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        function(*args)
    except BaseException as error:
        note(out, function.__name__, "killed", error)
    os._exit(0)
