"""Time engines in turns, each in one process that is paused while the others work.

So an engine starts and warms up only once, and yet a slow minute of the machine hits all engines alike. Each is timed
from outside: from when it is continued until it prints the line that ends a round.
"""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.timing import Bench, Failed

ROUND_END = re.compile(r"epoch \d+ (train|score):|round finished")
"""What tfengine and RETURNN log after an epoch, and what the benchmark's own scripts print after a round."""


@dataclass
class Rounds:
    """The seconds of an engine's warm rounds, with the peak memory and the output of its whole process."""

    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0.0
    output: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


class PausedProcess:
    """A command that runs only during its turns."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self.command, self.lines = command, list[str]()
        # In a process group of its own, its workers are paused with it, and the system ends it if the benchmark dies.
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
        assert self._process.stdout
        self._output = self._process.stdout
        self._signal(signal.SIGSTOP)

    def turn(self) -> float:
        """Run until the end of the next round, and return the seconds that it took."""
        began = time.perf_counter()
        self._signal(signal.SIGCONT)
        for line in self._output:
            self.lines.append(line)
            if ROUND_END.match(line):
                self._signal(signal.SIGSTOP)
                return time.perf_counter() - began
        raise Failed(self.command, "".join(self.lines))

    def finish(self) -> float:
        """Run to the end, and return the peak memory in MB."""
        self._signal(signal.SIGCONT)
        self.lines.extend(self._output)
        _, self._process.returncode, usage = os.wait4(self._process.pid, 0)
        if self._process.returncode:
            raise Failed(self.command, "".join(self.lines))
        return usage.ru_maxrss * 1024 / 1e6

    def close(self) -> None:
        if self._process.returncode is None:
            self._signal(signal.SIGKILL)
            self._process.wait()
        self._output.close()

    def _signal(self, number: int) -> None:
        os.killpg(self._process.pid, number)


def take_turns(
    bench: Bench, commands: Mapping[str, Sequence[str]], after_round: Callable[[], None] = lambda: None
) -> dict[str, Rounds]:
    """Time commands that each do a round to warm up, and then `bench.repeats` more."""
    with contextlib.ExitStack() as stack:
        processes = {
            name: stack.enter_context(contextlib.closing(PausedProcess(command, bench.work)))
            for name, command in commands.items()
        }
        results = {name: Rounds() for name in commands}
        for process in processes.values():
            process.turn()
        for _ in range(bench.repeats):
            for name, process in processes.items():
                results[name].seconds.append(process.turn())
            after_round()
        for name, process in processes.items():
            results[name].megabytes = process.finish()
            results[name].output = "".join(process.lines)
        return results
