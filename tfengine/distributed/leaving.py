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


def say_last_words(message: str, kind: str = "error: ") -> None:
    """Report an error, but wait only briefly: a full pipe or a hung disk may be the very trouble."""

    def say() -> None:
        with contextlib.suppress(OSError, ValueError):
            print(kind + message, file=sys.stderr, flush=True)
            if kind and log.hasHandlers():
                log.error(message)
            sys.stdout.flush()

    speaker = threading.Thread(target=say, daemon=True)
    speaker.start()
    speaker.join(1)


def leave(status: int = 1) -> NoReturn:
    """Children go too: horovodrun waits for whoever holds a rank's output open."""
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
