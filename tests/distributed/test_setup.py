"""Options and launchers: what needs no second process."""

import json
import os
import re
import subprocess
import time

import pytest

from tfengine.config.keys.settings import RankSettings
from tfengine.distributed import DistributedContext
from tfengine.distributed.launch import Launch, detect_launch, expand_hosts
from tfengine.distributed.options import DistributedOptions, options_of
from tfengine.distributed.watchdog import Status, find_stall
from tfengine.errors import UserError


def sync_steps(options):
    context = DistributedContext(options)
    return [step for step in range(7) if context.should_sync_now(epoch_step_idx=step)]


def test_when_ranks_sync(monkeypatch):
    assert sync_steps({"reduce_type": "grad"}) == sync_steps({"reduce_type": "param"}) == list(range(7))
    assert sync_steps({"reduce_type": "param", "param_sync_step": 3}) == [2, 5]
    assert sync_steps({"use_horovod": True, "horovod_reduce_type": "param", "horovod_param_sync_step": 4}) == [3]
    with pytest.raises(ValueError, match="reduce_type"):
        DistributedContext({"reduce_type": "gossip"})

    monkeypatch.setattr(time, "monotonic", lambda: now)
    now = 0
    context = DistributedContext({"reduce_type": "param", "param_sync_time_diff": 100})
    assert not context.should_sync_now(epoch_step_idx=0)
    now = 101
    assert context.should_sync_now(epoch_step_idx=1)
    with context.in_collective():
        now = 150
    assert not context.should_sync_now(epoch_step_idx=2)


def test_each_rank_has_a_seed_of_its_own_only_with_random_seed_offset():
    for distribution, offset in (("shard", 0), ("random_seed_offset", 2 * 16127)):
        context = DistributedContext({"dataset_distribution": distribution})
        context.rank, context.num_ranks = 2, 3
        assert context.placement.seed_offset == offset


def test_horovod_keys():
    assert options_of(RankSettings(use_horovod=True)) == DistributedOptions(
        reduce_type="grad", dataset_distribution="shard"
    )
    timed = RankSettings(horovod_reduce_type="param", horovod_param_sync_step=5, horovod_param_sync_time_diff=9.0)
    assert options_of(timed) == DistributedOptions(reduce_type="param", param_sync_time_diff=9.0)
    with pytest.raises(UserError, match="contradicts"):
        options_of(RankSettings(horovod_reduce_type="param", distributed={"reduce_type": "grad"}))
    with pytest.raises(UserError, match='Did you mean "timeout"'):
        options_of(RankSettings(distributed={"timout": 5}))


@pytest.mark.parametrize(
    "names", ["HOROVOD_RANK HOROVOD_SIZE", "PMI_RANK PMI_SIZE", "SLURM_PROCID SLURM_NTASKS", "RANK WORLD_SIZE"]
)
def test_a_second_rank_never_takes_itself_for_the_first(project, monkeypatch, names):
    for name, value in zip([*names.split(), "SLURM_NODELIST"], ["1", "2", "node"], strict=True):
        monkeypatch.setenv(name, value)
    assert re.search("started 2 ranks already|torchrun", project.error("train", "--nproc", "2"))
    assert not (project.folder / "out").exists()
    if "WORLD_SIZE" not in names:
        assert detect_launch(os.environ).rank == 1


def test_the_shell_of_an_interactive_slurm_job_is_one_process():
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_NODELIST": "n1", "SLURM_PTY_PORT": "1"}
    for command, num_ranks in ((["sh"], 1), (["sh", "-c", "read line"], 4)):
        with subprocess.Popen(command, stdin=subprocess.PIPE) as task:
            assert detect_launch(step | {"SLURM_TASK_PID": str(task.pid)}).num_ranks == num_ranks


def test_tf_config():
    description = {"cluster": {"chief": ["a:1"], "worker": ["b:1", "b:2"]}, "task": {"type": "worker", "index": 1}}
    assert detect_launch({"TF_CONFIG": json.dumps(description)}) == Launch(
        "TF_CONFIG", 2, 3, 1, 2, ["a:1", "b:1", "b:2"]
    )
    with pytest.raises(UserError, match="TF_CONFIG: expected workers"):
        detect_launch({"TF_CONFIG": '{"cluster": {"ps": ["a:1"]}}'})


def test_slurm():
    assert expand_hosts("gpu[08-10,12],login,r[1-2]n[1]") == "gpu08 gpu09 gpu10 gpu12 login r1n1 r2n1".split()
    batch_script = {"SLURM_PROCID": "0", "SLURM_NTASKS": "5", "SLURM_NODELIST": "n[1-3]", "TFENGINE_PORT": "9000"}
    assert detect_launch(batch_script) == Launch()
    step = batch_script | {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "5", "SLURM_STEP_TASKS_PER_NODE": "2(x2),1"}
    assert detect_launch(step) == Launch("Slurm", 3, 5, 1, 2, ["n1:9000", "n1:9001", "n2:9000", "n2:9001", "n3:9000"])
    with pytest.raises(UserError, match="distribution=block"):
        detect_launch(step | {"SLURM_LOCALID": "0"})


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        ([("waiting", 9), ("working", 9)], "rank 1 stalled"),
        ([("waiting", 31), ("waiting", 31)], "ranks 0 to 1 all waited"),
        ([("working", 9), ("working", 9)], None),
        ([("working", 31), ("working", 31)], "rank 0 stalled"),
        ([("exempt", 31), ("working", 31)], None),
        ([("waiting", 9), ("working", 1)], None),
        ([("exempt", 9), ("waiting", 9)], None),
    ],
)
def test_what_counts_as_a_stall(statuses, verdict):
    found = find_stall({rank: Status(*status) for rank, status in enumerate(statuses)}, 5)
    assert found.startswith(verdict) if verdict else found is None
