"""A job admits only its own ranks. Every stranger here calls on sockets that the test itself has opened."""

import contextlib
import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.waiting import wait_until
from tfengine.backend import tf
from tfengine.distributed import DistributedContext, HostTransport, Launch
from tfengine.distributed.secret import job_key
from tfengine.distributed.supervisor import free_addresses
from tfengine.distributed.transports.handshake import LOOPBACK, RankListener, RefusedError, connect_to_rank
from tfengine.errors import UserError

KEY = b"the job's key"
SLURM = Launch("Slurm", 0, 2, 0, 2, ["a:1", "a:2"])


def answer_to(port, message):
    """All that a caller gets who sends `message`."""
    received = b""
    with socket.create_connection((LOOPBACK, port), timeout=60) as caller, contextlib.suppress(ConnectionError):
        received = caller.recv(32)
        caller.sendall(message)
        while more := caller.recv(1 << 16):
            received += more
    return received


@contextlib.contextmanager
def listener_for_rank_1():
    """Yields the listener. After the block, the true rank has to get in."""
    with RankListener(LOOPBACK, 0, KEY, "sums") as listener, ThreadPoolExecutor(1) as thread:
        admitted = thread.submit(listener.admit, [1])
        try:
            yield listener
            assert not admitted.done()
        finally:
            own = connect_to_rank(LOOPBACK, listener.port, KEY, "sums", 1)
        with own, admitted.result(60)[1] as theirs:
            own.sendall(b"hello")
            assert theirs.recv(5) == b"hello"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((LOOPBACK, listener.port))


@pytest.mark.parametrize(("key", "purpose"), [(b"another key", "sums"), (b"", "sums"), (KEY, "watchdog")])
def test_a_caller_with_another_key_or_purpose_is_refused(key, purpose):
    with listener_for_rank_1() as listener, pytest.raises(RefusedError):
        connect_to_rank(LOOPBACK, listener.port, key, purpose, 1)


def test_a_stranger_gets_a_fresh_challenge_and_nothing_else():
    with listener_for_rank_1() as listener:
        first, second = (answer_to(listener.port, bytes(4096)) for _ in range(2))
    assert len(first) == len(second) == 32 and first != second


def test_silent_callers_hold_up_nobody():
    with contextlib.ExitStack() as callers, listener_for_rank_1() as listener:
        for _ in range(300):  # more than a listener keeps pending
            callers.enter_context(socket.create_connection((LOOPBACK, listener.port)))


def test_a_false_listener_is_refused_and_cannot_replay_the_answer():
    with socket.create_server((LOOPBACK, 0)) as server, ThreadPoolExecutor(1) as thread:
        connecting = thread.submit(connect_to_rank, LOOPBACK, server.getsockname()[1], KEY, "sums", 1)
        with server.accept()[0] as caller:
            caller.sendall(bytes(32))
            recorded = caller.recv(68, socket.MSG_WAITALL)
            caller.sendall(recorded[-32:])
            assert isinstance(connecting.exception(60), RefusedError)
    with listener_for_rank_1() as listener:
        assert len(answer_to(listener.port, recorded)) == 32


def test_an_unsigned_message_is_not_unpickled(monkeypatch):
    class Lonely(HostTransport):
        def sum(self, values, *, channel, turn):
            return values

    context = DistributedContext(transport=Lonely(Launch(num_ranks=1), tf.compat.v1.ConfigProto()), key=KEY)
    assert context.gather({"epoch": 3}) == [{"epoch": 3}]
    monkeypatch.setattr(Lonely, "sum", lambda self, values, **_: values ^ 1 if values.dtype == "int32" else values)
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("unpickled"))
    with pytest.raises(UserError, match="rank 0 is not signed"):
        context.gather({"epoch": 3})
    context.close()


def test_the_secret_file_is_made_once_and_private(tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path), "SLURM_JOB_ID": "7"}
    with ThreadPoolExecutor(8) as ranks:
        assert len(set(ranks.map(lambda _: job_key(SLURM, home), range(8)))) == 1
    (path,) = (tmp_path / "tfengine").iterdir()
    assert path.stat().st_mode & 0o777 == 0o600
    assert job_key(SLURM, home) != job_key(SLURM, home | {"SLURM_JOB_ID": "8"})
    assert job_key(SLURM, home) == job_key(SLURM, {"TFENGINE_SECRET": path.read_text(), "SLURM_JOB_ID": "7"})
    path.chmod(0o644)
    with pytest.raises(UserError, match="other users have access"):
        job_key(SLURM, home)


@pytest.mark.parametrize("secret", ["", "hunter2", " " * 40])
def test_a_secret_that_could_be_guessed_is_refused(secret):
    with pytest.raises(UserError, match="TFENGINE_SECRET: the secret is too short"):
        job_key(SLURM, {"TFENGINE_SECRET": secret})


def test_a_horovodrun_that_gives_no_secret_is_refused():
    with pytest.raises(UserError, match=r"admits anyone.*install-horovod"):
        job_key(Launch("horovodrun", 0, 2), {"TFENGINE_SECRET": "s" * 32})


def listeners(process):
    return [found.laddr for found in psutil.Process(process.pid).net_connections() if found.status == "LISTEN"]


def test_strangers_on_every_socket_of_a_job(project):
    """Rank 1 stops before it reaches the watchdog, so that this listener stays open too."""
    project.configure("""
        import os, time
        from tfengine.distributed import joining

        def wait_for(name):
            open(f"before {name} {config.rank}", "w").close()
            while not os.path.exists(name):
                time.sleep(0.05)

        connect_to_rank, num_epochs = joining.connect_to_rank, 1
        joining.connect_to_rank = lambda *arguments: wait_for("watchdog") or connect_to_rank(*arguments)
        startup_callback = lambda config: wait_for("training")
    """)
    addresses = free_addresses(2)

    def start(rank, secret="right" * 8):
        task = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
        variables = {**os.environ, "TF_CONFIG": json.dumps(task), "TFENGINE_SECRET": secret}
        command = [sys.executable, "-m", "tfengine", "train", "config.py"]
        process = subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
        jobs.callback(process.kill)
        return process

    def call_as_strangers(address, purpose):
        assert address.ip == LOOPBACK
        for message in (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" * 4, pickle.dumps(list(range(100)))):
            assert len(answer_to(address.port, message)) == 32
        with pytest.raises(RefusedError):
            connect_to_rank(*address, b"another key", purpose, 1)

    with contextlib.ExitStack() as jobs:
        first, impostor = start(0), start(1, "wrong" * 8)
        assert "has another secret" in impostor.communicate(timeout=200)[1] and impostor.returncode == 1
        call_as_strangers(*listeners(first), "sums of rank 0")

        second = start(1)
        wait_until(Path("before watchdog 1").exists, process=first)
        assert not listeners(second)
        call_as_strangers(*listeners(first), "watchdog")

        Path("watchdog").touch()
        wait_until(lambda: len(list(Path().glob("before training *"))) == 2, process=first)
        assert not listeners(first) and not listeners(second)
        Path("training").touch()
        assert (first.wait(200), second.wait(200)) == (0, 0)
        assert first.stderr.read().count("has refused a caller with another secret") == 1
    assert Path("out/model.001.index").exists()
