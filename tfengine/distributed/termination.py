"""End a rank at once, from any thread. Its main thread may be stuck in a collective, so no usual clean-up runs."""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tfengine.files import remove_scratch_files

WRITE_SECONDS = 60.0
"""How long rank 0 of a failed job may take to finish the checkpoint that it is writing."""
log = logging.getLogger(__name__)


def print_without_blocking(message: str, kind: str = "error: ") -> None:
    """Print a message to stderr, and wait at most a second for that: a full pipe or a hung disk may be the problem."""

    def write() -> None:
        with contextlib.suppress(OSError, ValueError):
            print(kind + message, file=sys.stderr, flush=True)
            if kind and log.hasHandlers():
                log.error(message)
            sys.stdout.flush()

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(1)


def exit_now(status: int = 1) -> NoReturn:
    """Kill this process's descendants, remove its scratch files, and exit.

    The descendants must go because horovodrun waits for every process that holds a rank's output open.
    """
    threading.Timer(1, os._exit, [status]).start()
    for pid in list(_descendants(os.getpid())):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        remove_scratch_files()
    os._exit(status)


def _descendants(parent: int) -> Iterator[int]:
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == parent:
                yield int(status.parent.name)
                yield from _descendants(int(status.parent.name))
