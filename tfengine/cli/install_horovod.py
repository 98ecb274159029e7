"""`tfengine install-horovod`."""

import argparse
import sys
import time
from pathlib import Path

from tfengine.distributed import horovod_build
from tfengine.distributed.horovod_build import VERSION, BuildOptions
from tfengine.errors import UserError
from tfengine.progress import CLEAR_LINE, clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mpi", action="store_true", help="also build for mpirun")
    parser.add_argument("--nccl", action="store_true", help="reduce between GPUs with NCCL")


def run(options: argparse.Namespace) -> int:
    install_horovod(mpi=options.mpi, nccl=options.nccl)
    return 0


def install_horovod(*, mpi: bool, nccl: bool) -> None:
    options = BuildOptions(mpi=mpi, nccl=nccl)
    if wheel := horovod_build.cached_wheel(options):
        print(f"using the wheel built earlier, {wheel}", flush=True)
    else:
        options.check_tools()
        print(f"downloading and building Horovod {VERSION}, which takes some minutes", flush=True)
        wheel = _build_with_progress(options)
    horovod_build.install(wheel)
    print("installed; trying an all-reduce on two ranks, through Gloo on the CPU", flush=True)
    try:
        horovod_build.prove()
    except UserError:
        wheel.unlink()  # so that the next try builds anew
        raise
    print("Horovod works. Train with: horovodrun -np 2 tfengine train config.py ++distributed True")


def _build_with_progress(options: BuildOptions) -> Path:
    began, is_terminal, tenths_shown = time.monotonic(), sys.stdout.isatty(), 0

    def show(done: float) -> None:
        nonlocal tenths_shown
        figures = f"{done:.0%}, {clock(time.monotonic() - began)}"
        if is_terminal:
            print(f"{CLEAR_LINE}building [{'#' * int(done * 30):.<30}] {figures}", end="", flush=True)
        elif int(done * 10) > tenths_shown:
            tenths_shown = int(done * 10)
            print(f"building: {figures}", flush=True)

    try:
        return horovod_build.build_wheel(options, show)
    finally:
        print(CLEAR_LINE * is_terminal, end="", flush=True)
