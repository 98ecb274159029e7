"""Run on two ranks by benchmark.py. Prints the milliseconds that the transport takes to sum each size."""

import os
import sys

from tfengine.commands.doctor.all_reduce import time_all_reduce
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed.cores import take_share_of_cores
from tfengine.distributed.joining import join
from tfengine.distributed.launch import detect_launch
from tfengine.distributed.options import DistributedOptions
from tfengine.distributed.supervisor import supervise


def main() -> None:
    launch, settings = detect_launch(os.environ), RunSettings()
    if launch.num_ranks == 1:
        sys.exit(supervise(2, [__file__]))
    context = join(launch, DistributedOptions(shared_memory=False), settings, is_pinned=take_share_of_cores(launch))
    for floats in (1, 10**6, 10**7):
        if (seconds := time_all_reduce(context, settings, floats, repeats=20)) is None:
            sys.exit(f"error: a sum of {floats:,} floats is wrong.")
        if launch.rank == 0:
            print(f"cost {floats:,} floats {1000 * seconds:.1f} ms")
    context.close()


if __name__ == "__main__":
    main()
