"""`batches`, sequences of dicts and `write_hdf`."""

import itertools
import json
import os
import subprocess
import sys
import threading

import h5py
import numpy as np
import pytest

from tests.data.datasets import compositions
from tests.data.hdf_samples import Counting, read_all, unpadded
from tests.data.workers.test_workers import raise_at_13
from tests.paths import ROOT
from tfengine.data import FeedDictDataProvider, batches, init_dataset, write_hdf
from tfengine.errors import DataError, OptionError

ROWS = [
    {
        "seq_tag": f"rö{i}",
        "data": [[0.5 * i, 1.0]] * (i % 9 + 1),
        "words": [i] * (i % 3),
        "label": i % 2,
        "text": f"ü{i}",
    }
    for i in range(23)
]


def test_a_list_of_dicts_is_a_dataset():
    first, second = batches(ROWS[:3], max_seqs=2)
    assert (first["seq_tag"], second["seq_tag"]) == (["rö0", "rö1"], ["rö2"])
    assert first["data"].tolist() == [[[0, 1], [0, 0]], [[0.5, 1], [0.5, 1]]]
    assert (first["words"].tolist(), first["words_seq_lens"].tolist()) == ([[0], [1]], [0, 1])
    assert (first["label"].tolist(), first["text"].tolist()) == ([0, 1], ["ü0", "ü1"])
    assert [first[key].dtype.name for key in ("data", "words", "label")] == ["float32", "int32", "int32"]


def test_a_first_item_of_whole_numbers_among_fractions():
    (batch,) = batches([{"data": [[0, 1]], "score": 1}, {"data": [[0.5, 1]], "score": 0.25}])
    assert (batch["data"].tolist(), batch["score"].tolist()) == ([[[0, 1]], [[0.5, 1]]], [1, 0.25])


def test_a_lazy_sequence_is_indexed_once_for_data_and_tag():
    class Lazy(list):
        def __getitem__(self, index):
            asked.append(index)
            return super().__getitem__(index)

    asked = []
    dataset = init_dataset(
        {"class": "SequenceDataset", "data": Lazy(ROWS), "keys": {"data": {"dim": 2}}, "tag_key": "text"}
    )
    asked.clear()
    assert next(batches(dataset))["seq_tag"] == [row["text"] for row in ROWS]
    assert asked == list(range(23))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"audio": {"path": "a.wav"}}], 'the entry "audio" holds .* "keys"'),
        ([{"data": [[1.0], [1.0, 2.0]]}], 'the entry "data" holds'),
        ([{"data": [1]}, {"date": [1]}], '"seq-1": has no key "data"'),
        ([{"data": np.ones((2, 2), int)}, {"data": [[1, 0.5]]}], '"seq-1", key "data": holds float64 .* 0.5'),
        ([{"data": [1], "data_seq_lens": 7}], 'needs the name "data_seq_lens"'),
        ([{"data": [[1.0]]}, {"data": [[1.0, 2.0]]}], r'"seq-1": has the shape \(1, 2\)'),
    ],
)
def test_rows_that_do_not_fit(rows, message):
    with pytest.raises(DataError, match=message):
        list(batches(rows))


def test_threaded_unthreaded_and_one_call_give_the_same(files):
    spec = compositions.combined(compositions.mapped(), seq_ordering="random")
    dataset = init_dataset(spec)
    threaded = read_all(dataset)
    dataset.init_seq_order(1)
    plan = dataset.generate_batches(recurrent_net=True, batch_size=30)
    provider = FeedDictDataProvider(dataset=dataset, batches=plan, extern_data=dataset.describe())
    np.testing.assert_equal(list(provider), threaded)
    assert provider.have_reached_end()
    np.testing.assert_equal(list(batches(spec, batch_size=30)), threaded)


def test_choosing_keys():
    rows = [{"data": [], "label": 1, "audio": {"path": "a.wav"}}]
    (batch,) = batches(rows, keys=["data", "label"], data_keys=["data"], enforce_min_len1=True)
    assert (set(batch), batch["data"].shape) == ({"data", "data_seq_lens", "seq_tag", "seq_idx"}, (1, 1))


@pytest.mark.parametrize(
    "spec",
    [
        {"class": "SequenceDataset", "data": ROWS, "seq_ordering": "random"},
        compositions.mapped(),
        compositions.distributed(distrib_shard_files=True, seq_ordering="random"),
    ],
)
def test_several_iterators_over_one_dataset(files, spec):
    calls = [{"epoch": epoch, "rank": rank, "num_ranks": 2, "max_seqs": 1} for epoch, rank in ((1, 0), (1, 1), (2, 0))]
    dataset = init_dataset(spec)
    begun = batches(dataset, capacity=1, **calls[0])
    iterators = [itertools.chain([next(begun)], begun), *(batches(dataset, **call) for call in calls[1:])]
    np.testing.assert_equal(list(map(list, iterators)), [list(batches(spec, **call)) for call in calls])
    dataset.close()


def test_a_dataset_in_use_that_cannot_be_copied():
    dataset = Counting(3)
    dataset.lock = threading.Lock()
    first = batches(dataset)
    with pytest.raises(DataError, match="still reading it"):
        batches(dataset)
    first.close()
    assert len(list(batches(dataset))) == 1


def test_ranks_take_turns():
    def tags(**options):
        return [batch["seq_tag"] for batch in batches(ROWS, max_seqs=3, epoch=2, seq_ordering="random", **options)]

    everything = tags()
    assert [tags(rank=rank, num_ranks=3) for rank in range(3)] == [everything[rank::3] for rank in range(3)]
    assert [tags(rank=rank, num_ranks=3, equal_ranks=True) for rank in range(3)] == [
        everything[r:6:3] for r in range(3)
    ]


@pytest.mark.parametrize(
    ("limits", "rows"), [({"max_seqs": 5}, {5}), ({"batch_size": 21, "max_seqs": 6}, {1, 2, 4, 6})]
)
def test_buckets_only_add_padding(limits, rows):
    plain, padded = (list(batches(ROWS, seq_ordering="sorted", **limits, buckets=b)) for b in (None, {"data": [4, 2]}))
    assert {batch["data"].shape[1] for batch in padded} <= {2, 4, 8, 12}
    assert {len(batch["data"]) for batch in padded} <= rows
    for before, after in zip(plain, padded, strict=True):
        real = after["row_mask"]
        assert np.array(after["seq_tag"])[real].tolist() == before["seq_tag"]
        assert not after["data_seq_lens"][~real].any() and after["data"].sum() == before["data"].sum()
        np.testing.assert_equal(unpadded([after], "data")[: real.sum()], unpadded([before], "data"))


@pytest.mark.parametrize(
    "options", [{"rank": 2, "num_ranks": 2}, {"epoch": 0}, {"buckets": []}, {"buckets": {"label": [2]}}]
)
def test_bad_argument(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        batches(ROWS, **options)


def test_written_file_holds_every_key(tmp_path):
    assert write_hdf(ROWS, tmp_path / "rows.hdf") == 23
    with h5py.File(tmp_path / "rows.hdf") as file:
        np.testing.assert_array_equal(file["inputs"], np.concatenate([row["data"] for row in ROWS]))
        assert file["seqLengths"][5].tolist() == [6, 1, 1, 2]
        assert file["inputs"].chunks is None
    stored = read_all(init_dataset(tmp_path / "rows.hdf"), init_dataset(ROWS).describe())
    np.testing.assert_equal(stored, read_all(init_dataset(ROWS)))


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        (compositions.hdf("a", seq_ordering="random", repeat_epoch=2), "a"),
        (compositions.mapped(compositions.hdf("a", partition_epoch=3)), "a"),
        (compositions.combined(sampling_sizes=2), "bdc"),
        (compositions.multi(compositions.hdf("a", partition_epoch=2), sharding_method="dedicated"), "a"),
        (compositions.distributed(partition_epoch=3, seq_ordering="random"), "abcdefg"),
    ],
)
def test_the_whole_corpus_is_written_once(files, spec, names):
    write_hdf(spec, "out.hdf")
    stored = init_dataset("out.hdf")
    assert stored.get_all_tags() == [f"{name}{i}" for name in names for i in range(compositions.SIZES[name])]
    assert stored.labels["classes"] == list("vwxyz") and stored.get_data_dim("classes") == 5


def test_one_epoch_is_written_in_its_order(files):
    spec = compositions.hdf("b", seq_ordering="random", partition_epoch=2)
    write_hdf(spec, "out.hdf", epoch=2)
    np.testing.assert_equal(list(batches("out.hdf")), list(batches(spec, epoch=2)))


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.hdf"
    path.write_text("old")
    with pytest.raises(DataError, match="exists already"):
        write_hdf(ROWS, path)
    with pytest.raises(KeyError, match="thirteen"):
        write_hdf(Counting(20, raise_at_13), path, overwrite=True)
    assert (os.listdir(tmp_path), path.read_text()) == (["out.hdf"], "old")


MEMORY_SCRIPT = """
import json, pathlib, sys
from tfengine.data import batches, init_dataset

def resident_megabytes(pid):
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024

dataset = init_dataset(sys.argv[1], {"num_workers": int(sys.argv[2]), "seq_ordering": "random"})
for epoch in (1, 2, 3):
    peak = max(resident_megabytes("self") for batch in batches(dataset, epoch=epoch, batch_size=5000))
    # Not from /proc/self/task/*/children: a thread that was joined stays there for a moment, and may vanish when read.
    workers = [worker._process.pid for worker in dataset._reader.pool._workers]
    print(json.dumps([max([peak, *map(resident_megabytes, workers)]), len(workers)]))
"""


@pytest.mark.parametrize(("count", "chunks"), [(1, None), (4, None), (4, (500, 128))])
def test_memory_follows_the_queue_and_not_the_file(tmp_path, count, chunks):
    """The file holds 256 MB of zeros, but takes almost no room on the disk."""
    with h5py.File(tmp_path / "big.hdf", "w") as file:
        file.create_dataset("inputs", (500_000, 128), "float32", chunks=chunks)[-1] = 1
        file["seqLengths"], file["seqTags"] = np.full((1000, 1), 500), np.arange(1000).astype("S")
    command = [sys.executable, "-c", MEMORY_SCRIPT, tmp_path / "big.hdf", str(count)]
    output = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    peaks, workers = zip(*map(json.loads, output.splitlines()), strict=True)
    assert workers == (count if chunks else 0,) * 3
    assert max(peaks) < 160 and peaks[2] < peaks[0] + 40
