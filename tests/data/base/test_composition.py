"""A dataset has an epoch order and a reader, and its class hierarchy stays flat."""

import copy
import gc
import pkgutil
import weakref

import pytest

from tests.data.hdf_samples import Counting, epoch_tags, read_all
from tfengine.data import Dataset, corpora, datasets, init_dataset


@pytest.mark.parametrize("path", [*datasets.CLASSES.values(), *corpora.CLASSES.values()])
def test_a_built_in_dataset_is_at_most_two_levels_below_dataset(path):
    cls = pkgutil.resolve_name(path)
    if path.endswith(":ConcatDataset"):  # it only spells the options of its base class differently
        assert [name for name, value in vars(cls).items() if callable(value)] == ["__init__"]
        cls = cls.__base__
    assert cls.__mro__.index(Dataset) <= 2


def test_a_used_dataset_is_freed_without_the_cycle_collector():
    """Its workers end when it is freed, so neither its order nor its reader may refer back to it."""
    dataset = init_dataset({"class": Counting, "size": 5, "seq_ordering": "sorted", "unique_seq_tags": True})
    dataset.init_seq_order(1)
    dataset.get_data(0, "data")
    reference = weakref.ref(dataset)
    gc.disable()
    try:
        del dataset
        assert reference() is None
    finally:
        gc.enable()


def test_a_copy_has_an_epoch_order_of_its_own():
    dataset = init_dataset({"class": Counting, "size": 9, "seq_ordering": "random"})
    first = epoch_tags(dataset, 1)
    assert epoch_tags(copy.deepcopy(dataset), 2) != first
    assert [dataset.get_tag(seq_idx) for seq_idx in range(9)] == first


def test_a_subclass_may_use_everyday_attribute_names():
    dataset = Counting(3)
    dataset.rows = dataset.order = dataset.reader = dataset.place = "the subclass's own"
    assert [batch["seq_tag"] for batch in read_all(dataset)] == [["seq-0", "seq-1", "seq-2"]]
