"""`len` of batches, and `with`."""

import itertools
import threading

import numpy as np
import pytest

from tests.data import hdf_samples
from tests.data.datasets import compositions
from tests.data.feeding.test_positions import OPTIONS, Counting
from tests.data.workers.test_workers import Log
from tests.waiting import is_running
from tfengine.data import batches, init_dataset

BY_ROWS = {"batch_size": None, "max_seqs": 8}
PLANS = [
    *OPTIONS,
    BY_ROWS,
    BY_ROWS | {"max_pad_size": 0},
    BY_ROWS | {"min_seq_length": 5},
    BY_ROWS | {"chunking": "6:4"},
    BY_ROWS | {"partition_epoch": 3, "rank": 2, "num_ranks": 4},
    {"rank": 1, "num_ranks": 4, "equal_ranks": "split"},
    {"rank": 1, "num_ranks": 4, "equal_ranks": True, "reader": 1, "num_readers": 2},
]


def count(iterator):
    return sum(1 for _ in iterator)


@pytest.mark.parametrize("options", PLANS, ids=str)
def test_len_is_what_an_iteration_yields_also_after_resuming(options):
    options = {"batch_size": 90, "epoch": 2, **options}
    running = batches(Counting(), **options)
    states = [running.state_dict(), *(running.state_dict() for _ in running)]
    total = len(states) - 1
    assert len(batches(Counting(), **options)) == len(running) == total
    for taken in {0, min(1, total), total // 2, total}:
        resumed = batches(Counting(), **options)
        assert len(resumed) == total
        resumed.load_state_dict(states[taken])
        assert len(resumed) == count(resumed) == total - taken


def test_len_of_ranks_with_files_of_their_own(files):
    spec = compositions.distributed(distrib_shard_files=True, partition_epoch=2, use_worker_proc=False)
    for epoch, rank, equal in itertools.product((1, 2), (0, 1), (False, "split")):
        epoch_batches = batches(spec, epoch=epoch, rank=rank, num_ranks=2, equal_ranks=equal, batch_size=20)
        assert len(epoch_batches) == count(epoch_batches) > 0


def test_len_in_the_middle_of_an_epoch_changes_no_batch():
    whole, running = list(batches(Counting(), batch_size=60)), batches(Counting(), batch_size=60, capacity=2)
    first = next(running)
    assert len(running) == len(whole)
    np.testing.assert_equal([first, *running], whole)


def test_a_fixed_number_of_rows_is_counted_without_reading():
    dataset = Counting()
    assert len(batches(dataset, max_seqs=8)) == 9 and not dataset.read


def every_other(seqs, **_):
    return itertools.islice(seqs, 0, None, 2)


def test_a_stream_says_why_it_has_no_len(files):
    stream = {"class": "PostprocessingDataset", "dataset": "b.hdf", "map_seq_stream": every_other}
    epoch = batches(stream, max_seqs=2)
    with pytest.raises(TypeError, match="is a stream"):
        len(epoch)
    assert epoch and len(list(epoch)) == len(epoch) == 3
    assert len(batches(stream, max_seqs=2, rank=0, num_ranks=2, equal_ranks="split")) == 2


def test_closed_batches_are_not_counted_in_another_epoch():
    with batches(Counting()) as epoch:
        next(epoch)
    with pytest.raises(TypeError, match="closed"):
        len(epoch)
    assert list(epoch) == []


def assert_ended(log):
    assert log.column(0) and not any(map(is_running, log.column(0)))
    for thread in threading.enumerate():
        if thread.name == "batches of in a block":
            thread.join(60)
            assert not thread.is_alive()


def test_with_ends_the_thread_and_workers_of_batches(tmp_path):
    log = Log(tmp_path / "log")
    spec = {"class": hdf_samples.Counting, "size": 500, "on_read": log, "name": "in a block"}
    with pytest.raises(KeyError), batches(spec, num_workers=1, max_seqs=1) as epoch:
        next(epoch)["missing"]
    assert epoch.closed
    assert_ended(log)


def test_with_ends_the_workers_of_a_dataset_and_loses_no_batch(tmp_path):
    log = Log(tmp_path / "log")
    with init_dataset(hdf_samples.Counting(90, log), {"num_workers": 1, "name": "in a block"}) as dataset:
        epoch = batches(dataset, max_seqs=1)
        next(epoch)
    assert_ended(log)
    with dataset:
        assert [batch["seq_idx"][0] for batch in epoch] == list(range(1, 90))
