"""Keep the lines of different ranks from running into each other."""

import contextlib
import io
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, TextIO

from tfengine.distributed.launch import Launch
from tfengine.progress import CLEAR_LINE, sharing_output


@contextlib.contextmanager
def whole_lines(launch: Launch) -> Iterator[None]:
    """Make a rank write each line with one system call. An unbuffered `print` makes one for each argument."""
    with contextlib.ExitStack() as stack:
        if launch.launcher != "--nproc":  # which clears the bar before another rank's line
            stack.enter_context(sharing_output())
        for stream in (sys.__stdout__, sys.__stderr__):
            if isinstance(stream, io.TextIOWrapper):
                stack.callback(
                    stream.reconfigure, line_buffering=stream.line_buffering, write_through=stream.write_through
                )
                stream.reconfigure(line_buffering=True, write_through=False)
        yield


class MergedOutput:
    """Relays the ranks' output in the supervisor, one whole line at a time.

    Ranks tend to fail alike, so each error is shown once, with its rank.
    """

    def __init__(self) -> None:
        self.errors: set[bytes] = set()
        self._lock = threading.Lock()
        self._relays: list[threading.Thread] = []

    def follow(self, rank: int, process: subprocess.Popen[bytes]) -> None:
        """Start relaying the output of a rank's process."""
        for source, destination in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            if source:
                self._relays.append(threading.Thread(target=self._relay, args=(rank, source, destination), daemon=True))
                self._relays[-1].start()

    def finish(self, seconds: float) -> None:
        """Wait for the last lines, but only for `seconds`: a stray child of a rank may hold a pipe open."""
        for relay in self._relays:
            relay.join(seconds)

    def _relay(self, rank: int, source: IO[bytes], destination: TextIO) -> None:
        """Copy a rank's lines to `destination`, and drop its stderr from an error that another rank has reported."""
        is_repeat = False
        for line in source:
            with self._lock:
                if destination is sys.stderr and line.startswith(b"error: "):
                    is_repeat = line in self.errors
                    self.errors.add(line)
                    line = re.sub(rb"^error: (?!ranks? \d)", b"error: rank %d: " % rank, line)
                if not is_repeat:
                    _write_line(line, destination)


def _write_line(line: bytes, destination: TextIO) -> None:
    clear_bar = CLEAR_LINE.encode() if destination.isatty() else b""
    with contextlib.suppress(OSError):  # if the reader has gone, the ranks must not block on a full pipe
        destination.buffer.write(clear_bar + line.removesuffix(b"\n") + b"\n")
        destination.buffer.flush()
