import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tfengine.distributed.supervisor import free_addresses

TROUBLE = """
import os, signal, time
import numpy as np
from tfengine.data import Dataset
from tfengine.tensor import TensorDict

class Troubled(Dataset):
    def __init__(self, trouble):
        self.trouble = trouble

    def describe(self):
        return TensorDict(extern_data)

    def get_total_num_seqs(self):
        return 12

    def read_seq(self, index):
        if self.epoch == 2 and config.rank == config.int("culprit", 1):
            open("trouble", "w").close()
            self.trouble, trouble = lambda: None, self.trouble
            trouble()
        return {"data": np.ones((3, 6)), "classes": np.zeros(3, int)}

distributed = {"timeout": 5}
"""


@pytest.mark.parametrize(
    ("trouble", "culprit", "message"),
    [
        ("(os.fork() or time.sleep(1000)) / 0", 1, "error: rank 1: config.py:34: ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 1, "error: rank 1 died"),
        ("time.sleep(1000)", 1, "error: rank 1 stalled"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", 0, "error: rank 0 was silent"),
    ],
    ids=["raises", "killed", "stalls", "frozen"],
)
def test_one_rank_in_trouble_ends_the_job(project, ranks, trouble, culprit, message):
    project.configure(f'{TROUBLE}train = {{"class": Troubled, "trouble": lambda: {trouble}}}')
    output = ranks.failure(2, "train", "++culprit", culprit)
    assert message in output and output.count("error: rank") == 1, output
    assert [path.name for path in Path("out").glob("*.index")] == ["model.001.index"]


def test_rank_0_keeps_the_others_alive_through_long_work(project, ranks):
    project.configure(f"""{TROUBLE}
from tfengine.training import trainer
dev, num_epochs, distributed = {{"class": Troubled, "trouble": lambda: time.sleep(20)}}, 3, {{"timeout": 5}}

def startup_callback(config):
    print(f"callback on rank {{config.rank}} of {{config.num_ranks}}")
    write = trainer.write_checkpoint
    trainer.write_checkpoint = lambda prefix, *rest: (time.sleep(7 * prefix.endswith("1")), write(prefix, *rest))
""")
    output = ranks.run(2, "train", "++culprit", 0)
    assert "callback on rank 0 of 2" in output and "callback on rank 1 of 2" in output
    assert Path("trouble").exists() and Path("out/model.003.index").exists()


def test_a_horovod_that_admits_anyone_is_refused(project, monkeypatch):
    monkeypatch.setenv("HOROVOD_RANK", "0")
    monkeypatch.setenv("HOROVOD_SIZE", "2")
    assert re.search("admits anyone.*tfengine install-horovod", project.error("train"))
    assert not Path("out").exists()


def test_ranks_without_their_transport(project, monkeypatch):
    for name, value in {"RANK": "0", "SIZE": "2", "LOCAL_RANK": "0", "LOCAL_SIZE": "1"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.folder))
    monkeypatch.setitem(sys.modules, "horovod.tensorflow", None)
    assert "tfengine install-horovod" in project.error("train", "++use_horovod", True)
    assert not Path("out").exists()


def test_a_rank_that_never_joins_is_named(project):
    addresses = free_addresses(2)
    task = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": 0}}
    command = [sys.executable, "-m", "tfengine", "config.py", "++distributed", "{'timeout': 5}"]
    environment = {**os.environ, "TF_CONFIG": json.dumps(task), "XDG_CONFIG_HOME": str(project.folder)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode and f"rank 1 at {addresses[1]} did not join" in done.stderr


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_local_ranks_keep_to_their_cores_and_end_with_their_supervisor(project, ranks):
    job = ranks.start(2, "train", "++num_epochs", 100_000)
    assert any("epoch 1 train" in line for line in job.stdout)
    cores = [process.cpu_affinity() for process in psutil.Process(job.pid).children()]
    job.kill()
    ranks.finish(job)
    assert sorted({*cores[0], *cores[1]}) == sorted(os.sched_getaffinity(0))
    assert len(os.sched_getaffinity(0)) == 1 or not set(cores[0]) & set(cores[1])


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_an_error_on_all_ranks_is_shown_once(project, ranks):
    project.configure("1 / 0")
    assert re.fullmatch(
        r"error: rank [01]: config.py:10: ZeroDivisionError: division by zero\n", ranks.failure(2, "train")
    )


def test_lines_stay_whole_and_the_log_has_the_warnings_of_every_rank(project, ranks):
    project.configure("""
        import logging
        log = "out/log"

        def chatter(source, **_):
            logging.getLogger("tfengine.config").warning(f"seen by {config.rank} alone")
            for _ in range(100):
                print(*[config.rank] * 300)
            return source(0)

        network["chatty"], network["output"]["from"] = {"class": "eval", "eval": chatter, "from": "hidden"}, "chatty"
    """)
    lines = re.findall(r"^(?:\[\d\]<stdout>:)?(.*[01] [01] [01].*)$", ranks.run(2, "train"), re.MULTILINE)
    assert set(lines) == {" ".join(rank * 300) for rank in "01"}
    log = Path("out/log").read_text()
    assert "seen by 0 alone" in log and "seen by 1 alone (rank 1)" in log
