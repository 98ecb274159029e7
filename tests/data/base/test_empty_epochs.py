"""One of several ranks may have no data."""

import h5py
import numpy as np
import pytest

from tests.data.datasets.compositions import SIZES, combined, distributed, hdf, mapped, meta, multi
from tests.data.hdf_samples import read_all
from tfengine.data import batches, init_dataset
from tfengine.data.hdf_writer import HDFWriter
from tfengine.data.placement import Placement
from tfengine.errors import DataError

STATIC = {"class": "StaticDataset", "data": [], "output_dim": {"data": (2, 2), "classes": (5, 1)}}
EMPTY = {
    "list": [],
    "static": STATIC,
    "static without sizes": {"class": "StaticDataset", "data": [], "chunking": "4:2"},
    "generated": {"class": "Task12AXDataset", "num_seqs": 0},
    "file": hdf("none", seq_ordering="laplace:2"),
    "file without arrays": "bare.hdf",
    "filter": hdf("a", seq_list_filter_file="some.txt"),
    "meta": meta(hdf("none"), seq_ordering="sorted"),
    "mapped": mapped(hdf("none")),
    "workers": multi(hdf("none")),
    "combined": {"class": "CombinedDataset", "datasets": {"x": STATIC}, "data_map": {("x", "data"): "data"}},
}
EXTERN_DATA = {"data": {"dim": 2}, "classes": {"dim": 5, "sparse": True}}


@pytest.fixture(autouse=True)
def empty_files(files):
    with h5py.File("none.hdf", "w") as file:
        file["inputs"], file["targets/data/classes"] = np.zeros((0, 2), "float32"), np.zeros(0, "int32")
        file["seqLengths"], file["seqTags"] = np.array([]), np.array([])
    with HDFWriter("bare.hdf", dim=2):
        pass


def tags_of(spec, **options):
    return [tag for batch in batches(spec, **options) for tag in batch["seq_tag"]]


@pytest.mark.parametrize("name", EMPTY)
def test_no_batches_on_one_rank_and_an_error_alone(name):
    dataset = init_dataset(EMPTY[name], placement=Placement(1, 2))
    assert read_all(dataset, EXTERN_DATA) == []
    assert dataset.num_seqs == 0
    assert list(batches(EMPTY[name], rank=1, num_ranks=2, data_keys=["data"])) == []
    with pytest.raises(DataError, match="no sequence"):
        batches(EMPTY[name])


def test_the_empty_file_is_named():
    with pytest.raises(DataError, match=r"none\.hdf: holds no sequences"):
        batches("none.hdf")


def test_an_empty_file_among_others(caplog):
    np.testing.assert_equal(list(batches(hdf("bare", "a", "none", "b"))), list(batches(hdf("a", "b"))))
    assert "none.hdf holds no sequences" in caplog.text


@pytest.mark.parametrize("options", [{"seq_ordering": "sorted"}, {"sampling_sizes": 2}, {"seq_ordering": "interleave"}])
def test_an_empty_part(options):
    tags = [tag for rank in (0, 1) for tag in tags_of(combined(hdf("none"), **options), rank=rank, num_ranks=2)]
    assert len(tags) == (4 if "sampling_sizes" in options else SIZES["c"] + SIZES["d"])


def test_fewer_sequences_than_sub_epochs():
    spec = hdf("e", partition_epoch=4)
    assert [tags_of(spec, epoch=epoch, num_ranks=2) for epoch in (3, 4)] == [["e2"], []]


@pytest.mark.parametrize("names", [["a", "c", "e"], ["bare", "a", "none", "e"]])
def test_too_few_files_for_all_ranks(names):
    spec = distributed(files=[f"{name}.hdf" for name in names], partition_epoch=2, distrib_shard_files=True)
    shares = [tags_of(spec, epoch=epoch, rank=rank, num_ranks=2) for rank in (0, 1) for epoch in (1, 2)]
    assert [] in shares
    found = sorted(tag for share in shares for tag in share)
    assert found == [f"{name}{i}" for name in names for i in range(SIZES.get(name, 0))]
