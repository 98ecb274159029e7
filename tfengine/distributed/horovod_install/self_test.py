"""The test that `tfengine install-horovod` runs on two ranks.

Its argument is the number of GPUs it needs to use them.
"""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Literal

import numpy as np

from tfengine.backend import tf, tune_process
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed.devices import session_config
from tfengine.distributed.joining import join
from tfengine.distributed.launch import detect_launch
from tfengine.distributed.options import DistributedOptions
from tfengine.errors import UserError


def check_symbols() -> None:
    """Load Horovod's op library, which resolves all its symbols, also those that only the GPU code calls."""
    package = importlib.util.find_spec("horovod")
    assert package and package.origin
    try:
        tf.load_op_library(str(next(Path(package.origin).parent.glob("tensorflow/mpi_lib*"))))
    except tf.errors.NotFoundError as error:
        raise UserError(f"it does not link: {str(error).rpartition('.so: ')[2]}") from error


def check_sums(device: Literal["cpu", "gpu"]) -> None:
    """Join the ranks, sum the result of a while loop over them, then sum a vector on the host."""
    launch, settings = detect_launch(os.environ), RunSettings(device=device)
    context = join(launch, DistributedOptions(timeout=60), settings)
    with tf.Graph().as_default() as graph:
        start = tf.constant([1.0, 10.0]) * (context.rank + 1)
        _, doubled = tf.while_loop(lambda step, _: step < 3, lambda step, value: (step + 1, 2 * value), [0, start])
        total = context.collectives().sum(doubled)
    with context.session(graph, session_config(settings, launch.local_rank)) as session, context.in_collective():
        sums = session.run(total).tolist()
    sums += context.sum(np.array([context.rank + 1.0])).tolist()
    context.close()
    if sums != (expected := [24.0, 240.0, 3.0]):
        raise UserError(f"the all-reduce gave {sums}, not {expected}.")


if __name__ == "__main__":
    tune_process()
    try:
        check_symbols()
        has_gpus = len(tf.config.list_physical_devices("GPU")) >= int(sys.argv[1])
        check_sums("gpu" if has_gpus else "cpu")
    except UserError as error:
        sys.exit(f"error: {error}")
    print(f"passed: all symbols resolve, and two ranks sum the result of a loop on the {'GPU' if has_gpus else 'CPU'}")
