import subprocess
import sys
import threading
import traceback

import numpy as np
import pytest

import tfengine.data
from tests.data.hdf_samples import (
    Counting,
    CountingWithIndex,
    provide,
    read_all,
    standard_seqs,
    write_hdf,
    write_standard,
)
from tfengine.data import FeedDictDataProvider, init_dataset
from tfengine.errors import DataError
from tfengine.tensor import Dim, Tensor, batch_dim

ONE_BY_ONE = {"max_seqs": 1}
TIME = Dim(None, name="time")


def test_public_names():
    names = (
        "BatchSetGenerator Dataset FeedDictDataProvider HDFDataset batches init_dataset shapes_for_batches write_hdf"
    )
    assert tfengine.data.__all__ == names.split()


def test_tensorflow_is_never_imported(tmp_path):
    script = f"""
import sys, tfengine.data.hdf_writer
from tfengine.data import *
dataset = init_dataset({write_standard(tmp_path)!r})
dataset.init_seq_order(epoch=1)
batches = dataset.generate_batches(recurrent_net=True, batch_size=30)
with FeedDictDataProvider(dataset=dataset, batches=batches, extern_data=dataset.describe()) as provider:
    print(len(list(provider)), "tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["4", "False"]


def test_batch_is_padded_and_cast(standard):
    extern_data = {"data": {"dim": 3, "dtype": "float64"}, "words": {"dim": 20, "sparse": True, "dtype": "uint8"}}
    batch, seqs = read_all(standard(), extern_data)[1], standard_seqs()
    assert set(batch) == {"data", "data_seq_lens", "words", "words_seq_lens", "seq_tag", "seq_idx"}
    assert (batch["seq_tag"], batch["seq_idx"]) == (["s2", "s3", "s4"], [2, 3, 4])
    assert [batch[key].dtype for key in ("data", "words", "data_seq_lens")] == ["float64", "uint8", "int32"]
    np.testing.assert_equal(batch["data"], np.stack([np.pad(seqs["data"][2], [(0, 4), (0, 0)]), *seqs["data"][3:5]]))
    assert batch["words_seq_lens"].tolist() == [2, 4, 4]


def test_threaded_unthreaded_and_by_hand_agree(standard):
    threaded = read_all(standard(seq_ordering="random"))
    unthreaded = provide(standard(seq_ordering="random"))
    np.testing.assert_equal(list(unthreaded), threaded)
    provider, by_hand = provide(standard(seq_ordering="random")), []
    while provider.batches.has_more():
        by_hand.append(provider.get_next_batch())
        provider.batches.advance(1)
    np.testing.assert_equal(by_hand, threaded)
    assert provider.have_reached_end() and unthreaded.have_reached_end()
    with pytest.raises(IndexError):
        provider.get_feed_dict()


@pytest.mark.parametrize("threaded", [False, True])
def test_feed_dict_follows_the_placeholders(standard, threaded):
    extern_data = {
        "data": Tensor("data", [TIME, batch_dim, Dim(3)], "float32", raw_tensor="x", lengths={TIME: "n"}),
        "seq_tag": Tensor("seq_tag", [batch_dim], "string", raw_tensor="tags"),
    }
    provider = provide(standard(), extern_data)
    if threaded:
        provider.start_threads()
    feed, meta = provider.get_feed_dict(single_threaded=not threaded)
    provider.stop_threads()
    np.testing.assert_equal(feed["x"][:, 1], standard_seqs()["data"][1])
    assert (feed["n"].tolist(), feed["tags"]) == ([6, 12], ["s0", "s1"])
    assert meta == {"seq_tag": ["s0", "s1"], "seq_idx": [0, 1]}


def test_excluded_keys_are_not_read(standard):
    class WithoutWords(FeedDictDataProvider):
        def _exclude_data_key(self, key):
            return key == "words" or super()._exclude_data_key(key)

    provider = provide(standard(), {**standard().describe(), "made": {"dim": 2}}, kind=WithoutWords)
    provider.extern_data.extra_added_keys.add("made")
    assert {"data", "classes", "words", "made"} & set(next(iter(provider))) == {"data", "classes"}


def test_keys_without_a_dynamic_axis(tmp_path):
    seqs = {"label": [[3], [4]], "row": [[[1.0, 2]], [[3, 4]]], "flat": [[5.0, 6], [7, 8]]}
    extern_data = {"label": {"shape": (), "sparse": True, "dim": 5}, "row": {"shape": (2,)}, "flat": {"shape": (2,)}}
    (batch,) = read_all(init_dataset(write_hdf(tmp_path / "a.hdf", seqs)), extern_data)
    assert [batch[key].tolist() for key in seqs] == [[3, 4], [[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    assert "label_seq_lens" not in batch


@pytest.mark.parametrize("enforce", [False, True])
def test_empty_sequences(tmp_path, enforce):
    dataset = init_dataset(write_hdf(tmp_path / "a.hdf", {"data": [np.ones((n, 2)) for n in (0, 3, 0)]}))
    batches = read_all(dataset, planning=ONE_BY_ONE, enforce_min_len1=enforce)
    assert [batch["data"].shape[1] for batch in batches] == [int(enforce), 3, int(enforce)]
    assert [batch["data_seq_lens"].tolist() for batch in batches] == [[0], [3], [0]]


@pytest.mark.parametrize("threaded", [False, True])
def test_a_slice_reads_only_its_own_batches(threaded):
    read = []
    provider = provide(CountingWithIndex(9, read.append), planning=ONE_BY_ONE, batch_slice=slice(1, None, 3))
    assert provider.get_next_batch(consider_batch_slice=True) is None
    if threaded:
        provider.start_threads()
    assert [batch["seq_idx"] for batch in provider] == [[1], [4], [7]]
    assert read == [1, 4, 7]
    assert provider.have_reached_end()


def test_a_full_queue_is_bounded_and_stops_and_resumes():
    read, full = [], threading.Event()
    dataset = CountingWithIndex(50, lambda index: (read.append(index), index == 3 and full.set()))
    with provide(dataset, planning=ONE_BY_ONE, capacity=3) as provider:
        next(iter(provider))
        assert full.wait(30)
    provider.stop_threads()
    assert not any(thread.name.startswith("batches of") for thread in threading.enumerate())
    assert read == [0, 1, 2, 3]
    assert provider.get_complete_frac() == 1 / 50
    assert not provider.have_more_data() and not provider.have_reached_end()
    with provider:
        assert [batch["seq_idx"][0] for batch in provider] == list(range(1, 50))
    assert provider.have_reached_end() and provider.get_complete_frac() == 1


def test_stopping_does_not_wait_for_a_stuck_dataset(monkeypatch):
    monkeypatch.setattr("tfengine.data.feeding.provider._STOP_SECONDS", 0.01)
    entered, release, finished = threading.Event(), threading.Event(), []
    with provide(Counting(1, lambda _: (entered.set(), release.wait(30), finished.append(1)))) as provider:
        assert entered.wait(30)
    assert not finished
    release.set()
    provider._thread.join()


@pytest.mark.parametrize("kind", [Counting, CountingWithIndex])
@pytest.mark.parametrize("threaded", [False, True])
def test_an_exception_in_the_dataset_reaches_the_consumer(kind, threaded):
    def fail_at_13(index):
        if index == 13:
            raise ZeroDivisionError("oops")

    provider = provide(init_dataset(kind(40, fail_at_13), default_kwargs={"name": "train"}), planning=ONE_BY_ONE)
    if threaded:
        provider.start_threads()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError) as caught:
            list(provider)
    provider.stop_threads()
    assert caught.value.__notes__ == ['while reading dataset "train", sequence "seq-13"']
    assert "fail_at_13" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert not provider.have_reached_end()


def test_an_exit_in_the_dataset_does_not_hang():
    with pytest.raises(SystemExit):
        read_all(Counting(3, sys.exit))


@pytest.mark.parametrize(
    ("extern_data", "message"),
    [
        ({"labels": {"dim": 3}}, 'dataset "train": has no key "labels", only data, classes, words'),
        ({"data": {"dim": 4}}, 'sequence "s0", key "data": has 3 features.*"dim" to 3'),
        ({"data": {"shape": (None, 3, 1)}}, r"frames of shape \(3,\)"),
        ({"data": {"dim": 3, "sparse": True}}, 'without "sparse"'),
        ({"classes": {"dim": 20}}, '"sparse": True'),
        ({"data": {"dim": 3, "dtype": "int32"}}, "holds float32 values"),
        ({"classes": {"shape": (), "sparse": True, "dim": 20}}, r'"s0", key "classes": has the shape \(6,\)'),
        ({"data": {"shape": (None, None, 3)}}, "at most one dynamic axis"),
        (
            {key: Tensor(key, [batch_dim, TIME], sparse_dim=Dim(20)) for key in ("classes", "words")},
            '"s0": "classes" has 6 frames and "words" has 3.*share the axis "time"',
        ),
    ],
)
def test_data_that_disagrees_with_extern_data(standard, extern_data, message):
    with pytest.raises(DataError, match=message):
        read_all(standard(), extern_data)


@pytest.mark.parametrize(
    ("key", "value", "spec", "message"),
    [
        ("classes", 20, {"dim": 20, "sparse": True}, "label 20. Labels must lie in 0 to 19"),
        ("classes", -1, {"dim": 20, "sparse": True}, "label -1"),
        ("classes", 300, {"shape": (None,), "dtype": "uint8"}, "value 300"),
        ("data", np.nan, {"dim": 3}, "value nan"),
        ("data", -np.inf, {"dim": 3}, "value -inf"),
        ("data", 70000, {"dim": 3, "dtype": "float16"}, "value 70000"),
    ],
)
@pytest.mark.parametrize("frame", [0, -1])
def test_a_bad_value_is_named(tmp_path, key, value, spec, message, frame):
    seqs = standard_seqs()
    seqs[key][3][frame] = value
    with pytest.raises(DataError, match=f'sequence "s3", key "{key}": has the {message}'):
        read_all(init_dataset(write_hdf(tmp_path / "a.hdf", seqs)), {key: spec})
