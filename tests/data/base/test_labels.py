"""An id means one label, across files and the parts of wrappers."""

import shutil

import numpy as np
import pytest

from tests.data.labelled import combined, write_file
from tfengine.data import batches, init_dataset, write_hdf
from tfengine.errors import DataError


@pytest.fixture(autouse=True)
def label_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("abc", "cab", "bca"):
        write_file(name)


def assert_labels_fit_frames(spec, epochs=(1,), **options):
    dataset = init_dataset(spec)
    found = [batch for epoch in epochs for batch in batches(dataset, epoch=epoch, **options)]
    assert found
    for batch in found:
        spelled = np.array(dataset.labels["classes"])[batch["classes"]]
        np.testing.assert_equal(spelled, np.array(list("abc"))[batch["data"].argmax(-1)])


def sharded(files, **options):
    usual = {"get_sub_epoch_dataset": ",".join, "use_worker_proc": False}
    return {"class": "DistributeFilesDataset", "files": files, **usual, **options}


def mapped(inner, **options):
    return {"class": "PostprocessingDataset", "dataset": inner, "map_seq": lambda seq, **_: seq, **options}


OUTPUTS = {"data": {"dim": 3}, "classes": {"dim": 3, "sparse": True}}
META = {"class": "MetaDataset", "datasets": {"x": "bca.hdf"}, "data_map": {key: ("x", key) for key in OUTPUTS}}
THREE = ["abc.hdf", "cab.hdf", "bca.hdf"]


@pytest.mark.parametrize(
    "spec",
    [
        {"class": "HDFDataset", "files": THREE, "seq_ordering": "random"},
        combined("abc.hdf", "cab.hdf,bca.hdf", META),
        combined(mapped("cab.hdf"), mapped("bca.hdf", map_outputs=OUTPUTS), "abc.hdf"),
        combined(sharded(THREE[1:], partition_epoch=2), "abc.hdf"),
        sharded(THREE, partition_epoch=3, seq_ordering="random"),
    ],
)
def test_ids_are_mapped_by_name(spec):
    assert_labels_fit_frames(spec, epochs=(1, 2, 3))
    write_hdf(spec, "copy.hdf")
    assert_labels_fit_frames("copy.hdf")


def test_each_rank_maps_its_files():
    for rank in range(3):
        assert_labels_fit_frames(sharded(THREE, distrib_shard_files=True), rank=rank, num_ranks=3)


def test_a_part_with_fewer_labels():
    assert_labels_fit_frames(combined("abc.hdf", write_file("ca", frames=list("acca"))))


def test_a_label_without_a_counterpart_is_refused_where_it_is_read():
    spec = ",".join(["abc.hdf", write_file("cba", ["c", "x", "a"])])
    assert len(list(batches(spec, data_keys=["data"]))) == 1
    with pytest.raises(DataError, match=r'cba.hdf, key "classes": has the label "x".* abc.hdf'):
        list(batches(spec))


@pytest.mark.parametrize("names", [["dummy-label"], [f"classes-class-{n}" for n in range(3)]])
def test_placeholder_names_are_not_mapped(names):
    shutil.move(write_file("abc", names), "unnamed.hdf")
    assert_labels_fit_frames(f"unnamed.hdf,{write_file('abc')},cab.hdf")
    dataset = init_dataset(sharded(["unnamed.hdf", *THREE[:2]], partition_epoch=3))
    dataset.init_seq_order(2)
    with pytest.raises(DataError, match="name their labels differently"):
        dataset.init_seq_order(3)


def test_a_part_without_the_label_key_is_refused():
    parts = {"with": [{"data": [[1.0]], "classes": 1}], "without": [{"data": [[1.0]]}]}
    data_map = {("with", "data"): "data", ("with", "classes"): "classes", ("without", "data"): "data"}
    spec = {"class": "CombinedDataset", "datasets": parts, "data_map": data_map}
    assert next(batches(spec, data_keys=["data"]))["data"].shape == (2, 1, 1)
    with pytest.raises(DataError, match='without" lacks the key "classes"'):
        list(batches(spec))
