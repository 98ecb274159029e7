"""Run a check in a child process, and pass its results to the command through standard output."""

import json
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

_MARK = "tfengine result: "
TIMEOUT_SECONDS = 300.0
"""Seconds after which a check's process counts as hung."""
_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class CheckResult:
    """The result of one check: its name, what was found, and a remedy if it failed."""

    check: str
    text: str
    remedy: str | None = None
    """Given if, and only if, the check has failed."""

    @property
    def passed(self) -> bool:
        return not self.remedy

    def format(self) -> str:
        """Return the result as a row of the report, with the remedy on a second line."""
        if self.passed:
            return f"{'ok':<8}{self.check:<16}{self.text}"
        return f"{'FAILED':<8}{self.check:<16}{self.text}\n{'':<24}{self.remedy}"

    def send(self) -> None:
        """Print the result in the form that `run_check_process` reads."""
        print(_MARK + json.dumps(asdict(self)), flush=True)


@contextmanager
def start_process(command: Sequence[str], folder: Path | None = None) -> Iterator[subprocess.Popen[str]]:
    """Start a process with both its outputs in `stdout`. It is terminated after the timeout, or after the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, text=True, errors="replace", **pipes) as process:  # type: ignore[call-overload]

        def end() -> None:
            process.terminate()  # which lets a launcher end its ranks
            try:
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

        timer = threading.Timer(TIMEOUT_SECONDS, end)
        timer.daemon = True
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            end()


def run_check_process(command: Sequence[str], *, check: str, remedy: str) -> Iterator[CheckResult]:
    """Run a command, and yield the results that it sends. If it crashes, yield a failed `check` with `remedy`."""
    other_lines = []
    with start_process(command) as process:
        assert process.stdout
        for line in process.stdout:
            if _MARK in line:  # horovodrun puts the rank before it
                yield CheckResult(**json.loads(line.partition(_MARK)[2]))
            else:
                other_lines.append(line)
        if status := process.wait():
            yield CheckResult(check, describe_exit(status, other_lines), remedy)


def describe_exit(status: int, lines: Sequence[str]) -> str:
    """Return why a process has failed, judging by its exit status and its output."""
    for line in lines:
        if error := re.search(r"\berror: (.+)", line):
            return error[1]
    if status in (-signal.SIGTERM, -signal.SIGKILL):
        return f"its process was killed: it hung for {TIMEOUT_SECONDS:g} s, or memory ran out"
    if status < 0:
        return f"its process crashed with {signal.Signals(-status).name}"
    return next((line.strip() for line in reversed(lines) if line.strip()), f"its process ended with status {status}")
