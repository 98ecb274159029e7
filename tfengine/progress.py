"""Show the progress of long work: as a tqdm bar in a terminal, and as plain lines in logs and pipes."""

import importlib.util
import logging
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Self, TextIO

CLEAR_LINE = "\r\x1b[K"
"""Erases a bar from the terminal, so that a log line can take its place."""
PLAIN_ONLY = "plain_only"
"""The attribute of a log record that is not printed to a terminal, because the bar shows the same."""

_LOG_INTERVAL_SECONDS = 30.0
_COUNT_DELAY_SECONDS = 2.0
_COUNT_INTERVAL_SECONDS = 10.0
_FRACTION_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
_shares_output = False
log = logging.getLogger(__name__)


def has_terminal() -> bool:
    """Return whether standard output can show a bar."""
    return sys.stdout.isatty() and not _shares_output


@contextmanager
def sharing_output() -> Iterator[None]:
    """Draw no bar in the block: a launcher merges this output with that of other ranks, even on a terminal."""
    global _shares_output
    _shares_output = True
    try:
        yield
    finally:
        _shares_output = False


def format_duration(seconds: float) -> str:
    """Return a duration as "M:SS" or "H:MM:SS"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


class Progress:
    """Shows the progress, loss and speed of a pass over a dataset: as a bar, and as a log line every 30 seconds."""

    def __init__(self, title: str, unit: str = "frames") -> None:
        self._title = title
        self._unit = unit
        self._start_time = self._last_log_time = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, done: float, frames: float, loss: float | None) -> None:
        """Record that the fraction `done` of the pass, with `frames` frames in total, is finished."""
        now = time.monotonic()
        seconds = max(now - self._start_time, 1e-9)
        rate = frames / seconds
        details = f"{rate:,.0f} {self._unit}/s" if rate >= 1 else f"{format_duration(seconds)} so far"
        if loss is not None:
            details = f"loss {loss:.4f}, {details}"
        if self._bar is not None:
            self._bar.set_postfix_str(details, refresh=False)
            self._bar.update(min(done, 1) - self._bar.n)
        elif has_terminal() and log.isEnabledFor(logging.INFO):
            self._bar = _new_bar(
                self._title, sys.stdout, total=1, initial=min(done, 1), postfix=details, bar_format=_FRACTION_FORMAT
            )
        if now - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            remaining = format_duration(seconds * (1 - done) / done) if done else "?"
            log.info(f"{self._title}: {done:.0%}, {details}, {remaining} left", extra={PLAIN_ONLY: True})


@contextmanager
def count_progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of finished items, for work that has no log.

    Progress goes to standard error, so that a piped report stays clean. Work that ends quickly shows nothing.
    """
    if sys.stderr.isatty() and importlib.util.find_spec("tqdm"):  # `tfengine.data` works without it
        with closing(_new_bar(title, sys.stderr, total=total, delay=_COUNT_DELAY_SECONDS)) as bar:
            yield bar.update
        return
    done = 0
    next_line_time = time.monotonic() + _COUNT_DELAY_SECONDS

    def advance(count: int) -> None:
        nonlocal done, next_line_time
        done += count
        now = time.monotonic()
        if now >= next_line_time:
            next_line_time = now + _COUNT_INTERVAL_SECONDS
            of_total = f" of {total:,} ({done / total:.0%})" if total else ""
            print(f"{title}: {done:,}{of_total}", file=sys.stderr, flush=True)

    yield advance


@contextmanager
def fraction_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the finished fraction of the work. A pipe gets a line for each tenth."""
    if has_terminal():
        with closing(_new_bar(title, sys.stdout, total=1, bar_format=_FRACTION_FORMAT)) as bar:
            yield lambda done: bar.update(min(done, 1) - bar.n)
        return
    start_time = time.monotonic()
    tenths_shown = 0

    def print_line(done: float) -> None:
        nonlocal tenths_shown
        if int(done * 10) > tenths_shown:
            tenths_shown = int(done * 10)
            print(f"{title}: {done:.0%}, {format_duration(time.monotonic() - start_time)}", flush=True)

    yield print_line


def _new_bar(title: str, stream: TextIO, **options: Any) -> Any:
    """Return a tqdm bar that is erased when it is closed, and leaves no thread or semaphore in the process."""
    from tqdm import tqdm

    bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar_class.set_lock(threading.RLock())
    columns, rows = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that reports no size
    return bar_class(desc=title, file=stream, leave=False, miniters=0, ncols=columns - 1, nrows=rows, **options)
