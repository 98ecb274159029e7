"""Kill a training with SIGKILL at random moments, restart it each time, and compare it with an unkilled run.

python tools/kill_training.py --kills 100
python tools/kill_training.py --kills 20 --transport tcp   # or horovod: two ranks, either of which is killed
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tfengine.checkpoints.learning_rate_file import read_history
from tfengine.monitoring.metrics_file import read_metrics
from tfengine.monitoring.tensorboard_events import event_of, split_events

CONFIG = Path(__file__).resolve().parent / "workloads" / "stateful.py"
TFENGINE = [sys.executable, "-m", "tfengine", str(CONFIG)]
COMMANDS = {
    "none": TFENGINE,
    "tcp": [*TFENGINE, "--nproc", "2"],
    "horovod": [str(Path(sys.executable).with_name("horovodrun")), "-np", "2", *TFENGINE],
}


def start(command: list[str], folder: Path) -> subprocess.Popen[str]:
    folder.mkdir(exist_ok=True)
    for file in folder.glob("*.pid"):
        file.unlink()
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def await_line(job: subprocess.Popen[str], *words: str) -> str:
    """Return the job's output up to the first line with one of the words."""
    assert job.stdout
    output = ""
    for line in iter(job.stdout.readline, ""):
        output += line
        if any(word in line for word in words):
            break
    return output


def finish(job: subprocess.Popen[str], output: str = "") -> None:
    output += job.communicate()[0]
    if job.returncode:
        sys.exit(f"error: the training failed:\n{output}")


def run_until_killed(command: list[str], folder: Path, generator: random.Random, seconds: float) -> bool:
    """Start a training and kill it. Returns False if it finished first. One kill in five comes during start-up."""
    job, is_early = start(command, folder), generator.random() < 0.2
    output = await_line(job, "network: ") if is_early else await_line(job, "saved ", "train: ", "dev: ")
    time.sleep(generator.uniform(0, 1 if is_early else seconds))
    if job.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(generator.choice(sorted(folder.glob("*.pid"))).read_text()), signal.SIGKILL)
            output += job.communicate()[0]
            if "is skipped: " in output:
                sys.exit(f"error: a kill has left a damaged checkpoint:\n{output}")
            return bool(job.returncode)
    finish(job, output)
    return False


def result(folder: Path) -> dict[str, object]:
    """Return a run's files, scores and metrics, without the values that depend on the time."""
    history = read_history(str(folder / "out" / "model.learning_rates"))
    found: dict[str, object] = {f"epoch {n}": (record.learning_rate, record.scores) for n, record in history.items()}
    records = read_metrics(folder / "out" / "model.metrics.jsonl")
    found["figures"] = [replace(r, time=0, figures=r.figures | {"frames_per_second": 0}) for r in records]
    events = [event for path in folder.glob("out/model.tensorboard/*") for event in split_events(path.read_bytes())]
    found["events match the figures"] = events == list(map(event_of, records))
    timed = ("model.learning_rates", "model.metrics.jsonl", "model.tensorboard")
    files = [path for path in (folder / "out").iterdir() if not path.name.startswith(timed)]
    return found | {path.name: path.read_bytes() for path in files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--transport", choices=COMMANDS, default="none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="++KEY VALUE")
    options = parser.parse_args()
    command = [*COMMANDS[options.transport], "++num_epochs", str(3 + options.kills // 3), *options.overrides]
    generator, kills = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as work:
        whole, broken = Path(work, "whole"), Path(work, "broken")
        output = await_line(job := start(command, whole), "epoch 1 dev")
        began = time.monotonic()
        finish(job, output)
        seconds = (time.monotonic() - began) / options.kills
        while kills < options.kills:
            shutil.rmtree(broken, ignore_errors=True)
            while kills < options.kills and run_until_killed(command, broken, generator, seconds):
                kills += 1
            finish(start(command, broken))
            expected, found = result(whole), result(broken)
            if different := [name for name in {*expected, *found} if expected.get(name) != found.get(name)]:
                sys.exit(f"error: after {kills} kills, these differ: {', '.join(sorted(different))}")
    print(f"{kills} kills: all checkpoints, scores and metrics are bit-identical to those of an uninterrupted run")


if __name__ == "__main__":
    main()
