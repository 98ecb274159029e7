"""Run on two ranks by benchmark.py. Prints the milliseconds that the transport takes to sum each size."""

import os
import statistics
import time

from tfengine.backend import tf
from tfengine.config.settings import RunSettings
from tfengine.distributed.devices import session_config, take_share_of_cores
from tfengine.distributed.joining import join
from tfengine.distributed.launch import detect_launch
from tfengine.distributed.options import DistributedOptions


def main() -> None:
    launch, settings = detect_launch(os.environ), RunSettings()
    take_share_of_cores(launch)
    context = join(launch, DistributedOptions(shared_memory=False), settings)
    with (
        tf.Graph().as_default() as graph,
        context.session(graph, session_config(settings, launch.local_rank)) as session,
    ):
        for floats in (1, 10**6, 10**7):
            value = tf.compat.v1.placeholder(tf.float32, [])
            total, seconds = context.all_reduce(tf.fill([floats], value))[0], []
            for _ in range(20):
                began = time.perf_counter()
                session.run(total, {value: 1})
                seconds.append(time.perf_counter() - began)
            if launch.rank == 0:
                print(f"cost {floats:,} floats {1000 * statistics.median(seconds):.1f} ms")
    context.close()


if __name__ == "__main__":
    main()
