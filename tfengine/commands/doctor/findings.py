"""What a check has found, and how that travels from the check's own process to the command."""

import json
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

_MARK = "tfengine finding: "
PATIENCE = 300.0
"""Seconds after which a check's process counts as hung."""
_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class Finding:
    check: str
    text: str
    remedy: str | None = None
    """Given if, and only if, the check has failed."""

    def send(self) -> None:
        print(_MARK + json.dumps(asdict(self)), flush=True)


@contextmanager
def started(command: Sequence[str], folder: Path | None = None) -> Iterator[subprocess.Popen[str]]:
    """A process with both its outputs in `stdout`. It is ended after `PATIENCE`, or with the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, text=True, errors="replace", **pipes) as process:  # type: ignore[call-overload]

        def end() -> None:
            process.terminate()  # which lets a launcher end its ranks
            try:
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

        timer = threading.Timer(PATIENCE, end)
        timer.daemon = True
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            end()


def findings_of(command: Sequence[str], *, check: str, remedy: str) -> Iterator[Finding]:
    """What the command sends, as it comes. If it crashes, as with a bad driver, a failed `check` follows."""
    other_lines = []
    with started(command) as process:
        assert process.stdout
        for line in process.stdout:
            if _MARK in line:  # horovodrun puts the rank before it
                yield Finding(**json.loads(line.partition(_MARK)[2]))
            else:
                other_lines.append(line)
        if status := process.wait():
            yield Finding(check, describe_ending(status, other_lines), remedy)


def describe_ending(status: int, lines: Sequence[str]) -> str:
    """Why a process failed, from its exit status and its output."""
    if errors := [match[1] for line in lines if (match := re.search(r"\berror: (.+)", line))]:
        return errors[0]
    if status in (-signal.SIGTERM, -signal.SIGKILL):
        return f"its process was killed: it hung for {PATIENCE:g} s, or memory ran out"
    if status < 0:
        return f"its process crashed with {signal.Signals(-status).name}"
    return next((line.strip() for line in reversed(lines) if line.strip()), f"its process ended with status {status}")
