"""Train one model on two hosts through each transport, then cut the link and time how the job ends.

The hosts are network namespaces on this machine, so this needs root and iproute2. Horovod must be installed.
"""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

TIMEOUT = 8
SECRET = secrets.token_hex(32)
ADDRESSES = ("10.203.0.1", "10.203.0.2")
HOSTS = tuple(f"tfengine-{os.getpid()}-{number}" for number in (0, 1))
CONFIG = f"""
import numpy as np
random = np.random.default_rng(0)
frames = [random.standard_normal((20, 4), "float32") for _ in range(64)]
train = {{"class": "StaticDataset", "data": [{{"data": x, "classes": x.argmax(1).astype("int32")}} for x in frames]}}
extern_data = {{"data": {{"dim": 4}}, "classes": {{"dim": 4, "sparse": True}}}}
network = {{"lstm": {{"class": "rec", "n_out": 8}}, "output": {{"class": "softmax", "loss": "ce", "from": "lstm"}}}}
batch_size, max_seqs, learning_rate = 1000, 4, 0.01
distributed = {{"timeout": {TIMEOUT}}}
"""


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True)


@contextmanager
def two_hosts() -> Iterator[None]:
    with ExitStack() as stack:
        for host in HOSTS:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
            stack.callback(end_processes_of, host)
        ip("link", "add", "link0", "netns", HOSTS[0], "type", "veth", "peer", "name", "link0", "netns", HOSTS[1])
        for host, address in zip(HOSTS, ADDRESSES, strict=True):
            ip("-n", host, "address", "add", f"{address}/24", "dev", "link0")
            for device in ("lo", "link0"):
                ip("-n", host, "link", "set", device, "up")
        yield


def processes_of(host: str) -> list[str]:
    return subprocess.run(["ip", "netns", "pids", host], check=True, capture_output=True, text=True).stdout.split()


def end_processes_of(host: str) -> None:
    if pids := processes_of(host):
        subprocess.run(["kill", "-KILL", *pids], check=False)


def start(transport: str, folder: Path, *overrides: str) -> list[subprocess.Popen[bytes]]:
    """Start a job. All its output goes to the file `log`."""
    train = [sys.executable, "-m", "tfengine", "train", "config.py", *overrides]
    if transport == "horovod":
        # horovodrun reaches the other host by ssh. This one enters its namespace instead.
        enter = f'for last; do :; done\nexec ip netns exec {shlex.quote(HOSTS[1])} sh -c "$last"\n'
        (folder / "ssh").write_text(f"#!/bin/sh\n{enter}")
        (folder / "ssh").chmod(0o755)
        where = ["-np", "2", "-H", ",".join(f"{address}:1" for address in ADDRESSES), "--network-interface", "link0"]
        launcher = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "--disable-cache", *where]
        jobs = [([*launcher, *train], {"PATH": f"{folder}:{os.environ['PATH']}"})]
    else:
        cluster = {"worker": [f"{address}:2222" for address in ADDRESSES]}
        tasks = [{"cluster": cluster, "task": {"type": "worker", "index": rank}} for rank in (0, 1)]
        jobs = [(train, {"TF_CONFIG": json.dumps(task), "TFENGINE_SECRET": SECRET}) for task in tasks]
    with (folder / "log").open("w") as log:
        return [
            subprocess.Popen(
                ["ip", "netns", "exec", host, *command], cwd=folder, env=os.environ | variables, stdout=log, stderr=log
            )
            for host, (command, variables) in zip(HOSTS, jobs, strict=False)
        ]


def require(condition: object, problem: str, folder: Path) -> None:
    if not condition:
        sys.exit(f"error: {problem}. The job's output:\n{(folder / 'log').read_text()[-3000:]}")


def scores_in(text: str) -> list[str]:
    return re.findall(r"train_score ([\d.]+)", text)


def check(transport: str, folder: Path, expected_scores: list[str]) -> None:
    statuses = [job.wait(180) for job in start(transport, folder, "++model", f"{transport}/model", "++num_epochs", "3")]
    require(not any(statuses) and (folder / transport / "model.003.index").exists(), "training failed", folder)
    require(scores_in((folder / "log").read_text()) == expected_scores, f"one process scores {expected_scores}", folder)
    print(f"{transport}: two hosts trained one model, with the scores of one process")

    jobs = start(transport, folder, "++model", f"{transport}/cut", "++num_epochs", "100000")
    deadline = time.monotonic() + 180
    while not scores_in((folder / "log").read_text()):
        require(time.monotonic() < deadline and jobs[0].poll() is None, "training did not start", folder)
        time.sleep(0.1)
    ip("-n", HOSTS[1], "link", "set", "link0", "down")
    cut = time.monotonic()
    while not (verdict := re.search(r"error: (rank 1 .*)", (folder / "log").read_text())):
        require(time.monotonic() - cut < TIMEOUT, "no error named rank 1 within the timeout", folder)
        time.sleep(0.05)
    statuses = [job.wait(TIMEOUT) for job in jobs]
    while any(map(processes_of, HOSTS)) and time.monotonic() - cut < TIMEOUT:
        time.sleep(0.02)  # horovodrun may return while the system is still taking a rank down
    seconds = time.monotonic() - cut
    require(all(statuses) and not any(map(processes_of, HOSTS)), "the job did not end whole, with an error", folder)
    require(seconds <= TIMEOUT, f"the job took {seconds:.1f} s to end", folder)
    print(f"{transport}: a cut link ended the job after {seconds:.1f} s (timeout {TIMEOUT} s): {verdict[1]}")


def main() -> None:
    if os.geteuid():
        sys.exit("error: making network namespaces needs root.")
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "config.py").write_text(CONFIG)
        alone = [sys.executable, "-m", "tfengine", "config.py", "++max_seqs", "8", "++num_epochs", "3"]
        expected = scores_in(subprocess.run(alone, cwd=name, check=True, capture_output=True, text=True).stdout)
        for transport in ("tcp", "horovod"):
            with two_hosts():
                check(transport, Path(name), expected)


if __name__ == "__main__":
    main()
