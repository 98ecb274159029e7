import numpy as np
import pytest

from tests.data.hdf_samples import Counting, plan, read_all, standard_seqs, unpadded, write_hdf
from tests.data.recorded import PLANS
from tfengine.data import HDFDataset, batches, init_dataset, shapes_for_batches
from tfengine.errors import DataError


def spell(batch):
    segments, row = batch.segments, batch.segments.keys.index("data")
    return " ".join(map("{}:{}+{}".format, segments.seq_idx, segments.start[row], segments.length[row]))


@pytest.mark.parametrize("block_size", [3, 100])
@pytest.mark.parametrize(("options", "planning", "expected"), PLANS)
def test_plan_is_the_recorded_one(standard, options, planning, expected, block_size):
    dataset = standard(**options)
    dataset.block_size = block_size
    assert [spell(batch) for batch in plan(dataset, **planning)] == expected


def test_the_cursor_peeks_advances_and_resets(standard):
    batches = plan(standard())
    assert (len(batches), batches.completed_frac()) == (4, 0.0)
    assert [batch.seq_idx.tolist() for batch in batches.peek_next_n(2)] == [[0, 1], [2, 3, 4]]
    batches.advance(2)
    assert (batches.completed_frac(), len(batches.peek_next_n(9))) == (0.5, 2)
    batches.advance(2)
    assert (batches.has_more(), batches.completed_frac()) == (False, 1.0)
    with pytest.raises(IndexError):
        batches.advance(1)
    batches.reset()
    assert batches.peek_next_n(1)[0].start_seq == 0


def test_shuffled_batches_depend_on_epoch_and_pass(standard):
    def starts(batches):
        return [batch.start_seq for batch in batches.peek_next_n(99)]

    orders = [starts(plan(standard(), epoch, max_seqs=1, shuffle_batches=True)) for epoch in (1, 2)]
    batches = plan(standard(), max_seqs=1, shuffle_batches=True)
    assert starts(batches) == orders[0]
    batches.reset()
    orders += [starts(batches), list(range(10))]
    assert len(set(map(tuple, orders))) == 4
    assert all(sorted(order) == list(range(10)) for order in orders)


def test_shapes_for_batches_gives_the_padded_shapes(standard):
    dataset = standard()
    batches = plan(dataset).peek_next_n(2)
    shapes = shapes_for_batches(batches, data_keys=["data", "words"], dataset=dataset, extern_data=None)
    assert shapes == {"data": [5, 12, 3], "words": [5, 6]}
    assert shapes_for_batches([], data_keys=["data"], extern_data=dataset.describe()) is None


def test_chunks_keep_each_label_with_its_four_frames(tmp_path):

    def chunked(num_labels):
        seqs = {"data": [(np.arange(100.0) // 4)[:, None]], "classes": [np.arange(num_labels)]}
        path = write_hdf(tmp_path / f"{num_labels}.hdf", seqs, tags=["talk"], num_labels=50)
        return read_all(HDFDataset([path], chunking=({"data": 40, "classes": 10}, {"data": 20, "classes": 5})))

    frames, labels = (unpadded(chunked(25), key) for key in ("data", "classes"))
    assert [chunk[0] for chunk in labels] == [0, 5, 10, 15, 20]
    for frame_chunk, label_chunk in zip(frames, labels, strict=True):
        assert frame_chunk[:, 0].tolist() == label_chunk.repeat(4).tolist()
    with pytest.raises(DataError, match=r'"talk".*"data" \(100 frames.*"classes" \(31 frames'):
        chunked(31)


def test_a_key_with_step_zero_goes_whole_into_every_chunk():
    def chunks(chunking):
        (batch,) = read_all(init_dataset({"class": Counting, "size": 3, "chunking": chunking}))
        return batch["seq_idx"], batch["parity"].tolist()

    assert chunks((1, {"data": 1, "parity": 0})) == ([0, 1, 1, 2, 2, 2], [0, 1, 1, 0, 0, 0])
    assert chunks(1) == chunks({"data": 1}) == ([0, 1, 1, 2, 2, 2], [0, 1, 1, 0, 0, 0])


@pytest.mark.parametrize("frames_key", ["data", "features"])
@pytest.mark.parametrize("value", [7, [7], [], [1, 2, 3]])
def test_chunks_cover_every_frame_beside_a_value_for_the_sequence(frames_key, value):
    keys = {
        frames_key: {"dim": 1},
        "classes": {"shape": np.shape(value) if np.size(value) != 1 else (), "dtype": "int32"},
    }
    if value in ([7], []):  # as an HDF file stores one label, and as a part lacks a key
        keys["classes"]["shape"] = (None,)
    rows = [{frames_key: np.arange(n, dtype="f")[:, None], "classes": value} for n in (1, 2, 9, 12)]
    dataset = init_dataset({"class": "SequenceDataset", "data": rows, "keys": keys, "chunking": 4})
    (batch,) = read_all(dataset, planning={"batch_size": 100})
    expected = np.concatenate([row[frames_key] for row in rows])
    np.testing.assert_equal(np.concatenate(unpadded([batch], frames_key)), expected)
    assert batch["classes"].tolist() == [value] * 8


def test_context_is_zero_beyond_the_sequence(standard):
    batches = read_all(standard(context_window=4))
    np.testing.assert_equal(unpadded(batches, "data"), [np.pad(x, [(1, 2), (0, 0)]) for x in standard_seqs()["data"]])
    np.testing.assert_equal(unpadded(batches, "classes"), standard_seqs()["classes"])


def test_joined_frames_are_the_corpus_end_to_end(standard):
    batches = read_all(standard(), planning={"recurrent_net": False, "batch_size": 16})
    assert [batch["data"].shape for batch in batches] == [(1, 16, 3)] * 4 + [(1, 10, 3)]
    assert batches[0]["seq_tag"] == ["s1"]
    for key in ("data", "classes"):
        np.testing.assert_equal(np.concatenate(unpadded(batches, key)), np.concatenate(standard_seqs()[key]))


@pytest.mark.parametrize("limit", [{"max_seq_length": 8}, {"min_seq_length": 7}, {"seq_drop": 0.5}])
def test_joined_frames_leave_out_what_rows_leave_out(standard, limit):
    joined, rows = (read_all(standard(), planning={"recurrent_net": kind, **limit}) for kind in (False, True))
    assert len(unpadded(rows, "data")) < 10
    np.testing.assert_equal(*(np.concatenate(unpadded(found, "data")) for found in (joined, rows)))


def test_a_limit_that_all_chunks_keep_leaves_joined_frames_alone(standard):
    joined = read_all(standard(chunking=4), planning={"recurrent_net": False, "max_seq_length": 5})
    np.testing.assert_equal(np.concatenate(unpadded(joined, "data")), np.concatenate(standard_seqs()["data"]))


@pytest.mark.parametrize("keys", [["data"], ["data", "classes"]])
def test_joining_invents_no_frames_and_no_labels(keys):
    rows = [{"data": np.ones((3, 1)), "classes": np.ones(n, int)} for n in (3, 0, 9, 3, 1, 3)]
    joined = list(batches(rows, recurrent_net=False, batch_size=7, data_keys=keys))
    for key in keys:
        np.testing.assert_equal(np.concatenate(unpadded(joined, key)), np.concatenate([row[key] for row in rows]))


def test_values_for_whole_sequences_cannot_be_joined():
    with pytest.raises(DataError, match=r'"parity".*recurrent_net=True'):
        read_all(Counting(5), planning={"recurrent_net": False})


def test_a_sequence_above_the_batch_size_goes_alone_and_is_reported(tmp_path, caplog):
    path = write_hdf(tmp_path / "a.hdf", {"data": [np.ones((n, 1)) for n in (9, 5000, 9, 9)]})
    batches = read_all(init_dataset(path), planning={"batch_size": 2000})
    assert [batch["seq_tag"] for batch in batches] == [["s0"], ["s1"], ["s2", "s3"]]
    assert '"s1" (5000 frames of "data") exceeds batch_size' in caplog.text


def test_reports_are_few_and_come_once(caplog):
    batches = plan(Counting(300), batch_size=1, max_seq_length=2)
    assert len(batches) == len(list(batches)) == 200
    assert len(caplog.records) == 3
    assert "max_seq_length left out 100 of 300 sequences" in caplog.text
    assert "100 sequences exceed batch_size" in caplog.text


def test_options_without_effect_are_reported(standard, caplog):
    list(plan(standard(chunking=4), recurrent_net=False, max_seq_length={"text": 3}))
    assert 'names the key "text"' in caplog.text
    assert "chunking does not apply" in caplog.text
    with pytest.raises(DataError, match='Did you mean "classes"'):
        list(plan(standard(), max_seq_length={"clases": 3}))


@pytest.mark.parametrize("option", [{"batch_size": 0}, {"batch_size": -5}, {"max_seqs": 0}, {"seq_drop": 2}])
def test_bad_batch_option(standard, option):
    with pytest.raises(DataError, match=f'dataset "train", option "{next(iter(option))}"'):
        plan(standard(), **option)
