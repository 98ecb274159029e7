import numpy as np
import pytest

from tests.data.hdf_samples import Counting, CountingWithIndex, epoch_tags, plan, read_all, write_standard
from tfengine.data import Dataset, HDFDataset, init_dataset, shapes_for_batches
from tfengine.errors import DataError


def test_every_form_of_spec(tmp_path):
    path = write_standard(tmp_path)
    spec = {"class": "HDFDataset", "files": [path], "window": 1, "cache_byte_size": 0}
    for form in (spec, {**spec, "class": HDFDataset}, lambda: spec, path, tmp_path / "standard.hdf", HDFDataset(path)):
        dataset = init_dataset(form, {"seq_ordering": "reverse"}, {"name": "dev"})
        assert (dataset.name, epoch_tags(dataset)[0]) == ("dev", "s9")


def test_own_options_override_defaults(tmp_path):
    spec = {"class": "HDFDataset", "files": [write_standard(tmp_path)], "seq_ordering": "sorted"}
    assert epoch_tags(init_dataset(spec, None, {"seq_ordering": "reverse"}))[0] == "s5"


def test_own_classes_get_the_common_options_however_they_are_built():
    class HandsOn(Counting):
        def __init__(self, size, **options):
            Dataset.__init__(self, **options)
            super().__init__(size)

    class Swallows(Counting):
        def __init__(self, size, **_):
            super().__init__(size)

    for kind in (Counting, HandsOn, "HandsOn", Swallows):
        dataset = init_dataset({"class": kind, "size": 3}, None, {"name": "dev", "seq_ordering": "reverse"})
        (batch,) = read_all(dataset)
        assert (dataset.name, batch["seq_tag"]) == ("dev", ["seq-2", "seq-1", "seq-0"])
        assert batch["data"][:, :, 0].tolist() == [[2, 2, 2], [1, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("seq", "message"),
    [
        ({"parity": 0}, 'no key "data"'),
        ({"data": np.ones((2, 3)), "parity": 0}, r"shape \(2, 3\) for the key"),
        ({"data": np.ones((0, 2)), "parity": 0}, "fewer frames than were planned"),
    ],
)
def test_a_sequence_that_contradicts_describe_is_named(seq, message):
    dataset = CountingWithIndex(1)
    dataset.read_seq = lambda index: seq
    with pytest.raises(DataError, match=f'"seq-0".*{message}'):
        read_all(dataset)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class": "HdfDatset"}, 'Did you mean "HDFDataset"'),
        ({"class": None}, '"class": missing'),
        ({"class": Dataset}, "must define describe, get_total_num_seqs, read_seq"),
        ({"partition_epochs": 2}, 'Did you mean "partition_epoch"'),
        ({"cache_bytes_size": 0}, 'Did you mean "cache_byte_size"'),
        ({"files": []}, '"files": is empty'),
        ({"seq_ordering": "laplac:3"}, 'Did you mean "laplace"'),
        ({"seq_ordering": "laplace:0"}, "wrong arguments"),
        ({"partition_epoch": 2, "repeat_epoch": 2}, "cannot be combined"),
        ({"chunking": "8-4"}, '"chunking"'),
        ({"chunking": lambda **_: []}, '"chunking"'),
        ({"window": 3}, '"window"'),
        ({"cache_byte_size": -1}, '"cache_byte_size"'),
        ({"use_cache_manager": True}, '"use_cache_manager"'),
        ({"shuffle_frames_of_nseqs": 2}, '"shuffle_frames_of_nseqs"'),
    ],
)
def test_bad_option(standard, options, message):
    with pytest.raises(DataError, match=f'^dataset "train", .*{message}'):
        standard(**options)


def test_own_class_may_describe_itself_with_a_plain_dict():
    dataset = Counting(3)
    dataset.describe = lambda: {"data": {"dim": 2}}
    shapes = shapes_for_batches(list(plan(dataset)), data_keys=["data"], dataset=dataset, extern_data=None)
    assert shapes == {"data": [3, 3, 2]}


def test_misspelt_required_option():
    with pytest.raises(DataError, match='Did you mean "files"'):
        init_dataset({"class": "HDFDataset", "file": ["a.hdf"]})
