"""Jobs under the real horovodrun, and a stranger on their host. Most ranks are short scripts without TensorFlow."""

import contextlib
import hmac
import os
import pickle
import socket
import struct
import subprocess
import sys
import textwrap
from base64 import b64encode
from pathlib import Path

import psutil
import pytest

from tests.waiting import wait_until

PRELUDE = """\
import os, signal, sys, time
from pathlib import Path
rank = int(os.environ["HOROVOD_RANK"])
def say_ready():
    Path(f"pid{rank}.new").write_text(str(os.getpid()))
    os.rename(f"pid{rank}.new", f"pid{rank}")
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)
"""


class Job:
    def __init__(self, *arguments):
        with open("output", "w") as output:
            command = [sys.executable, "-m", "horovod.runner.launch", *map(str, arguments)]
            self.launcher = subprocess.Popen(command, stdout=output, stderr=output)

    @property
    def output(self):
        return Path("output").read_text()

    def wait_until(self, condition):
        def check():
            assert self.launcher.poll() is None, self.output
            return condition()

        return wait_until(check, 120)

    def rank(self, number):
        """Return a rank's process, once it has called `say_ready`."""
        self.wait_until(Path(f"pid{number}").exists)
        return psutil.Process(int(Path(f"pid{number}").read_text()))

    def processes(self):
        launcher = psutil.Process(self.launcher.pid)
        return [launcher, *launcher.children(recursive=True)]

    def read_all(self, what):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += what(process)
        return found

    def listening(self):
        """The address of every TCP or UDP socket that waits for anybody."""
        sockets = self.read_all(psutil.Process.net_connections)
        return sorted({tuple(found.laddr) for found in sockets if found.laddr and not found.raddr})

    def command_lines(self):
        return self.read_all(psutil.Process.cmdline)

    def finish(self):
        status = self.launcher.wait(240)
        assert "horovod/runner" not in self.output, self.output  # a traceback of the launcher
        return status


class MakesAFile:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("intruded"),)


class Stranger:
    """Speaks every protocol of a job at a socket, with no secret and with a wrong one."""

    PICKLE = pickle.dumps(MakesAFile())
    WRONG = "0" * 64

    def __init__(self):
        self.connections = []

    def connect(self, address, message=b""):
        host = "127.0.0.1" if address[0] in ("0.0.0.0", "::") else address[0]
        self.connections.append(connection := socket.create_connection((host, address[1]), timeout=60))
        connection.sendall(message)
        return connection

    def messages(self):
        yield from (b"", b"x", b"GET /global/0 HTTP/1.1\r\n", bytes(range(256)) * 4, bytes(32), bytes(32) + b"\xff" * 4)
        signature = hmac.digest(self.WRONG.encode(), self.PICKLE, "sha256")
        yield signature + struct.pack("i", len(self.PICKLE)) + self.PICKLE
        for token in (None, self.WRONG):
            for method in ("GET", "HEAD", "DELETE"):
                yield self.http(method, "/global/0", token)
            for path in ("/global/1", "/worker_addresses/localhost:0", "/runfunc/func", "/runfunc_result/0"):
                yield self.http("PUT", path, token, b64encode(self.PICKLE))
                yield self.http("PUT", path, token, signature + self.PICKLE)

    @staticmethod
    def http(method, path, token, body=b""):
        authorization = f"Authorization: Bearer {token}\r\n" if token else ""
        return f"{method} {path} HTTP/1.1\r\n{authorization}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def probe(self, addresses):
        """Send each protocol to each address, and leave the connections open."""
        for address in addresses:
            self.connect(address).close()
            for message in self.messages():
                self.connect(address, message)

    @staticmethod
    def answer(connection):
        """All that arrives before the other side hangs up."""
        received = b""
        with contextlib.suppress(ConnectionError):
            while part := connection.recv(1 << 16):
                received += part
        return received

    def assert_got_nothing(self):
        """Check what the stranger has received. Call it when the job is over."""
        assert self.connections and not os.path.exists("intruded")
        for connection in self.connections:
            if connection.fileno() >= 0:
                answer = self.answer(connection)
                assert not answer or answer.startswith(b"HTTP/1.0 403") or b"Error code: 400" in answer, answer


@pytest.fixture
def stranger():
    yield (stranger := Stranger())
    for connection in stranger.connections:
        connection.close()


@pytest.fixture
def horovodrun(tmp_path, monkeypatch):
    """Starts horovodrun with these arguments, followed by a Python script if there is one."""
    monkeypatch.chdir(tmp_path)
    jobs = []

    def start(*arguments, script=None):
        if script:
            Path("rank.py").write_text(PRELUDE + textwrap.dedent(script))
            arguments = (*arguments, sys.executable, "rank.py")
        jobs.append(Job(*arguments))
        return jobs[-1]

    yield start
    for job in jobs:
        job.launcher.kill()
        job.launcher.wait()


@pytest.fixture
def other_host(tmp_path, monkeypatch):
    """An address for `-H`. Its `ssh` runs the command here, with an empty environment, once there is no file `hold`."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/ssh.log\nfor last; do :; done\n'
        f'while [ "$last" != true ] && [ -e {tmp_path}/hold ]; do sleep 0.05; done\n'
        'cd /; exec env -i /bin/sh -c "$last"\n'
    )
    (tmp_path / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return "192.0.2.1"  # reserved for examples; nothing connects to it
