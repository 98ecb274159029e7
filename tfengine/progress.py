"""Show how far long work has got: as a bar in a terminal, and as plain lines in logs and pipes."""

import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

CLEAR_LINE = "\r\x1b[K"
PLAIN_ONLY = "plain_only"
"""Marks a log record that a terminal is spared, because it has the bar."""

_BAR_SECONDS, _LINE_SECONDS, _BAR_WIDTH = 0.1, 30.0, 20
_QUIET_SECONDS, _COUNT_SECONDS = 2.0, 10.0
_shares_output = False
log = logging.getLogger(__name__)


def has_terminal() -> bool:
    """Whether standard output can show a bar."""
    return sys.stdout.isatty() and not _shares_output


@contextmanager
def sharing_output() -> Iterator[None]:
    """Draw no bar: a launcher merges this output with that of other ranks, even if it looks like a terminal."""
    global _shares_output
    _shares_output = True
    try:
        yield
    finally:
        _shares_output = False


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if minutes >= 60 else f"{minutes}:{seconds:02d}"


class Progress:
    """For a pass of the network, beside its log."""

    def __init__(self, title: str, unit: str = "frames") -> None:
        self._title, self._unit = title, unit
        self._has_bar = has_terminal() and log.isEnabledFor(logging.INFO)
        self._began = self._last_line = time.monotonic()
        self._last_bar = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_bar:
            print(CLEAR_LINE, end="", flush=True)

    def update(self, done: float, frames: int, loss: float | None) -> None:
        now = time.monotonic()
        if self._has_bar and now - self._last_bar >= _BAR_SECONDS:
            self._last_bar = now
            columns, figures = shutil.get_terminal_size().columns - 1, self._figures(done, frames, loss, now)
            width = max(min(_BAR_WIDTH, columns - len(self._title) - len(figures) - 4), 0)
            bar = ("#" * int(done * width)).ljust(width, ".")
            print(CLEAR_LINE + f"{self._title} [{bar}] {figures}"[:columns], end="", flush=True)
        if now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            log.info(f"{self._title}: {self._figures(done, frames, loss, now)}", extra={PLAIN_ONLY: True})

    def _figures(self, done: float, frames: int, loss: float | None, now: float) -> str:
        seconds = max(now - self._began, 1e-9)
        speed = f"{frames / seconds:,.0f} {self._unit}/s"
        parts = [f"{done:.0%}", *([] if loss is None else [f"loss {loss:.4f}"]), speed]
        return ", ".join([*parts, f"{format_duration(seconds * (1 - done) / done) if done else '?'} left"])


@contextmanager
def count_progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """For work without a log. Yields a function to call with each amount that is done.

    It writes to standard error, so that a report in a pipe stays clean. Short work shows nothing.
    """
    is_terminal, done, due = sys.stderr.isatty(), 0, time.monotonic() + _QUIET_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        if (now := time.monotonic()) >= due:
            due = now + (_BAR_SECONDS if is_terminal else _COUNT_SECONDS)
            line = f"{title}: {done:,}" + (f" of {total:,} ({done / total:.0%})" if total else "")
            print(CLEAR_LINE + line if is_terminal else line + "\n", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(CLEAR_LINE * is_terminal, end="", file=sys.stderr, flush=True)
