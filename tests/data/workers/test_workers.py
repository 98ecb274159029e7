"""Decoding in worker processes."""

import functools
import gc
import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest

from tests.data.datasets.compositions import jitter, mapped, meta
from tests.data.hdf_samples import Counting, CountingWithIndex, read_all, standard_seqs, unpadded, write_hdf
from tests.paths import ROOT
from tests.waiting import is_running, wait_until
from tfengine.data import batches, init_dataset
from tfengine.errors import DataError


class Noisy(Counting):
    def read_seq(self, index):
        random = self.seq_random(f"seq-{index}")
        return {"data": random.standard_normal((random.integers(1, 9), 2)), "parity": index % 2}


class Log:
    """Notes in a file which process has read which index."""

    def __init__(self, path):
        self.path = path

    def __call__(self, index):
        with open(self.path, "a") as file:
            file.write(f"{os.getpid()} {index}\n")

    def column(self, number):
        return [int(line.split()[number]) for line in self.path.read_text().splitlines()]


def raise_at_13(index):
    if index == 13:
        raise KeyError("thirteen")


def die_at_13(index):
    if index == 13:
        os.kill(os.getpid(), signal.SIGKILL)


def by_tag(found):
    return dict(zip([tag for batch in found for tag in batch["seq_tag"]], unpadded(found, "data"), strict=True))


def test_augmentation_depends_only_on_seed_epoch_and_tag():
    expected = [by_tag(list(batches(Noisy(50), epoch=epoch))) for epoch in (1, 2)]
    assert len({seq.tobytes() for epoch in expected for seq in epoch.values()}) == 100
    for count in (0, 1, 4):
        dataset = init_dataset(Noisy(50), {"num_workers": count, "seq_ordering": "laplace:3"})
        np.testing.assert_equal([by_tag(list(batches(dataset, epoch=epoch))) for epoch in (1, 2)], expected)
        dataset.close()


def test_workers_around_a_mapping_do_not_change_its_random_numbers(files):
    np.testing.assert_equal(list(batches(meta(mapped()), num_workers=2)), list(batches(meta(mapped()))))


def late_jitter(seq, *, seq_idx, **keywords):
    return jitter(seq, seq_idx=seq_idx, **keywords) if seq_idx > 4 else seq


def jitter_by_tag(seq, *, seq_random, log, **_):
    log(0)
    seq["data"].raw_tensor = seq["data"].raw_tensor * seq_random(seq["seq_tag"].raw_tensor.item()).uniform()
    return seq


@pytest.mark.parametrize(("function", "count"), [(jitter, 1), (jitter, 4), (late_jitter, 2)])
def test_a_mappings_own_workers_do_not_change_its_random_numbers(files, function, count):
    dataset = init_dataset(mapped(map_seq=function, num_workers=count, buf_size=3))
    for epoch in (1, 2):
        expected = list(batches(mapped(map_seq=function), epoch=epoch))
        np.testing.assert_equal(list(batches(dataset, epoch=epoch)), expected)
    dataset.close()


def test_workers_share_a_mapping_that_is_seeded_by_tag(files):
    function = functools.partial(jitter_by_tag, log=(log := Log(files / "log")))
    found = list(batches(mapped(map_seq=function, num_workers=2)))
    assert sorted(Counter(log.column(0)).values()) == [6, 6]
    np.testing.assert_equal(found, list(batches(mapped(map_seq=function))))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Counting, {"seq_ordering": "random"}),
        (Counting, {"seq_ordering": "laplace:3", "shuffle_batches": True}),
        (CountingWithIndex, {"chunking": ({"data": 1, "parity": 1}, {"data": 1, "parity": 0})}),
    ],
)
@pytest.mark.parametrize("count", [0, 2])
def test_each_sequence_is_decoded_once(tmp_path, kind, options, count):
    log = Log(tmp_path / "log")
    assert len(list(batches(kind(200, log), num_workers=count, max_seqs=7, **options))) >= 29
    assert Counter(log.column(1)) == Counter(range(200))
    assert len(set(log.column(0)) - {os.getpid()}) == count


def test_workers_leave_the_batches_of_other_ranks_alone(tmp_path):
    log = Log(tmp_path / "log")
    found = batches(CountingWithIndex(100, log), num_workers=1, max_seqs=5, rank=1, num_ranks=2)
    assert [at for batch in found for at in batch["seq_idx"]] == sorted(log.column(1))


def test_compressed_hdf_through_workers(tmp_path):
    path = write_hdf(tmp_path / "packed.hdf", standard_seqs(), compression="gzip")
    np.testing.assert_equal(list(batches(path, num_workers=1, max_seqs=3)), list(batches(path, max_seqs=3)))


@pytest.mark.parametrize("kind", [Counting, CountingWithIndex])
def test_an_error_in_a_worker_keeps_its_type_and_names_the_sequence(kind):
    with pytest.raises(KeyError, match=r'(?s)thirteen.*sequence "seq-13".*test_workers\.py'):
        list(batches(kind(100, raise_at_13), num_workers=2))


def test_a_killed_worker_is_an_error():
    with pytest.raises(DataError, match="killed by signal 9"):
        list(batches(Counting(100, die_at_13), num_workers=2))


def test_a_dataset_that_cannot_be_sent():
    dataset = Counting(3)
    dataset.lock = threading.Lock()
    with pytest.raises(DataError, match=r"cannot be sent.*num_workers=0"):
        list(batches(dataset, num_workers=1))
    dataset.close()


def test_the_documented_install_sends_lambdas_to_workers(files):
    """`make test` runs this where only the manual's packages are installed."""
    spec = mapped(map_seq=lambda seq, **_: seq)
    np.testing.assert_equal(list(batches(spec, num_workers=1)), list(batches(spec)))


def test_a_lambda_needs_cloudpickle():
    script = """
import sys
sys.modules["cloudpickle"] = None
from tests.data.hdf_samples import Counting
from tfengine.data import batches
list(batches(Counting(3, lambda index: None), num_workers=1))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert "<lambda> needs `pip install cloudpickle`" in done.stderr.splitlines()[-1]


def test_workers_last_over_epochs_and_nothing_is_left_behind(tmp_path):
    def join_readers():
        """Stopping waits only briefly for a thread that is reading, and that thread keeps its dataset alive."""
        for thread in threading.enumerate():
            if thread.name.startswith("batches of"):
                thread.join(60)
        gc.collect()

    join_readers()
    log, before = Log(tmp_path / "log"), (len(os.listdir("/proc/self/fd")), threading.active_count())
    dataset = init_dataset(Counting(80, log), {"num_workers": 2})
    for epoch in (1, 2, 3):
        read_all(dataset, planning={"epoch": epoch})
    assert len(set(log.column(0))) == 2
    next(batches(dataset, max_seqs=1))
    del dataset
    join_readers()
    assert not any(map(is_running, set(log.column(0))))
    assert (len(os.listdir("/proc/self/fd")), threading.active_count()) == before


def test_workers_end_when_their_parent_is_killed(tmp_path):
    script = f"""
import os, pathlib
from tests.data.workers.test_workers import Counting, Log, batches
epoch = batches(Counting(10**5, Log({str(tmp_path / "log")!r})), num_workers=2)
next(epoch)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=60).returncode == -9
    pids = set(Log(tmp_path / "log").column(0))
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)), 60)
