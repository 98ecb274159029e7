"""`--nproc`: start the ranks on this host, and make sure that they all end together."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tfengine.distributed.launch import SUPERVISED, detect_launch
from tfengine.distributed.output import MergedOutput
from tfengine.distributed.secret import SECRET_VARIABLE
from tfengine.distributed.termination import WRITE_SECONDS, exit_now
from tfengine.errors import Stopped, UserError
from tfengine.files import wait_for_background_writes

_GRACE_SECONDS = 3.0


def supervise(num_ranks: int, program: Sequence[str]) -> int:
    """Run `python *program` once for each rank, and return the job's exit status."""
    if (outer := detect_launch(os.environ)).num_ranks > 1:
        raise UserError(
            f"{outer.launcher} has started {outer.num_ranks} ranks already. Have it start all, without --nproc."
        )
    addresses, output, secret = free_addresses(num_ranks), MergedOutput(), secrets.token_hex(32)
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for rank in range(num_ranks):
            cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
            # Rank 0 keeps a terminal, for its progress bar.
            has_terminal = rank == 0 and sys.stdout.isatty()
            process = subprocess.Popen(
                [sys.executable, *program],
                env={**os.environ, SUPERVISED: "1", SECRET_VARIABLE: secret, "TF_CONFIG": json.dumps(cluster)},
                stdin=subprocess.PIPE,
                stdout=None if has_terminal else subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            ranks.append(process)
            output.follow(rank, process)
        with _forwarding_signals(ranks) as received:
            failure = _wait(ranks)
            _let_finish_writing(ranks[0])
    finally:
        for process in ranks:
            assert process.stdin
            process.stdin.close()  # a rank that still runs then cleans up and exits
        for process in ranks:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the children of a rank that was killed, too
            process.wait()
    output.finish(_GRACE_SECONDS)
    statuses = {process.returncode for process in ranks}
    if Stopped.STATUS in statuses or (received and -signal.SIGTERM in statuses):
        return Stopped.STATUS
    if failure and not output.errors:
        rank, status = failure
        ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        raise UserError(f"rank {rank} {ending}.")
    return 1 if failure else 0


@contextmanager
def _forwarding_signals(ranks: Sequence[subprocess.Popen[bytes]]) -> Iterator[list[int]]:
    """Send each stop signal on to the ranks as SIGTERM, and yield the list of those received.

    A rank that got a Ctrl-C of its own would take a forwarded SIGINT for a second one, and exit without saving.
    """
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
    """Make this rank exit when the supervisor is gone, even if it was killed. Our standard input closes then."""

    def watch() -> None:
        if os.read(0, 1):  # see `_let_finish_writing`
            wait_for_background_writes(WRITE_SECONDS)
        exit_now()

    threading.Thread(target=watch, name="supervisor", daemon=True).start()


def _let_finish_writing(rank_0: subprocess.Popen[bytes]) -> None:
    """After another rank has failed, ask rank 0 to exit once its checkpoint is written, unless it is frozen."""
    assert rank_0.stdin
    with suppress(OSError, subprocess.TimeoutExpired):
        if rank_0.poll() is None and not os.waitid(os.P_PID, rank_0.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            os.write(rank_0.stdin.fileno(), b"\n")
            rank_0.wait(WRITE_SECONDS)


def _wait(ranks: Sequence[subprocess.Popen[bytes]]) -> tuple[int, int] | None:
    """Wait for the ranks, and return the first that failed with its status. The others then get a moment to report."""
    failure, deadline = None, float("inf")
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in ranks]
        failed = [(rank, status) for rank, status in enumerate(statuses) if status]
        if failed and not failure:
            failure = failed[0]
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in statuses:
            break
        time.sleep(0.1)
    return failure


def free_addresses(count: int) -> list[str]:
    """Return `count` loopback addresses, as `host:port`, whose ports are free now."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return ["{}:{}".format(*server.getsockname()) for server in sockets]
