"""Time tfengine beside its peers, in one run on one machine. Run it while nothing else does.

    python tools/benchmark.py [blstm] [short_sequences] [g2p_attention] [g2p_transformer] [ranks] [provider]

Engines are timed from outside, by when their checkpoints appear, which leaves out start-up and compiling.
The peers are installed into environments of their own in the work folder, unless their Pythons are given.
"""

import argparse
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import benchmark_data
import workload_data

from tfengine.distributed.supervisor import free_addresses

TOOLS = Path(__file__).resolve().parent
PEERS = {
    "returnn": ["tensorflow-cpu==2.22.0", "returnn==1.20261022.211313", "dm-tree", "h5py", "setuptools"],
    "torch": ["torch==2.13.0", "numpy", "h5py"],
}
TFENGINE = [sys.executable, "-m", "tfengine"]
HOROVODRUN = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2"]


@dataclass
class Bench:
    work: Path
    repeats: int
    pythons: dict[str, str | None]

    def python_of(self, peer: str) -> str:
        python = Path(self.pythons[peer] or self.work / peer / "bin" / "python").absolute()
        if not self.pythons[peer] and not (self.work / peer / "ready").exists():
            self.output_of([sys.executable, "-m", "venv", peer])
            self.output_of([str(python), "-m", "pip", "install", *PEERS[peer]])
            (self.work / peer / "ready").touch()
        return str(python)

    def output_of(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
        done = subprocess.run(
            command, cwd=self.work, env={**os.environ, **(environment or {})}, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"error: {' '.join(command)} failed:\n{(done.stdout + done.stderr)[-2000:]}")
        return done.stdout

    def epoch_seconds(self, engine: Sequence[str], workload: str, *options: str, epochs: int = 3) -> float:
        shutil.rmtree(self.work / "out", ignore_errors=True)
        self.output_of([*engine, str(TOOLS / "workloads" / f"{workload}.py"), "++num_epochs", str(epochs), *options])
        first, last = (self.work / f"out/{workload}/model.{epoch:03d}.index" for epoch in (1, epochs))
        return (last.stat().st_mtime - first.stat().st_mtime) / (epochs - 1)

    def medians(self, *timers: Callable[[], float]) -> list[float]:
        """The timers take turns, so that a slow minute of the machine hits them alike."""
        rounds = [[timer() for timer in timers] for _ in range(self.repeats)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def search_seconds(self, engine: Sequence[str], workload: str) -> float:
        """The whole command, on the checkpoint of the last training."""
        (self.work / "best.py").unlink(missing_ok=True)
        options = (
            "++task search ++load_epoch 3 ++num_epochs 3 ++search_output_file best.py ++search_output_file_format py"
        )
        began = time.perf_counter()
        self.output_of([*engine, str(TOOLS / "workloads" / f"{workload}.py"), *options.split()])
        return time.perf_counter() - began


def blstm(bench: Bench) -> Iterator[str]:
    returnn, torch = bench.python_of("returnn"), bench.python_of("torch")
    ours, of_torch, of_returnn = bench.medians(
        lambda: bench.epoch_seconds(TFENGINE, "blstm"),
        lambda: float(bench.output_of([torch, str(TOOLS / "workloads" / "torch_peer.py")])),
        lambda: bench.epoch_seconds([returnn, "-m", "returnn"], "blstm"),
    )
    yield f"blstm, an epoch: tfengine {ours:.2f} s"
    yield f"  PyTorch {of_torch:.2f} s ({of_torch / ours:.2f}x), RETURNN {of_returnn:.2f} s ({of_returnn / ours:.2f}x)"


def short_sequences(bench: Bench) -> Iterator[str]:
    engines = (TFENGINE, [bench.python_of("returnn"), "-m", "returnn"])
    ours, theirs = bench.medians(
        *(functools.partial(bench.epoch_seconds, e, "short_sequences", epochs=2) for e in engines)
    )
    yield f"short_sequences, an epoch: tfengine {ours:.2f} s, RETURNN {theirs:.1f} s ({theirs / ours:.1f}x)"


def pronunciation(workload: str, bench: Bench) -> Iterator[str]:
    returnn = [bench.python_of("returnn"), "-m", "returnn"]
    theirs, ours, our_search, their_search = bench.medians(
        *(functools.partial(bench.epoch_seconds, engine, workload) for engine in (returnn, TFENGINE)),
        *(functools.partial(bench.search_seconds, engine, workload) for engine in (TFENGINE, returnn)),
    )
    yield f"{workload}, an epoch: tfengine {ours:.1f} s, RETURNN {theirs:.1f} s ({theirs / ours:.2f}x)"
    yield f"  search: tfengine {our_search:.1f} s, RETURNN {their_search:.1f} s ({their_search / our_search:.2f}x)"


def ranks(bench: Bench) -> Iterator[str]:
    """Two ranks on one core each, against one rank on one core."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    one, two = (["taskset", "--cpu-list", cores] for cores in (f"{first}", f"{first},{second}"))

    def beside_another() -> float:
        """Cores share caches, power and often more, so even processes that never talk slow each other."""
        other = ["taskset", "--cpu-list", f"{second}", *TFENGINE, str(TOOLS / "workloads" / "blstm.py")]
        endless = ["++model", "None", "++num_epochs", "1000", "++log_verbosity", "0"]
        with subprocess.Popen([*other, *endless], cwd=bench.work, stderr=subprocess.DEVNULL) as process:
            try:
                seconds = bench.epoch_seconds([*one, *TFENGINE], "blstm")
                if process.poll() is not None:
                    sys.exit(f"error: {' '.join(other)} ended early.")
                return seconds
            finally:
                process.kill()

    alone, crowded, *together = bench.medians(
        lambda: bench.epoch_seconds([*one, *TFENGINE], "blstm"),
        beside_another,
        lambda: bench.epoch_seconds([*two, *TFENGINE, "--nproc", "2"], "blstm"),
        lambda: bench.epoch_seconds([*two, *HOROVODRUN, *TFENGINE], "blstm", "++distributed", "True"),
    )
    yield f"blstm, an epoch: one rank on one core {alone:.2f} s"
    yield f"  with the other core busy: {crowded:.2f} s, so this machine allows two ranks {alone / crowded:.0%}"
    for name, seconds, costs in zip(("TensorFlow", "Horovod"), together, _collective_costs(bench, two), strict=True):
        yield f"  two ranks through {name}: {seconds:.2f} s, {alone / 2 / seconds:.0%} of twice the speed"
        yield "    an all-reduce without shared memory: " + ", ".join(re.findall(r"cost (.*)", costs))


def _collective_costs(bench: Bench, pinned: list[str]) -> tuple[str, str]:
    script, workers = [sys.executable, str(TOOLS / "collective_costs.py")], free_addresses(2)
    tasks = [{"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}} for rank in (0, 1)]
    with subprocess.Popen([*pinned, *script], env={**os.environ, "TF_CONFIG": json.dumps(tasks[1])}):
        through_tensorflow = bench.output_of([*pinned, *script], {"TF_CONFIG": json.dumps(tasks[0])})
    return through_tensorflow, bench.output_of([*pinned, *HOROVODRUN, *script])


def provider(bench: Bench) -> Iterator[str]:
    yield from benchmark_data.run(bench.work, bench.python_of("returnn"), bench.python_of("torch"))


def main() -> None:
    parts: dict[str, Callable[[Bench], Iterator[str]]] = {"blstm": blstm, "short_sequences": short_sequences}
    parts |= {name: functools.partial(pronunciation, name) for name in ("g2p_attention", "g2p_transformer")}
    parts |= {"ranks": ranks, "provider": provider}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all")
    parser.add_argument("--work", type=Path, default=Path("out/benchmark"), help="the folder for data and peers")
    parser.add_argument("--repeats", type=int, default=3, help="each epoch time is the median of so many runs")
    parser.add_argument("--dictionary", type=Path, metavar="FOLDER", help="as for examples/pronunciation; else made up")
    for peer in PEERS:
        parser.add_argument(f"--{peer}-python", metavar="PATH", help=f"a Python with {' '.join(PEERS[peer])}")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}. Choose from: {', '.join(parts)}.")
    # All engines are timed on the CPU. RETURNN would otherwise compile for any CUDA toolkit that it finds.
    os.environ.update(CUDA_VISIBLE_DEVICES="", DISABLE_CUDA="1")
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.work.resolve(), options.repeats, {peer: getattr(options, f"{peer}_python") for peer in PEERS})
    workload_data.write_all(bench.work, options.dictionary)
    for name in options.parts or parts:
        for line in parts[name](bench):
            print(line, flush=True)


if __name__ == "__main__":
    main()
