"""End the whole job when one rank fails, dies or stalls, and say which.

A rank inside a collective cannot tell a slow peer from a dead one, and cannot be interrupted. So a thread on each rank
reports to rank 0 several times a second, over a connection of its own. Rank 0 checks all reports. The other ranks only
check that rank 0 has not fallen silent.
"""

import contextlib
import json
import logging
import os
import selectors
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from tfengine.distributed.termination import WRITE_SECONDS, exit_now, print_without_blocking
from tfengine.files import wait_for_background_writes

Activity = Literal["working", "waiting", "exempt", "done"]
"""What a rank is doing. "waiting" is inside a collective, and "exempt" is work that has no timeout."""
LEAST_PATIENCE = 30.0
FROM_RANK = "from_rank"
"""The attribute of a log record that another rank has sent."""
_GRACE_SECONDS = 5.0
log = logging.getLogger(__name__)


@dataclass
class Status:
    """What a rank is doing, and for how long it has made no progress."""

    activity: Activity = "working"
    seconds: float = 0.0


@dataclass
class _Peer:
    connection: socket.socket
    status: Status = field(default_factory=Status)
    heard: float = field(default_factory=time.monotonic)
    unread: bytes = b""


def find_stall(statuses: Mapping[int, Status], timeout: float) -> str | None:
    """Return an error message if a rank has made no progress while another waits for it, or else None."""
    overdue = {rank: status.activity for rank, status in sorted(statuses.items()) if status.seconds > timeout}
    waiting = [rank for rank, activity in overdue.items() if activity in ("waiting", "done")]
    stalled = [rank for rank, activity in overdue.items() if activity == "working"]
    if waiting and stalled:
        return (
            f'rank {stalled[0]} stalled: the others waited {timeout:g} s for it. If it is just slow, raise "timeout".'
        )
    # With nobody to compare to, a short timeout would mistake the building of the graph for a stall.
    patience = max(timeout, LEAST_PATIENCE)
    if any(status.activity == "exempt" or status.seconds <= patience for status in statuses.values()):
        return None
    if stalled:
        return f'rank {stalled[0]} stalled for {patience:g} s, as did all others. If they are slow, raise "timeout".'
    return f"ranks 0 to {waiting[-1]} all waited {patience:g} s for a collective. Check the network between them."


class Watchdog:
    """The thread that exchanges status reports with the other ranks, and ends the process when the job fails.

    `connections` are by rank: rank 0 has one to every other rank, and they have one to it.
    """

    def __init__(
        self, rank: int, connections: Mapping[int, socket.socket], timeout: float, *, prints_errors: bool
    ) -> None:
        self.timeout = timeout
        self._rank, self._prints_errors = rank, prints_errors
        self._peers = {other: _Peer(connection) for other, connection in connections.items()}
        self._state: tuple[Activity, float] = ("working", time.monotonic())
        self._sending, self._ending = threading.Lock(), threading.Lock()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        # A forked child that kept the connections open would hide this rank's death.
        os.register_at_fork(after_in_child=self._hang_up)

    def note_progress(self) -> None:
        self._state = (self._state[0], time.monotonic())

    @contextlib.contextmanager
    def doing(self, activity: Activity) -> Iterator[None]:
        """Report `activity` within the block."""
        before, self._state = self._state[0], (activity, time.monotonic())
        try:
            yield
        finally:
            self._state = (before, time.monotonic())

    def finish(self) -> None:
        """Wait until all ranks are done. A rank that exited earlier could still be needed in the last collective."""
        self._state = ("done", time.monotonic())
        self._thread.join()
        self._hang_up()

    def _hang_up(self) -> None:
        for peer in self._peers.values():
            peer.connection.close()

    def forward_warning(self, message: str) -> None:
        """Hand a warning of this rank to rank 0, which keeps the log."""
        self._send({"warning": message})

    def fail(self, message: str) -> NoReturn:
        """End the job because of an error on this rank."""
        failure = f"rank {self._rank}: {message}"
        if self._rank:
            self._send({"failure": failure})
            time.sleep(_GRACE_SECONDS)  # rank 0 answers with the job's first failure, which ends this process
        self._end(failure, print_error=True)

    def _watch(self) -> None:
        """Read the peers' messages, and report and check at intervals, until the job is over."""
        selector, last_round = selectors.DefaultSelector(), 0.0
        for rank, peer in self._peers.items():
            peer.connection.settimeout(1)
            selector.register(peer.connection, selectors.EVENT_READ, rank)
        with selector:
            while True:
                interval = min(self.timeout / 20, 0.25)
                if any(self._read(key.data) for key, _ in selector.select(interval)):
                    return
                if (now := time.monotonic()) - last_round < interval:
                    continue
                if now - last_round > self.timeout / 2:  # we were suspended ourselves, and cannot blame the others
                    for peer in self._peers.values():
                        peer.heard = now
                    self.note_progress()
                last_round = now
                if self._check_ranks(now, self.timeout - 3 * interval):
                    return

    def _check_ranks(self, now: float, longest_silence: float) -> bool:
        """Report this rank's status, and end the job if a rank is silent or stalled. Return True once all are done."""
        own = Status(self._state[0], now - self._state[1])
        statuses = {self._rank: own} | {rank: peer.status for rank, peer in self._peers.items()}
        is_over = self._rank == 0 and all(status.activity == "done" for status in statuses.values())
        self._send({"over": True} if is_over else vars(own))
        for rank, peer in self._peers.items():
            if now - peer.heard > longest_silence:
                self._end(
                    f"rank {rank} was silent for {self.timeout:g} s: it is frozen, or its link is cut.",
                    print_error=True,
                )
        if self._rank == 0 and not is_over and (failure := find_stall(statuses, self.timeout)):
            self._end(failure, print_error=True)
        if is_over:
            self._await_hang_ups()
        return is_over

    def _await_hang_ups(self) -> None:
        """Wait until the peers have closed their connections. Closing ours first could drop the last message."""
        for peer in self._peers.values():
            with contextlib.suppress(OSError):
                while peer.connection.recv(1 << 16):
                    pass

    def _read(self, rank: int) -> bool:
        """Handle the messages that a peer has sent. Return True once the job is over."""
        peer, received = self._peers[rank], b""
        with contextlib.suppress(OSError):
            received = peer.connection.recv(1 << 16)
        if not received:
            self._end(
                f"rank {rank} died. It was killed, for instance for lack of memory, or it crashed.", print_error=True
            )
        *lines, peer.unread = (peer.unread + received).split(b"\n")
        peer.heard = time.monotonic()
        for message in map(json.loads, lines):
            if "failure" in message:
                self._end(message["failure"], print_error=self._prints_errors)
            if "over" in message:
                return True
            if "warning" in message:
                log.warning(message["warning"], extra={FROM_RANK: rank})
            else:
                peer.status = Status(**message)
        return False

    def _send(self, message: Mapping[str, Any]) -> None:
        with self._sending:
            for peer in self._peers.values():
                with contextlib.suppress(OSError):  # a dead peer shows when we read
                    peer.connection.sendall(json.dumps(message).encode() + b"\n")

    def _end(self, failure: str, *, print_error: bool) -> NoReturn:
        """End this process with the error `failure`. Rank 0 first tells the others, and finishes its writes."""
        self._ending.acquire()  # only the first failure is reported
        if print_error:
            print_without_blocking(failure)
        if self._rank == 0:
            self._send({"failure": failure})
            time.sleep(0.3)  # so that it arrives before the hang-up does
            wait_for_background_writes(WRITE_SECONDS)
        exit_now()
