"""TCP connections between ranks, on which each side first proves that it has the job's key.

Each side signs a fresh random challenge of the other. The key never travels, and a recorded answer is useless.
Nothing else is read from a peer, or sent to it, until it has answered.
"""

import contextlib
import hmac
import queue
import secrets
import socket
import threading
from collections.abc import Callable, Collection

from tfengine.distributed.secret import SIGNATURE_BYTES, sign

LOOPBACK = "127.0.0.1"
_CHALLENGE_BYTES = 32
_RANK_BYTES = 4
_HANDSHAKE_SECONDS, _POLL_SECONDS = 30.0, 0.05
_MOST_PENDING = 256


class RefusedError(ConnectionError):
    """The other side has another key, or is not a rank."""


class RankListener:
    """A listening socket that accepts only ranks with the job's key. Leaving its `with` block closes the port."""

    def __init__(
        self, host: str | None, port: int, key: bytes, purpose: str, on_wrong_key: Callable[[], None] | None = None
    ) -> None:
        """Listen on `host`, or on all interfaces if it is None. Callers must give `connect_to_rank` the same `purpose`.

        `on_wrong_key` is called once, for the first caller whose answer is wrong.
        """
        if host is None and socket.has_dualstack_ipv6():
            self._server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
        else:
            self._server = socket.create_server((host or "", port), backlog=4096)
        self._server.settimeout(_POLL_SECONDS)
        self.port: int = self._server.getsockname()[1]
        self.admitted: dict[int, socket.socket] = {}
        self._on_wrong_key = on_wrong_key
        self._key, self._purpose = key, purpose.encode()
        self._authenticated = queue.SimpleQueue[tuple[int, socket.socket]]()
        self._pending: list[socket.socket] = []
        self._lock = threading.Lock()

    def __enter__(self) -> "RankListener":
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()
        self._drop_pending(keep=0)

    def admit(self, ranks: Collection[int]) -> dict[int, socket.socket]:
        """Wait without a limit until these ranks have connected, and return their connections by rank.

        Each handshake runs on its own thread, so a silent caller delays nobody.
        """
        while not self.admitted.keys() >= set(ranks):
            with contextlib.suppress(TimeoutError, ConnectionError):
                connection, _ = self._server.accept()
                self._drop_pending(keep=_MOST_PENDING)  # or idle callers could use up our file descriptors
                with self._lock:
                    self._pending.append(connection)
                threading.Thread(target=self._check, args=[connection], daemon=True).start()
            while not self._authenticated.empty():
                rank, connection = self._authenticated.get()
                if rank in ranks and rank not in self.admitted:
                    self.admitted[rank] = connection
                else:
                    connection.close()
        return dict(sorted(self.admitted.items()))

    def _drop_pending(self, *, keep: int) -> None:
        """Abort all but the newest `keep` handshakes. Their threads close the sockets."""
        with self._lock:
            while len(self._pending) > keep:
                with contextlib.suppress(OSError):
                    self._pending.pop(0).shutdown(socket.SHUT_RDWR)

    def _check(self, connection: socket.socket) -> None:
        """Run the handshake with one caller, and queue its connection if it succeeds."""
        try:
            rank = self._challenge(connection)
        except OSError:
            rank = None
        with self._lock:
            is_dropped = connection not in self._pending
            if not is_dropped:
                self._pending.remove(connection)
        if rank is None or is_dropped:
            connection.close()
        else:
            self._authenticated.put((rank, _make_blocking(connection)))

    def _challenge(self, connection: socket.socket) -> int | None:
        """Return the caller's rank, or None if its answer is wrong."""
        connection.settimeout(_HANDSHAKE_SECONDS)
        connection.sendall(ours := secrets.token_bytes(_CHALLENGE_BYTES))
        rank, theirs, signature = (
            _receive(connection, size) for size in (_RANK_BYTES, _CHALLENGE_BYTES, SIGNATURE_BYTES)
        )
        if not hmac.compare_digest(signature, sign(self._key, b"caller", self._purpose, rank, ours, theirs)):
            with self._lock:
                report, self._on_wrong_key = self._on_wrong_key, None
            if report:
                report()
            return None
        connection.sendall(sign(self._key, b"listener", self._purpose, rank, ours, theirs))
        return int.from_bytes(rank, "little")


def connect_to_rank(host: str, port: int, key: bytes, purpose: str, own_rank: int) -> socket.socket:
    """Connect to a `RankListener`, and return the authenticated socket.

    Raises `RefusedError` if the keys differ, and another `OSError` if nobody answers.
    """
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.create_connection((host.strip("[]"), port), timeout=3))
        if connection.getsockname() == connection.getpeername():  # TCP lets a caller meet itself on a free port
            raise ConnectionRefusedError
        connection.settimeout(None)  # a rank may listen long before it accepts
        theirs, ours = _receive(connection, _CHALLENGE_BYTES), secrets.token_bytes(_CHALLENGE_BYTES)
        rank = own_rank.to_bytes(_RANK_BYTES, "little")
        connection.sendall(rank + ours + sign(key, b"caller", purpose.encode(), rank, theirs, ours))
        try:
            signature = _receive(connection, SIGNATURE_BYTES)
        except ConnectionError:
            raise RefusedError from None
        if not hmac.compare_digest(signature, sign(key, b"listener", purpose.encode(), rank, theirs, ours)):
            raise RefusedError
        on_failure.pop_all()
    return _make_blocking(connection)


def receive_into(connection: socket.socket, buffer: memoryview) -> None:
    """Fill `buffer`, a view of bytes."""
    while buffer.nbytes:
        if not (count := connection.recv_into(buffer)):
            raise ConnectionError("the other rank has closed its connection")
        buffer = buffer[count:]


def _receive(connection: socket.socket, size: int) -> bytes:
    receive_into(connection, memoryview(buffer := bytearray(size)))
    return bytes(buffer)


def _make_blocking(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
