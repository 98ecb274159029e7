"""The benchmark's part `ranks`."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.timing import TFENGINE, TOOLS, Bench, Run

HOROVODRUN = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", "2"]


def run(bench: Bench) -> Iterator[str]:
    """Time two ranks on one core each against one rank on one core."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    one, two = (["taskset", "--cpu-list", cores] for cores in (f"{first}", f"{first},{second}"))

    def beside_another() -> Run:
        """Time one rank while the other core is busy. Cores share caches and power, so that alone slows it."""
        other = ["taskset", "--cpu-list", f"{second}", *TFENGINE, str(TOOLS / "workloads" / "blstm.py")]
        endless = ["++model", "beside/model", "++num_epochs", "1000", "++save_interval", "1000", "++log_verbosity", "0"]
        shutil.rmtree(bench.work / "beside", ignore_errors=True)
        with subprocess.Popen([*other, *endless], cwd=bench.work, stderr=subprocess.DEVNULL) as process:
            try:
                run = bench.epoch([*one, *TFENGINE], "blstm")
                if process.poll() is not None:
                    sys.exit(f"error: {' '.join(other)} ended early.")
                return run
            finally:
                process.kill()

    runs = bench.rounds(
        lambda: bench.epoch([*one, *TFENGINE], "blstm"),
        beside_another,
        lambda: bench.epoch([*two, *TFENGINE, "--nproc", "2"], "blstm"),
        lambda: bench.epoch([*two, *HOROVODRUN, *TFENGINE], "blstm"),
    )
    alone, crowded, *together = (run.seconds for run in runs)
    yield f"blstm, an epoch: one rank on one core {alone:.2f} s"
    yield f"  with the other core busy: {crowded:.2f} s, so this machine allows two ranks {alone / crowded:.0%}"
    for name, seconds, costs in zip(("TCP", "Horovod"), together, _collective_costs(bench, two), strict=True):
        yield f"  two ranks through {name}: {seconds:.2f} s, {alone / 2 / seconds:.0%} of twice the speed"
        yield "    an all-reduce without shared memory: " + ", ".join(re.findall(r"cost (.*)", costs))


def _collective_costs(bench: Bench, pinned: list[str]) -> tuple[str, str]:
    script = [sys.executable, str(TOOLS / "benchmarks" / "collective_costs.py")]
    return bench.run([*pinned, *script]).output, bench.run([*pinned, *HOROVODRUN, *script]).output
