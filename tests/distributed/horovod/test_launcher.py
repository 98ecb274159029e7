"""horovodrun's exit status, signals and output."""

import contextlib
import os
import re
import signal
import sys
from itertools import chain
from pathlib import Path

import psutil
import pytest

from tests.waiting import is_running, wait_until

SAVING = """
    def stop(*_):
        Path("vote").touch()
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
        signal.signal(number, stop)
    say_ready()
    wait_for("vote")
    if rank == 0:
        time.sleep(float(os.environ.get("SAVING_TAKES", 0.1)))
        print("saved")
    sys.exit(75)
"""
DEAF = "signal.signal(signal.SIGTERM, lambda *_: Path('heard').touch()); say_ready(); wait_for('never')"


def assert_gone(processes):
    wait_until(lambda: not any(is_running(process.pid) for process in processes), 60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
@pytest.mark.parametrize("target", ["launcher", "rank", "all"])
def test_a_signal_stops_the_job_with_75(horovodrun, other_host, target, number):
    job = horovodrun("-np", 2, "-H", f"{other_host}:1,localhost:1", "--network-interface", "lo", script=SAVING)
    ranks = [job.rank(0), job.rank(1)]
    for process in {"launcher": job.processes()[:1], "rank": ranks[1:], "all": job.processes()}[target]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    assert job.finish() == 75
    assert job.output == "[0]<stdout>:saved\nhorovodrun: the ranks have stopped\n"


def test_a_rank_may_save_for_longer_than_a_crash_would_leave_it(horovodrun, monkeypatch):
    monkeypatch.setenv("SAVING_TAKES", "9")
    job = horovodrun("-np", 2, script=SAVING)
    job.rank(0), job.rank(1).terminate()
    assert job.finish() == 75 and "saved" in job.output


def test_a_signal_before_the_ranks_listen_is_a_stop(horovodrun):
    job = horovodrun("-np", 2, script="say_ready(); wait_for('never')")
    job.rank(1).send_signal(signal.SIGUSR1)
    assert job.finish() == 75


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(3 if rank else 75)", 3, "rank 1 ended with status 3"),
        ("os.kill(os.getpid(), 9) if rank else sys.exit(1)", 137, "rank 1 was killed by SIGKILL"),
        (f"\n    rank or sys.exit(1){SAVING}", 1, "rank 0 ended with status 1"),
    ],
    ids=["beside a stop", "killed", "the others save"],
)
def test_a_crash_is_no_stop(horovodrun, ending, status, message):
    job = horovodrun("-np", 2, script=ending)
    assert job.finish() == status and f"horovodrun: {message}" in job.output


def test_killing_the_launcher_ends_even_deaf_ranks_and_their_children(horovodrun, other_host):
    hosts = ["-H", f"{other_host}:1,localhost:1", "--network-interface", "lo"]
    job = horovodrun("-np", 2, *hosts, script=f"os.system('sleep 600 &'); {DEAF}")
    groups = {job.rank(0).pid, job.rank(1).pid}
    children = [process for process in psutil.process_iter() if group_of(process) in groups]
    assert len(children) == 4
    processes = job.processes()[1:]
    job.launcher.kill()
    assert_gone([*processes, *children])


def group_of(process):
    with contextlib.suppress(OSError):
        return os.getpgid(process.pid)


def test_a_second_ctrl_c_ends_the_job_at_once(horovodrun):
    job = horovodrun("-np", 1, script=DEAF)
    rank = job.rank(0)
    job.launcher.send_signal(signal.SIGINT)
    job.wait_until(Path("heard").exists)
    job.launcher.send_signal(signal.SIGINT)
    assert job.finish() == 130 and not rank.is_running()


def test_lines_of_different_ranks_never_mix(horovodrun):
    script = """
        for line in range(60):
            for part in range(3):
                os.write(1 + line % 2, str(rank).encode() * 5000)
            os.write(1 + line % 2, [b"\\n", b"\\r", b"\\r\\n"][line % 3])
        os.write(1, b"no end \\xff")
    """
    job = horovodrun("-np", 3, "--output-filename", "copies", script=script)
    assert job.finish() == 0
    expected = {
        rank: [f"[{rank}]<{name}>:{str(rank) * 15000}" for name in ("stdout", "stderr")] * 30
        + [f"[{rank}]<stdout>:no end \ufffd"]
        for rank in range(3)
    }
    assert sorted(Path("output").read_bytes().decode().split("\n")[:-1]) == sorted(chain(*expected.values()))
    assert Path("copies/rank.2/stdout").read_text().splitlines() == expected[2][::2]


def test_np_counts_the_ranks_even_if_the_hosts_have_more_slots(horovodrun):
    job = horovodrun("-np", 2, "-H", "localhost:4", script="print(os.environ['HOROVOD_SIZE'])")
    assert job.finish() == 0 and re.findall(r":(\d)", job.output) == ["2", "2"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-np", 2, "-H", "localhost:1", sys.executable], 1, "more processes (2) than there are available slots"),
        (["-np", 1, "no-such-command"], 127, "cannot run no-such-command"),
        (["-np", 1], 1, "name a command"),
    ],
)
def test_mistakes_get_a_short_message(horovodrun, arguments, status, message):
    job = horovodrun(*arguments)
    assert job.finish() == status and message in job.output
