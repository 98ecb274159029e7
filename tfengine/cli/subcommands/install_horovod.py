"""Arguments and output of `tfengine install-horovod`."""

import argparse
from pathlib import Path

from tfengine.cli.printing import show
from tfengine.commands.install_horovod import install_horovod


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mpi", action="store_true", help="also build for mpirun")
    parser.add_argument("--nccl", action="store_true", help="reduce between GPUs with NCCL")
    parser.add_argument(
        "--target", type=Path, metavar="FOLDER", help="install into this folder instead of the environment"
    )


def run(options: argparse.Namespace) -> int:
    target = options.target
    install_horovod(mpi=options.mpi, nccl=options.nccl, target=target, report=show)
    if target:
        show(f"Horovod works. To use it, put {target} on PYTHONPATH and {target / 'bin'} on PATH.")
    else:
        show("Horovod works. Train with: horovodrun -np 2 tfengine train config.py")
    return 0
