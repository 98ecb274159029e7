"""Ends the whole job when one rank fails, dies or stalls, and says which.

A rank inside a collective cannot tell a slow peer from a dead one, and cannot be interrupted. So each rank keeps a
connection of its own to rank 0, served by a thread, and reports several times a second what it is doing.
Rank 0 judges. The others only judge rank 0, by its silence.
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

from tfengine.distributed.leaving import WRITE_SECONDS, leave, say_last_words
from tfengine.files import wait_for_background_writes

Activity = Literal["working", "waiting", "excused", "done"]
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
    """A rank stalls if it makes no progress while another waits for it."""
    overdue = {rank: status.activity for rank, status in sorted(statuses.items()) if status.seconds > timeout}
    waiting = [rank for rank, activity in overdue.items() if activity in ("waiting", "done")]
    stalled = [rank for rank, activity in overdue.items() if activity == "working"]
    if waiting and stalled:
        return (
            f'rank {stalled[0]} stalled: the others waited {timeout:g} s for it. If it is just slow, raise "timeout".'
        )
    # With nobody to compare to, a short timeout would mistake the building of the graph for a stall.
    patience = max(timeout, LEAST_PATIENCE)
    if any(status.activity == "excused" or status.seconds <= patience for status in statuses.values()):
        return None
    if stalled:
        return f'rank {stalled[0]} stalled for {patience:g} s, as did all others. If they are slow, raise "timeout".'
    return f"ranks 0 to {waiting[-1]} all waited {patience:g} s for a collective. Check the network between them."


class Watchdog:
    """`connections` are by rank: rank 0 has one to every other rank, and they have one to it."""

    def __init__(self, rank: int, connections: Mapping[int, socket.socket], timeout: float, *, speaks: bool) -> None:
        self.timeout = timeout
        self._rank, self._speaks = rank, speaks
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
        before, self._state = self._state[0], (activity, time.monotonic())
        try:
            yield
        finally:
            self._state = (before, time.monotonic())

    def finish(self) -> None:
        """Wait until all ranks are done. One that left earlier could still be needed in the last collective."""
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
        verdict = f"rank {self._rank}: {message}"
        if self._rank:
            self._send({"verdict": verdict})
            time.sleep(_GRACE_SECONDS)  # rank 0 answers with the job's first verdict, which ends this process
        self._end(verdict, speak=True)

    def _watch(self) -> None:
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
                if self._judge(now, self.timeout - 3 * interval):
                    return

    def _judge(self, now: float, longest_silence: float) -> bool:
        """One round of reporting and judging. True once the job is over."""
        own = Status(self._state[0], now - self._state[1])
        statuses = {self._rank: own} | {rank: peer.status for rank, peer in self._peers.items()}
        is_over = self._rank == 0 and all(status.activity == "done" for status in statuses.values())
        self._send({"over": True} if is_over else vars(own))
        for rank, peer in self._peers.items():
            if now - peer.heard > longest_silence:
                self._end(
                    f"rank {rank} was silent for {self.timeout:g} s: it is frozen, or its link is cut.", speak=True
                )
        if self._rank == 0 and not is_over and (verdict := find_stall(statuses, self.timeout)):
            self._end(verdict, speak=True)
        if is_over:
            self._await_hang_ups()
        return is_over

    def _await_hang_ups(self) -> None:
        """Closing a connection with unread reports would reset it, and could drop the last message."""
        for peer in self._peers.values():
            with contextlib.suppress(OSError):
                while peer.connection.recv(1 << 16):
                    pass

    def _read(self, rank: int) -> bool:
        """Take in what a peer has sent. True once the job is over."""
        peer, received = self._peers[rank], b""
        with contextlib.suppress(OSError):
            received = peer.connection.recv(1 << 16)
        if not received:
            self._end(f"rank {rank} died. It was killed, for instance for lack of memory, or it crashed.", speak=True)
        *lines, peer.unread = (peer.unread + received).split(b"\n")
        peer.heard = time.monotonic()
        for message in map(json.loads, lines):
            if "verdict" in message:
                self._end(message["verdict"], speak=self._speaks)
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

    def _end(self, verdict: str, *, speak: bool) -> NoReturn:
        self._ending.acquire()  # the first verdict stands
        if speak:
            say_last_words(verdict)
        if self._rank == 0:
            self._send({"verdict": verdict})
            time.sleep(0.3)  # so that it arrives before the hang-up does
            wait_for_background_writes(WRITE_SECONDS)
        leave()
