"""`--nproc`: start local ranks, and see that they all end together."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from tfengine.distributed.launch import SUPERVISED, detect_launch
from tfengine.distributed.leaving import leave
from tfengine.errors import Stopped, UserError

_GRACE_SECONDS = 3.0


class _ErrorStreams:
    """Passes the ranks' standard error on. Ranks tend to fail alike, so each error is shown once, with its rank."""

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self._lock = threading.Lock()

    def relay(self, rank: int, stream: IO[str]) -> None:
        is_repeat = False
        for line in stream:
            with self._lock:
                if line.startswith("error: "):
                    is_repeat = line in self.seen
                    self.seen.add(line)
                    line = re.sub(r"^error: (?!ranks? \d)", f"error: rank {rank}: ", line)
                if not is_repeat:
                    print(line, end="", file=sys.stderr, flush=True)


def supervise(num_ranks: int, arguments: Sequence[str]) -> int:
    """Run `tfengine *arguments` once for each rank. Returns the job's exit status."""
    if (outer := detect_launch(os.environ)).num_ranks > 1:
        raise UserError(
            f"{outer.launcher} has started {outer.num_ranks} ranks already. Have it start all, without --nproc."
        )
    addresses, errors = free_addresses(num_ranks), _ErrorStreams()
    ranks, relays = [], []
    try:
        for rank in range(num_ranks):
            cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
            environment = {**os.environ, SUPERVISED: "1", "TF_CONFIG": json.dumps(cluster)}
            command = [sys.executable, "-m", "tfengine", *arguments]
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
            ranks.append(subprocess.Popen(command, env=environment, text=True, errors="replace", **pipes))  # type: ignore[call-overload]
            relays.append(threading.Thread(target=errors.relay, args=(rank, ranks[-1].stderr), daemon=True))
            relays[-1].start()
        with _passing_signals_on(ranks) as received:
            failure = _wait(ranks)
    finally:
        for process in ranks:
            process.stdin.close()  # a rank that still runs takes this as its cue, and cleans up
        for process in ranks:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the children of a rank that was killed, too
            process.wait()
    for relay in relays:
        relay.join(_GRACE_SECONDS)
    statuses = {process.returncode for process in ranks}
    if Stopped.STATUS in statuses or (received and -signal.SIGTERM in statuses):
        return Stopped.STATUS
    if failure and not errors.seen:
        rank, status = failure
        ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        raise UserError(f"rank {rank} {ending}.")
    return 1 if failure else 0


@contextmanager
def _passing_signals_on(ranks: Sequence[subprocess.Popen[str]]) -> Iterator[list[int]]:
    """Always as SIGTERM: a rank that got a Ctrl-C of its own would take ours for the second."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        for process in ranks:
            process.terminate()

    before = {number: signal.signal(number, pass_on) for number in Stopped.SIGNALS}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def end_with_supervisor() -> None:
    """In a rank: leave as soon as the supervisor is gone, even if it was killed. It holds our standard input open."""

    def watch() -> None:
        while os.read(0, 1):
            pass
        leave()

    threading.Thread(target=watch, name="supervisor", daemon=True).start()


def _wait(ranks: Sequence[subprocess.Popen[str]]) -> tuple[int, int] | None:
    """The first rank that failed, and its status. The others get a moment to say what they know."""
    failure, deadline = None, float("inf")
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in ranks]
        if not failure and (failure := next(((rank, code) for rank, code in enumerate(statuses) if code), None)):
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in statuses:
            break
        time.sleep(0.1)
    return failure


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return ["{}:{}".format(*server.getsockname()) for server in sockets]
