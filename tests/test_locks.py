"""Two jobs never hold one lock, and a killed job's lock blocks nobody. None of this asks the file system for a lock."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tfengine import locks
from tfengine.errors import UserError

JOB = """
import socket, sys
from tfengine import locks
if sys.argv[1] == "elsewhere":
    socket.gethostname = lambda: "node17"
locks.HEARTBEAT_SECONDS = 0.02
print("ready", flush=True)
input()
try:
    with locks.hold_lock("out/model", "model"):
        print("held", flush=True)
        input()
except ValueError:
    print("refused", flush=True)
"""


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.1)


@contextmanager
def jobs(place, count=1):
    """Yields the processes, which have all asked for the lock at once, and what each got."""
    command = [sys.executable, "-c", JOB, place]
    started = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(count)
    ]
    try:
        assert all(job.stdout.readline() == "ready\n" for job in started)
        for job in started:
            print(file=job.stdin, flush=True)
        yield started, sorted(job.stdout.readline().strip() for job in started)
    finally:
        for job in started:
            job.kill()
            job.communicate()


@pytest.mark.parametrize("place", ["here", "elsewhere"])
def test_a_live_job_keeps_its_lock_and_a_killed_one_does_not(place, monkeypatch):
    with jobs(place) as ([job], _):
        with pytest.raises(UserError, match=rf"in use by another job \(process {job.pid} on "):
            locks.hold_lock("out/model", "model").__enter__()
        assert Path("out/.model.lock").exists()
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.3 if place == "elsewhere" else 1e6)
    with locks.hold_lock("out/model", "model"):
        locks.verify_locks()
    assert not os.listdir("out")


def test_of_several_restarts_one_gets_the_lock():
    with jobs("here") as (_, results):
        assert results == ["held"]
    with jobs("here", 4) as (_, results):
        assert results == ["held", "refused", "refused", "refused"]


def test_a_job_that_was_taken_for_dead_writes_nothing_more():
    with locks.hold_lock("out/model", "model"):
        Path("out/.model.lock").write_text("process 1 on node17")
        with pytest.raises(UserError, match="taken over by another job"):
            locks.verify_locks()
    assert Path("out/.model.lock").read_text() == "process 1 on node17"
