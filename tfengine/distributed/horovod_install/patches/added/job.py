"""Sees the ranks of a job to their end, and tells a stop from a crash."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping

from .keeper import STOP_SIGNALS
from .processes import Process

STOPPED = 75  # EX_TEMPFAIL: the same command resumes the job
INTERRUPTED = 130
# A rank that a signal reaches before it listens has done nothing yet, so that is a stop as well.
_STOP_STATUSES = {STOPPED, 128 + signal.SIGTERM, 128 + signal.SIGUSR1}
_OWN_END_SECONDS = 3.0
"""How long the others get to end by themselves, and say why, once a rank has stopped or crashed."""


class JobEndedError(RuntimeError):
    """The job has not finished. `status` is the launcher's exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@contextlib.contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Yields the list of the stop signals that have arrived. Only the main thread can listen."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, lambda got, _: received.append(got)))
        yield received


def supervise(ranks: Mapping[int, Process], received: list[int]) -> None:
    """Return if all ranks finish with status 0. Ranks that are stopping get as long as they need to save."""
    statuses: dict[int, int] = {}  # in the order of ending
    first_end, is_stop_passed_on = math.inf, False
    while len(statuses) < len(ranks):
        time.sleep(0.05)
        statuses |= {rank: status for rank, process in ranks.items() if (status := process.status()) is not None}
        if any(statuses.values()):
            first_end = min(first_end, time.monotonic())
        is_overdue = time.monotonic() > first_end + _OWN_END_SECONDS
        if received.count(signal.SIGINT) > 1:
            for process in ranks.values():
                process.send(signal.SIGKILL)
            raise JobEndedError("interrupted", INTERRUPTED)
        if is_overdue and _crashes(statuses):
            break
        if (received or is_overdue) and not is_stop_passed_on:
            is_stop_passed_on = True
            for process in ranks.values():
                process.send(signal.SIGTERM)  # a rank that got a Ctrl-C of its own would take ours for the second
    if crashes := _crashes(statuses):
        # Ranks end with 1 when they lose a peer, so any other status is nearer to the cause.
        rank = min(crashes, key=lambda rank: statuses[rank] == 1)
        raise JobEndedError(f"rank {rank} {_describe(statuses[rank])}", statuses[rank])
    if any(statuses.values()):
        raise JobEndedError("the ranks have stopped", STOPPED)


def _crashes(statuses: Mapping[int, int]) -> list[int]:
    return [rank for rank, status in statuses.items() if status and status not in _STOP_STATUSES]


def _describe(status: int) -> str:
    if status - 128 in set(signal.Signals):
        return f"was killed by {signal.Signals(status - 128).name}"
    return f"ended with status {status}"
