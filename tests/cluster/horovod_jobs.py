"""Horovod on two hosts: under Open MPI's mpirun, and under horovodrun with a real ssh."""

import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cluster.conftest import checkpoints, run
from tests.waiting import wait_until

SERVER = """\
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
PidFile none
StrictModes no
"""
TRAIN = ["tfengine", "train", "config.py"]
MPIRUN = ["mpirun", "--allow-run-as-root", "-np", "2", "-H", "node1,node2", "-x", "PATH", "-x", "PYTHONPATH"]
LAUNCHERS = {
    "MPI": [*MPIRUN, "-x", "HOME", "-x", "XDG_CACHE_HOME", "--mca", "btl", "tcp,self"],
    "Gloo": ["horovodrun", "-np", "2", "-H", "node1:1,node2:1"],
}


@pytest.fixture(scope="module", autouse=True)
def ssh(hosts, daemons):
    """A server on node2. Within these namespaces, root's ~/.ssh is a folder of ours."""
    folder = Path(tempfile.mkdtemp(dir="/run"))
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "server").write_text(SERVER.format(folder=folder))
    (folder / "config").write_text(f"IdentityFile {folder}/user\n")
    (folder / "known_hosts").write_text(f"node2 {(folder / 'host.pub').read_text()}")
    Path("/run/sshd").mkdir()
    Path("~root/.ssh").expanduser().mkdir(mode=0o700, exist_ok=True)
    run("mount", "--bind", folder, Path("~root/.ssh").expanduser())
    daemons(*hosts["node2"], "/usr/sbin/sshd", "-D", "-f", folder / "server")
    wait_until(is_server_up, 30)


def is_server_up():
    with socket.socket() as connection:
        return connection.connect_ex(("node2", 22)) == 0


@pytest.mark.parametrize("engine", LAUNCHERS)
def test_a_job_stops_on_a_signal_and_resumes_to_the_bytes_of_local_ranks(training, engine):
    run(*TRAIN, "--nproc", 2, "++model", "unbroken/model")
    Path("hold").touch()
    with open("log", "w") as log, subprocess.Popen([*LAUNCHERS[engine], *TRAIN], stdout=log, stderr=log) as job:
        wait_until(lambda: Path("held").exists() or job.poll() is not None)
        job.send_signal(signal.SIGUSR1)
        wait_until(lambda: Path("log").read_text().count("stopping after") == 2 or job.poll() is not None)
        os.remove("hold")
    stopped = Path("log").read_text()
    assert job.returncode == 75 and "stopped in epoch 1" in stopped, stopped
    assert "rank 1 of 2 on node2: device CPU" in stopped and f"transport Horovod with {engine}" in stopped
    run(*LAUNCHERS[engine], *TRAIN)
    assert checkpoints("out") == checkpoints("unbroken")
