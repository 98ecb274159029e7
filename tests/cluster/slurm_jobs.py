"""The manual's scripts under a real Slurm of two nodes."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.cluster.conftest import checkpoints, run
from tests.manual.pages import PAGES, blocks
from tests.waiting import wait_until

SETTINGS = """\
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=cred_expire=10  # a requeued job waits this long
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
SMALL = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=2", "--gpus-per-node=0"]


@pytest.fixture(scope="module", autouse=True)
def slurm(hosts, daemons):
    folder = Path(tempfile.mkdtemp(dir="/run"))
    (folder / "state").mkdir()
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    Path("/run/munge").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "log", "pid", "seed")]
        daemons("munged", "--foreground", *files)
        wait_until(Path("/run/munge/munge.socket.2").exists, 30)
        daemons("slurmctld", "-D")
        for prefix in hosts.values():
            daemons(*prefix, "slurmd", "-D")
        wait_until(lambda: run("sinfo", "--noheader", "--format=%D %T").endswith("2 idle\n"), 60)
        yield


def field(job, name):
    return re.search(rf"\b{name}=(\S*)", run("scontrol", "show", "job", job))[1]


def submit():
    """The first script on the manual's page, with resources that these nodes have."""
    Path("job.sh").write_text(blocks(PAGES["slurm"], "sh")[0])
    return run("sbatch", "--parsable", "--output=log", *SMALL, "job.sh").strip()


def log():
    return Path("log").read_text() if Path("log").exists() else ""


def await_in(job, condition):
    def check():
        is_over = field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
        result = condition()
        assert result or not is_over, log()
        return result

    wait_until(check)


def test_the_script_goes_through_a_signal_and_a_requeue_to_the_bytes_of_an_unbroken_run(training):
    output = run("srun", *SMALL[:3], "tfengine", "train", "config.py", "++model", "unbroken/model")
    assert "epoch 2" in output

    Path("hold").touch()
    job = submit()
    await_in(job, Path("held").exists)
    run("scontrol", "update", f"JobId={job}", "TimeLimit=5")  # now Slurm itself sends the script's --signal
    await_in(job, lambda: "SIGUSR1" in log())
    run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    os.remove("hold")
    await_in(job, lambda: field(job, "JobState") == "COMPLETED")
    assert field(job, "Restarts") == "1" and len(re.findall("stopped in epoch 1, after step", log())) == 1, log()
    assert checkpoints("out") == checkpoints("unbroken")


def test_a_crash_is_not_requeued(training):
    training.configure("import os\nos._exit(3)")
    job = submit()
    await_in(job, lambda: field(job, "JobState") == "FAILED")
    assert (field(job, "Restarts"), field(job, "ExitCode")) == ("0", "3:0")


def test_a_cancelled_job_saves_and_is_not_requeued(training):
    Path("hold").touch()
    job = submit()
    await_in(job, Path("held").exists)
    run("scancel", job)
    wait_until(lambda: "SIGTERM" in log(), 60)
    os.remove("hold")
    await_in(job, lambda: field(job, "JobState") == "CANCELLED")
    assert field(job, "Restarts") == "0" and list(Path("out").glob("model.*.index")), log()


def test_the_shell_of_an_interactive_job_trains_alone(training):
    typed = "tfengine train config.py; echo status=$?; exit\n"
    command = [shutil.which("script"), "--quiet", "--command", "srun -n2 --pty bash --norc", "/dev/null"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as terminal:
        terminal.stdin.write(typed)
        terminal.stdin.flush()
        output = terminal.stdout.read()
    assert "status=0" in output, output
    training.run("train", "++model", "alone/model")
    together, alone = training.checkpoint("out/model.002"), training.checkpoint("alone/model.002")
    assert all(together[name] == pytest.approx(alone[name], abs=1e-5) for name in alone)
