"""Two hosts in namespaces of their own, and a training that a test can hold in mid-epoch. `run.sh` starts this."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.waiting import wait_until

ADDRESSES = {"node1": "10.77.0.1", "node2": "10.77.0.2"}

# While the file `hold` exists, the third step waits. Dropout, Adam and a random order make resuming matter.
HELD_TRAINING = """
import os, pathlib, time
import tensorflow as tf

def wait_if_held(step):
    while step == 2 and os.path.exists("hold"):
        pathlib.Path("held").touch()
        time.sleep(0.05)
    return step

def holding(source, self, **_):
    with tf.control_dependencies([tf.numpy_function(wait_if_held, [self.network.global_train_step], tf.int64)]):
        return tf.identity(source(0))

network["held"] = {"class": "eval", "eval": holding, "from": "hidden"}
network["output"]["from"], network["hidden"]["dropout"] = "held", 0.2
optimizer, batching, max_seqs, learning_rate_file = "adam", "random", 2, None
"""


def run(*command, **options):
    """Run a command that must succeed, and return its output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(list(map(str, command)), timeout=400, **pipes, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def checkpoints(folder):
    found = {path.name: path.read_bytes() for path in Path(folder).glob("model.0*")}
    assert "model.002.index" in found
    return found


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    """For each host, the words that run a command on it. The tests themselves are on node1."""
    assert os.environ.get("CLUSTER_NAMESPACES"), (
        "run `make test-cluster`: these tests change the host's name and mounts"
    )
    folder = tmp_path_factory.mktemp("hosts")
    names = {"localhost": "127.0.0.1"} | ADDRESSES
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    run("mount", "--bind", folder / "hosts", "/etc/hosts")
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    with subprocess.Popen(["unshare", "--net", "--uts", "sleep", "infinity"]) as node2:
        wait_until(lambda: os.readlink(f"/proc/{node2.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        prefixes = {"node1": [], "node2": ["nsenter", "--net", "--uts", "--target", str(node2.pid)]}
        run(*f"ip link add name link0 type veth peer name link0 netns {node2.pid}".split())
        for name, prefix in prefixes.items():
            setup = f"ip link set lo up && ip address add {ADDRESSES[name]}/24 dev link0 && ip link set link0 up"
            run(*prefix, "sh", "-c", f"hostname {name} && {setup}")
        yield prefixes
        node2.kill()


@pytest.fixture(scope="session")
def daemons():
    """Starts a command that runs until the tests are over."""
    started = []
    yield lambda *command: started.append(subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL))
    for daemon in reversed(started):
        daemon.kill()
        daemon.wait()


@pytest.fixture
def training(project, hosts, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(project.folder))
    project.configure(HELD_TRAINING)
    return project
