"""Show how far long work has got. It goes to standard error, so that a report in a pipe stays clean."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS, _TERMINAL_SECONDS, _LINE_SECONDS = 2.0, 0.2, 10.0
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def counting(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount that is done. Short work shows nothing."""
    is_terminal, done, due = sys.stderr.isatty(), 0, time.monotonic() + _QUIET_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        if (now := time.monotonic()) >= due:
            due = now + (_TERMINAL_SECONDS if is_terminal else _LINE_SECONDS)
            line = f"{title}: {done:,}" + (f" of {total:,} ({done / total:.0%})" if total else "")
            print(_CLEAR_LINE + line if is_terminal else line + "\n", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(_CLEAR_LINE * is_terminal, end="", file=sys.stderr, flush=True)
