"""How many threads a rank should run, and on which cores.

Threads that outnumber the cores spin while they wait for each other, which can halve the speed.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

from tfengine.distributed.launch import Launch

_LAUNCHERS_THAT_NEVER_BIND = ("--nproc", "horovodrun")


def allowed_cores() -> list[int]:
    """Return the cores in the process's CPU mask."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def take_share_of_cores(launch: Launch) -> bool:
    """If all local ranks have one CPU mask, keep to a share of it. Returns whether this has pinned the process."""
    cores, ranks = allowed_cores(), launch.num_local_ranks
    may_be_bound = launch.launcher not in _LAUNCHERS_THAT_NEVER_BIND and len(cores) < (os.cpu_count() or 1)
    if ranks == 1 or may_be_bound or not hasattr(os, "sched_setaffinity"):
        return False
    start, end = (len(cores) * place // ranks for place in (launch.local_rank, launch.local_rank + 1))
    for thread in os.listdir("/proc/self/task"):  # NumPy has started some already
        with contextlib.suppress(OSError):
            os.sched_setaffinity(int(thread), cores[start : max(end, start + 1)])
    return True


def thread_count(launch: Launch, *, is_pinned: bool = False) -> int:
    """Return this rank's share of its CPU mask and its cgroup's quota. Call it once all local ranks have started."""
    if (given := os.environ.get("TF_NUM_INTRAOP_THREADS", "")).isdigit() and int(given):
        return int(given)
    ranks = launch.num_local_ranks
    sharers = 1 if is_pinned or ranks == 1 else min(_ranks_on_our_cores(), ranks)
    return max(int(min(len(allowed_cores()) / sharers, cpu_quota() / ranks)), 1)


def limiting_numpy_threads(threads: int) -> contextlib.AbstractContextManager[object]:
    """Limit NumPy's BLAS to `threads` within the block. By default it uses every core that it saw on import."""
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    is_too_many = any(library["num_threads"] > threads for library in blas.info())
    return blas.limit(limits=threads) if is_too_many else contextlib.nullcontext()


def _ranks_on_our_cores() -> int:
    """Count the processes that have our command line and share a core with us.

    A launcher that binds by socket gives several ranks the same mask, and does not say so.
    """
    command, cores, count = Path("/proc/self/cmdline"), set(allowed_cores()), 0
    for other in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if other.read_bytes() == command.read_bytes() and os.sched_getaffinity(int(other.parent.name)) & cores:
                count += 1
    return max(count, 1)


def cpu_quota(proc: Path = Path("/proc/self")) -> float:
    """Return the CPU quota of the process's cgroup and its parents, in cores. It is infinite if they set none."""
    quotas = [math.inf]
    for folder in _cgroup_folders(proc):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, and v1
            with contextlib.suppress(OSError, ValueError):  # v2 says "max" for no limit
                time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if time > 0:
                    quotas.append(time / period)
    return min(quotas)


def _cgroup_folders(proc: Path) -> Iterator[Path]:
    """Yield the folders of the process's CPU cgroup and of its parents."""
    try:
        groups = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
    except (OSError, ValueError):
        return
    for _, controllers, group in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            is_v1_mount = bool(controllers) and kind == "cgroup" and "cpu" in options.split(",")
            is_v2_mount = not controllers and kind == "cgroup2"
            if is_v1_mount or is_v2_mount:
                # A container mounts only its own part of the tree.
                below = Path(group).relative_to(root) if Path(group).is_relative_to(root) else Path()
                yield from (Path(mount_point, path) for path in (below, *below.parents))
