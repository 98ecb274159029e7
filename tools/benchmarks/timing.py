"""How the benchmark runs and times a command."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parent.parent
PEERS = {
    # The same build as ours: that for the CPU alone is 120 MB smaller in memory, whichever engine imports it.
    "returnn": [f"tensorflow=={version('tensorflow')}", "returnn==1.20261022.211313", "dm-tree", "h5py", "setuptools"],
    "torch": ["torch==2.13.0", "transformers==5.27.1", "ctranslate2==4.9.5", "numpy", "h5py", "soundfile", "soxr"],
    "pyctcdecode": ["pyctcdecode==0.5.0", "kenlm"],
}
TFENGINE = [sys.executable, "-m", "tfengine"]


class Failed(Exception):
    """A command has failed. The benchmark goes on with its next part."""

    def __init__(self, command: Sequence[str], output: str) -> None:
        super().__init__(f"{shlex.join(command)} failed:\n{output[-2000:]}")


class Run(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    output: str = ""


def workload_file(name: str) -> str:
    return str(TOOLS / "workloads" / f"{name}.py")


@dataclass
class Bench:
    work: Path
    repeats: int
    pythons: dict[str, Path | None]

    def python_of(self, peer: str) -> str:
        python = Path(self.pythons[peer] or self.work / peer / "bin" / "python").absolute()
        ready, packages = self.work / peer / "ready", " ".join(PEERS[peer])
        if not self.pythons[peer] and not (ready.exists() and ready.read_text() == packages):
            self.run([sys.executable, "-m", "venv", peer])
            self.run([str(python), "-m", "pip", "install", *PEERS[peer]])
            ready.write_text(packages)
        return str(python)

    def run(self, command: Sequence[str], folder: Path | None = None) -> Run:
        """Run a command, by default in the work folder. Return its time, peak memory and output."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            began = time.perf_counter()
            with subprocess.Popen(command, cwd=folder or self.work, stdout=output, stderr=errors) as process:
                _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            output.seek(0)
            errors.seek(0)
            if status:
                raise Failed(command, output.read() + errors.read())
            return Run(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())

    def training(self, engine: Sequence[str], workload: str, *options: str) -> Run:
        shutil.rmtree(self.work / "out", ignore_errors=True)
        return self.run([*engine, workload_file(workload), *options])

    def epoch(self, engine: Sequence[str], workload: str, *options: str, epochs: int = 3) -> Run:
        """Time an epoch by when the checkpoints appear, which leaves out start-up and the first epoch."""
        run = self.training(engine, workload, "++num_epochs", str(epochs), *options)
        first, last = (self.work / f"out/{workload}/model.{epoch:03d}.index" for epoch in (1, epochs))
        return run._replace(seconds=(last.stat().st_mtime - first.stat().st_mtime) / (epochs - 1))

    def rounds(self, *timers: Callable[[], Run]) -> list[Run]:
        """Return each timer's median. The timers alternate, so that a slow minute of the machine hits them alike."""
        rounds = [[timer() for timer in timers] for _ in range(self.repeats)]
        return [
            Run(statistics.median(run.seconds for run in runs), statistics.median(run.megabytes for run in runs))
            for runs in zip(*rounds, strict=True)
        ]
