"""Thread counts follow cgroup quotas and CPU masks that ranks share."""

import math

import pytest

from tfengine.distributed import Launch, cores


@pytest.mark.parametrize(
    ("group", "mount", "files", "quota"),
    [
        ("0::/job/step", "/ {} rw - cgroup2 cgroup2 rw", {"job/cpu.max": "250000 100000"}, 2.5),
        ("0::/job", "/ {} rw - cgroup2 cgroup2 rw", {"job/cpu.max": "max 100000"}, math.inf),
        ("0::/job", "/ {} rw - cgroup2 cgroup2 rw", {"job/cpu.max": "8 2", "cpu.max": "6 2"}, 3),
        (
            "4:cpu,cpuacct:/docker/1f",
            "/docker/1f {} ro master:9 - cgroup cgroup rw,cpu,cpuacct",
            {"cpu.cfs_quota_us": "200000", "cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", "/ {} ro - cgroup cgroup rw,cpu", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "9"}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_cgroup_and_those_above_it(tmp_path, group, mount, files, quota):
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 disk rw\n2 1 0:2 {mount.format(tmp_path / 'fs')}\n")
    (tmp_path / "fs/job/step").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "fs" / name).write_text(f"{text}\n")
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("mask", "quota", "local_ranks", "sharers", "threads"),
    [(64, 2.5, 1, 1, 2), (64, 0.5, 1, 1, 1), (32, math.inf, 8, 4, 8), (8, math.inf, 8, 1, 8), (32, 16, 8, 4, 2)],
)
def test_a_rank_takes_its_share(monkeypatch, mask, quota, local_ranks, sharers, threads):
    monkeypatch.setattr(cores, "allowed_cores", lambda: list(range(mask)))
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    monkeypatch.setattr(cores, "_ranks_on_our_cores", lambda: sharers)
    assert cores.thread_count(Launch("Open MPI", 0, local_ranks, 0, local_ranks)) == threads
