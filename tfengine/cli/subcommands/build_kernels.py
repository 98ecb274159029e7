"""Arguments and output of `tfengine build-kernels`."""

import argparse

from tfengine.arithmetic.compiling import kernel_library, load_kernels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{parser.epilog}\n\nSet CXX to choose the compiler, and XDG_CACHE_HOME to choose the cache folder."


def run(options: argparse.Namespace) -> int:
    print("compiling, which takes about half a minute", flush=True)
    path = kernel_library().compile(replace=True)
    load_kernels(threads=1)
    print(f"built {path}")
    return 0
