"""Check and time an all-reduce.

Run it with `python -m`, either under a launcher or with the number of ranks to start.
"""

import os
import statistics
import sys
import time

import numpy as np

from tfengine.backend import tf, tune_process
from tfengine.backend.gpus import offered_gpus
from tfengine.commands.doctor.results import CheckResult
from tfengine.config.keys.settings import RunSettings
from tfengine.distributed import DistributedContext
from tfengine.distributed.cores import take_share_of_cores
from tfengine.distributed.devices import session_config
from tfengine.distributed.joining import join
from tfengine.distributed.launch import SUPERVISED, Launch, detect_launch
from tfengine.distributed.options import DistributedOptions
from tfengine.distributed.supervisor import end_with_supervisor, supervise
from tfengine.errors import UserError, explain

_SIZES = {"one float": 1, "16 MB": 1 << 22}
_REPEATS = 9
_WRONG_SUM = 'Train with distributed = {"sync_on_cpu": True, "shared_memory": False}, and try NCCL_P2P_DISABLE=1.'


def time_all_reduce(context: DistributedContext, settings: RunSettings, floats: int, *, repeats: int) -> float | None:
    """Return the median seconds of an all-reduce on the rank's device, or None if any rank gets a wrong sum."""
    config = session_config(settings, context.local_rank, context.threads)
    seconds, is_wrong, num_ranks = [], False, context.num_ranks
    with tf.Graph().as_default() as graph, context.session(graph, config) as session:
        own = tf.compat.v1.placeholder(tf.float32, [])
        total = context.collectives().sum(tf.fill([floats], own))
        extremes = tf.reduce_min(total), tf.reduce_max(total)
        for repeat in range(repeats):
            began = time.perf_counter()
            with context.in_collective():
                found = session.run(extremes, {own: repeat + context.rank})
            seconds.append(time.perf_counter() - began)
            is_wrong |= not np.array_equal(found, [num_ranks * repeat + sum(range(num_ranks))] * 2)
    return None if context.count(is_wrong) else statistics.median(seconds)


def check_all_reduce(launch: Launch) -> None:
    """Join the other ranks, time all-reduces of two sizes, and send the result from rank 0."""
    tune_process()
    if SUPERVISED in os.environ:
        end_with_supervisor()
    is_pinned = take_share_of_cores(launch)
    settings = RunSettings(device="cpu" if len(offered_gpus()) < launch.num_ranks else None)
    context = join(launch, DistributedOptions(timeout=60), settings, is_pinned=is_pinned)
    seconds = {size: time_all_reduce(context, settings, floats, repeats=_REPEATS) for size, floats in _SIZES.items()}
    times = ", ".join(f"{size} {_describe_time(taken)}" for size, taken in seconds.items())
    remedy = _WRONG_SUM if None in seconds.values() else context.host_fallback
    if context.rank == 0:
        CheckResult(
            "all-reduce", f"{launch.num_ranks} ranks through {context.describe_transport()}: {times}", remedy
        ).send()
    context.close()


def _describe_time(seconds: float | None) -> str:
    return "gives a wrong sum" if seconds is None else f"{1000 * seconds:.1f} ms"


def main(arguments: list[str]) -> int:
    try:
        if arguments:
            return supervise(int(arguments[0]), ["-m", __spec__.name])
        check_all_reduce(detect_launch(os.environ))
    except UserError as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
