"""What the launcher's servers do with a connection before they believe it. Strangers are dropped without a word."""

import contextlib
import hmac
import io
import select
import socket
import socketserver
import struct
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from . import admission

_DIGEST_BYTES = 32
_HEADER = struct.Struct(f"{_DIGEST_BYTES}si")
_LONGEST_REQUEST = 1 << 20
_PATIENCE_SECONDS = 30


class StoreServer(socketserver.ThreadingMixIn):
    """Serves each connection in a thread that nothing waits for."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN


class StoreHandler(BaseHTTPRequestHandler):
    """Refuses a request of any method that lacks the job's token, before it reads the body."""

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        given = str(self.headers.get("Authorization", "")).encode(errors="replace")
        if hmac.compare_digest(given, f"Bearer {admission.store_token()}".encode()):
            return True
        self.send_error(HTTPStatus.FORBIDDEN)
        return False

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()


class ServiceServer(socketserver.ThreadingTCPServer):
    request_queue_size = socket.SOMAXCONN

    def signed_request(self, connection: socket.socket, key: bytes) -> io.BytesIO:
        """The whole request, if `key` signed it. Otherwise EOFError, which a service takes for a hang-up."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        header = self._receive(connection, _HEADER.size, deadline)
        digest, length = _HEADER.unpack(header)
        if not 0 < length <= _LONGEST_REQUEST:
            raise EOFError
        body = self._receive(connection, length, deadline)
        if not hmac.compare_digest(digest, hmac.digest(key, body, "sha256")):
            raise EOFError
        return io.BytesIO(header + body)

    def _receive(self, connection: socket.socket, length: int, deadline: float) -> bytes:
        """Gives up once the server has closed, because closing waits for every connection."""
        received, arrivals = b"", select.poll()
        arrivals.register(connection, select.POLLIN)
        while len(received) < length:
            if self.socket.fileno() < 0 or time.monotonic() > deadline:
                raise EOFError
            if arrivals.poll(100):
                try:
                    part = connection.recv(length - len(received))
                except OSError:
                    part = b""
                if not part:
                    raise EOFError
                received += part
        return received
