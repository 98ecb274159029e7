import os
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.data.hdf_samples import provide, read_all, standard_seqs, unpadded, write_hdf, write_standard
from tfengine.data import HDFDataset, init_dataset
from tfengine.errors import DataError


def edit(path, changes):
    """Replace arrays; None removes one."""
    with h5py.File(path, "r+") as file:
        for name, value in changes.items():
            if name in file:
                del file[name]
            if value is not None:
                file[name] = value
    return path


def assert_reads(dataset, seqs):
    batches = read_all(dataset)
    order = dataset.get_current_seq_order()
    assert len(order) == dataset.get_total_num_seqs()
    for key in seqs:
        np.testing.assert_equal(unpadded(batches, key), [seqs[key][index] for index in order])
    assert [tag for batch in batches for tag in batch["seq_tag"]] == [f"s{index}" for index in order]


@pytest.mark.parametrize("storage", [{}, {"chunks": True}, {"compression": "gzip"}, {"dtype": ">i4"}])
@pytest.mark.parametrize("num_files", [1, 5])
def test_every_storage_gives_the_same_data(tmp_path, monkeypatch, storage, num_files):
    monkeypatch.setattr("tfengine.data.hdf.dataset._MAX_OPEN_FILES", 2)
    monkeypatch.setattr("tfengine.data.hdf.rows._GAP_BYTES", 40)
    seqs = standard_seqs()
    seqs["data"] = [(seq * 100).astype("int32") for seq in seqs["data"]]
    files = []
    for part in np.split(np.arange(10), num_files):
        subset = {key: [seqs[key][i] for i in part] for key in seqs}
        files.append(write_hdf(tmp_path / f"{part[0]}.hdf", subset, tags=[f"s{i}" for i in part], **storage))
    assert_reads(HDFDataset(files, seq_ordering="random_sample"), seqs)


@pytest.mark.parametrize("held", [0, 100])
def test_tags_of_variable_size(tmp_path, monkeypatch, held):
    monkeypatch.setattr("tfengine.data.hdf.dataset._MAX_TAGS_HELD", held)
    path = edit(write_standard(tmp_path), {"seqTags": np.array([f"s{i}" for i in range(10)], h5py.string_dtype())})
    assert_reads(HDFDataset([path], seq_ordering="random"), standard_seqs())


def test_user_block_and_external_link(tmp_path):
    source = write_standard(tmp_path)
    with h5py.File(source) as old, h5py.File(tmp_path / "new.hdf", "w", userblock_size=512) as new:
        for name in ("seqLengths", "seqTags", "targets"):
            old.copy(name, new)
        new["inputs"] = h5py.ExternalLink(source, "inputs")
    assert_reads(init_dataset(tmp_path / "new.hdf"), standard_seqs())


@pytest.mark.parametrize("keys", [["data"], ["classes", "words"]])
def test_without_targets_or_inputs(tmp_path, keys):
    seqs = {key: standard_seqs()[key] for key in keys}
    dataset = init_dataset(write_hdf(tmp_path / "a.hdf", seqs))
    assert dataset.get_data_keys() == keys
    assert_reads(dataset, seqs)


def test_old_layout_with_sparse_inputs(tmp_path):
    seqs = {"data": [[1, 2], [3]], "classes": [[0, 1], [1]]}
    labels = np.array(["ä".encode(), b"b\0rest"])
    path = edit(write_hdf(tmp_path / "a.hdf", seqs), {"seqLengths": [2, 1], "targets/labels/classes": labels})
    with h5py.File(path, "r+") as file:
        file["targets/size"].attrs["classes"] = 2
    dataset = init_dataset(path)
    assert_reads(dataset, seqs)
    assert dataset.labels == {"classes": ["ä", "b"]}
    described = [(x.sparse, x.dim, x.dtype, x.available_for_inference) for x in dataset.describe().values()]
    assert described == [(True, 20, "int32", True), (True, 2, "int32", False)]


def test_text_as_a_target(tmp_path):
    path = write_hdf(tmp_path / "a.hdf", {"text": [[0], [0]]})
    edit(path, {"targets/data/text": np.array(["grüß", "dich"], h5py.string_dtype())})
    (batch,) = read_all(init_dataset(path), {"text": {"shape": (), "dtype": "string"}})
    assert batch["text"].tolist() == ["grüß", "dich"]


def test_one_sequence_at_a_time_and_after_pickling(standard):
    original = standard(seq_ordering="reverse")
    read_all(original)
    dataset = pickle.loads(pickle.dumps(original))
    dataset.load_seqs(0, 2)
    assert dataset.is_less_than_num_seqs(9) and not dataset.is_less_than_num_seqs(10)
    assert (dataset.get_tag(1), dataset.get_seq_length(1)) == ("s8", {"data": 10, "classes": 10, "words": 5})
    np.testing.assert_equal(dataset.get_data(1, "words"), standard_seqs()["words"][8])
    assert (dataset.get_data_dim("data"), dataset.get_data_shape("data")) == (3, [3])
    assert (dataset.is_data_sparse("words"), dataset.get_data_dtype("words")) == (True, "int32")


@pytest.mark.parametrize("storage", [{}, {"chunks": (64, 256)}])
def test_memory_does_not_follow_the_corpus(tmp_path, storage):
    path = write_hdf(tmp_path / "a.hdf", {"data": [np.ones((10, 256), "float32")] * 1600}, **storage)
    tracemalloc.start()
    try:
        with provide(HDFDataset([path], seq_ordering="random"), planning={"batch_size": 100}, capacity=2) as provider:
            assert sum(len(batch["seq_tag"]) for batch in provider) == 1600
        assert tracemalloc.get_traced_memory()[1] < os.path.getsize(path) / 8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "No such file"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (lambda path: os.truncate(path, 3000), "is truncated"),
        (lambda path: Path(path).write_text("tag,length\n"), "not an HDF5 file"),
        (lambda path: edit(path, {"inputs": np.ones((73, 3))}), 'claims 74 rows of "inputs", which has 73'),
        (lambda path: edit(path, {"inputs": np.ones((75, 3))}), 'claims 74 rows of "inputs", which has 75'),
        (lambda path: edit(path, {"seqLengths": None}), 'no array "seqLengths"'),
        (lambda path: edit(path, {"seqLengths": np.ones((0, 3))}), "must hold 0 strings"),
        (lambda path: edit(path, {"seqLengths": np.ones((10, 2))}), "a column for each"),
        (lambda path: edit(path, {"seqLengths": -np.ones((10, 3), int)}), "whole numbers"),
        (lambda path: edit(path, {"seqTags": [b"one"]}), "must hold 10 strings"),
        (lambda path: edit(path, {"targets/data/words": None}), 'no array "targets/data/words"'),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, message):
    path = write_standard(tmp_path)
    damage(path)
    with pytest.raises(DataError, match=f"standard.hdf: .*{message}"):
        init_dataset(path)


def test_files_of_two_kinds(tmp_path):
    other = write_hdf(tmp_path / "other.hdf", standard_seqs(), num_labels=30)
    with pytest.raises(DataError, match=r'other.hdf: has 30 labels for the key "classes".*standard.hdf has 20'):
        HDFDataset([write_standard(tmp_path), other])


def test_reads_that_return_less_than_was_asked(standard, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(os, "preadv", lambda file, targets, offset: preadv(file, [targets[0][:7]], offset))
    assert_reads(standard(seq_ordering="random"), standard_seqs())


@pytest.mark.parametrize("was_read", [False, True])
def test_a_file_that_shrinks_during_the_run(standard, was_read):
    dataset = standard()
    if was_read:
        read_all(dataset)
    os.truncate(dataset.files[0], 100)
    with pytest.raises(DataError, match=r"standard.hdf: .*has changed"):
        read_all(dataset)


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_a_file_that_is_rewritten_at_the_same_size(tmp_path, storage):
    path = Path(write_hdf(tmp_path / "a.hdf", standard_seqs(), **storage))
    os.utime(path, (1, 1))
    read_all(dataset := init_dataset(path))
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(DataError, match=r"a.hdf: has changed"):
        read_all(dataset)


def test_a_file_that_is_replaced_by_a_rename_is_read_to_its_end(tmp_path):
    path = write_standard(tmp_path)
    read_all(dataset := init_dataset(path))
    os.replace(write_hdf(tmp_path / "new.hdf", {"data": [[1]]}), path)
    assert_reads(dataset, standard_seqs())


def test_a_damaged_chunk(tmp_path):
    path = write_hdf(tmp_path / "a.hdf", standard_seqs(), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["inputs"].id.write_direct_chunk((0, 0), b"no gzip data")
    with pytest.raises(DataError, match=r"a.hdf: cannot be read"):
        read_all(init_dataset(path))
