"""The checks of `tfengine doctor`, in order. Each runs in a process of its own, which a bad driver may crash."""

import importlib.util
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tfengine.commands.doctor import all_reduce, machine
from tfengine.commands.doctor.findings import Finding, findings_of
from tfengine.commands.doctor.trial_run import train_stop_and_resume

_CRASH = (
    'Update the NVIDIA driver, and reinstall TensorFlow with the extra "gpu" or, without a GPU, on a CPU with AVX. '
    "CUDA_VISIBLE_DEVICES= tfengine doctor checks the CPU alone."
)
_NO_RANKS = "Ranks need to reach each other on 127.0.0.1. With GPUs, NCCL_DEBUG=INFO shows what NCCL lacks."


def run_checks(num_ranks: int | None) -> Iterator[Finding]:
    """By default there is one rank for each GPU."""
    num_gpus = 0
    for finding in _check_device(0):
        num_gpus += finding.check == machine.GPU_CHECK
        yield finding
    num_ranks = num_ranks or max(num_gpus, 1)
    if 0 < num_gpus < num_ranks:
        yield Finding("ranks", f"{num_ranks} ranks would share {num_gpus} GPUs", f"Pass --nproc {num_gpus}.")
    with ThreadPoolExecutor() as cards:
        for findings in cards.map(lambda rank: list(_check_device(rank)), range(1, min(num_ranks, num_gpus))):
            yield from findings
    yield from _check_transports(max(num_ranks, 2))
    yield from train_stop_and_resume(num_ranks, on_gpu=num_gpus > 0)


def _check_device(local_rank: int) -> Iterator[Finding]:
    return findings_of([sys.executable, "-m", machine.__name__, str(local_rank)], check="device", remedy=_CRASH)


def _check_transports(num_ranks: int) -> Iterator[Finding]:
    program = [sys.executable, "-m", all_reduce.__name__]
    yield from findings_of([*program, str(num_ranks)], check="all-reduce", remedy=_NO_RANKS)
    if importlib.util.find_spec("horovod"):
        horovodrun = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", str(num_ranks)]
        yield from findings_of([*horovodrun, *program], check="Horovod", remedy="Run `tfengine install-horovod`.")
