"""`tfengine install-horovod`."""

import argparse
import sys
import time
from pathlib import Path

from tfengine.distributed.horovod_install import build as horovod_build
from tfengine.distributed.horovod_install.build import VERSION, BuildOptions
from tfengine.distributed.horovod_install.cuda import find_toolkit, tensorflow_cuda_major
from tfengine.errors import UserError
from tfengine.progress import CLEAR_LINE, format_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mpi", action="store_true", help="also build for mpirun")
    parser.add_argument("--nccl", action="store_true", help="reduce between GPUs with NCCL")
    parser.add_argument(
        "--target", type=Path, metavar="FOLDER", help="install there, for PYTHONPATH, not into the environment"
    )


def run(options: argparse.Namespace) -> int:
    install_horovod(mpi=options.mpi, nccl=options.nccl, target=options.target)
    return 0


def install_horovod(*, mpi: bool, nccl: bool, target: Path | None = None) -> None:
    cuda = find_toolkit(tensorflow_cuda_major()) if nccl else None
    if cuda:
        print(f"using the CUDA compiler in {cuda.cuda_home} and NCCL in {cuda.nccl_home}", flush=True)
    options = BuildOptions(mpi=mpi, cuda=cuda)
    if wheel := horovod_build.cached_wheel(options):
        print(f"using the wheel built earlier, {wheel}", flush=True)
    else:
        options.check_tools()
        print(f"downloading and building Horovod {VERSION}, which takes some minutes", flush=True)
        wheel = _build_with_progress(options)
    print("trying it on two ranks before it is installed", flush=True)
    try:
        horovod_build.run_self_test(wheel, options, lambda result: print(result, flush=True))
    except UserError:
        wheel.unlink()  # so that the next try builds anew
        raise
    horovod_build.install(wheel, target)
    if target:
        print(f"Horovod works. To use it, put {target} on PYTHONPATH and {target / 'bin'} on PATH.")
    else:
        print("Horovod works. Train with: horovodrun -np 2 tfengine train config.py")


def _build_with_progress(options: BuildOptions) -> Path:
    began, is_terminal, tenths_shown = time.monotonic(), sys.stdout.isatty(), 0

    def show(done: float) -> None:
        nonlocal tenths_shown
        figures = f"{done:.0%}, {format_duration(time.monotonic() - began)}"
        if is_terminal:
            print(f"{CLEAR_LINE}building [{'#' * int(done * 30):.<30}] {figures}", end="", flush=True)
        elif int(done * 10) > tenths_shown:
            tenths_shown = int(done * 10)
            print(f"building: {figures}", flush=True)

    try:
        return horovod_build.build_wheel(options, show)
    finally:
        print(CLEAR_LINE * is_terminal, end="", flush=True)
