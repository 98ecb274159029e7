"""The checks of `tfengine doctor`, in order. Each runs in a process of its own, which a bad driver may crash."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tfengine.commands.doctor import all_reduce, machine
from tfengine.commands.doctor.results import CheckResult, run_check_process
from tfengine.commands.doctor.trial_training import train_stop_and_resume
from tfengine.distributed.launch import detect_launch
from tfengine.errors import UserError

_CRASH_REMEDY = (
    'Update the NVIDIA driver, and reinstall TensorFlow with the extra "gpu" or, without a GPU, on a CPU with AVX. '
    "CUDA_VISIBLE_DEVICES= tfengine doctor checks the CPU alone."
)
_NO_RANKS_REMEDY = "Ranks need to reach each other on 127.0.0.1. With GPUs, NCCL_DEBUG=INFO shows what NCCL lacks."


def run_checks(num_ranks: int | None) -> Iterator[CheckResult]:
    """Run all checks, and yield their results as they arrive. `num_ranks` defaults to the number of GPUs."""
    launch = detect_launch(os.environ)
    if launch.num_ranks > 1:
        raise UserError(f"{launch.launcher} started {launch.num_ranks} ranks. Start one doctor, and give it --nproc.")
    num_gpus = 0
    for result in _check_device(0):
        if result.check == machine.GPU_CHECK:
            num_gpus += 1
        yield result
    num_ranks = num_ranks or max(num_gpus, 1)
    if 0 < num_gpus < num_ranks:
        yield CheckResult("ranks", f"{num_ranks} ranks would share {num_gpus} GPUs", f"Pass --nproc {num_gpus}.")
    with ThreadPoolExecutor() as pool:
        for results in pool.map(lambda rank: list(_check_device(rank)), range(1, min(num_ranks, num_gpus))):
            yield from results
    yield from _check_transports(max(num_ranks, 2))
    yield from train_stop_and_resume(num_ranks, on_gpu=num_gpus > 0)


def _check_device(local_rank: int) -> Iterator[CheckResult]:
    return run_check_process(
        [sys.executable, "-m", machine.__name__, str(local_rank)], check="device", remedy=_CRASH_REMEDY
    )


def _check_transports(num_ranks: int) -> Iterator[CheckResult]:
    """Check an all-reduce with tfengine's own launcher, and with Horovod if that is installed."""
    program = [sys.executable, "-m", all_reduce.__name__]
    yield from run_check_process([*program, str(num_ranks)], check="all-reduce", remedy=_NO_RANKS_REMEDY)
    if importlib.util.find_spec("horovod"):
        horovodrun = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", str(num_ranks)]
        yield from run_check_process([*horovodrun, *program], check="Horovod", remedy="Run `tfengine install-horovod`.")
