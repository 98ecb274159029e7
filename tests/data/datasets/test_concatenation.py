"""What ConcatSeqsDataset and NextGenHDFDataset refuse, and their chunks. test_compositions.py has their orders."""

import h5py
import numpy as np
import pytest

from tests.data.datasets.compositions import joined, streams
from tfengine.data import init_dataset
from tfengine.data.ragged import Spans
from tfengine.errors import DataError

pytestmark = pytest.mark.usefixtures("files")


def test_a_span_may_cross_the_pieces():
    dataset = init_dataset(joined(repeat_in_between_last_frame_up_to_multiple_of={"data": 5}))
    dataset.init_seq_order(1)
    rows = dataset.get_rows(np.array([3, 0]), {"data": Spans(np.array([4, 2]), np.array([9, 6]))})["data"]
    np.testing.assert_array_equal(rows, np.r_[dataset.get_data(3, "data")[4:13], dataset.get_data(0, "data")[2:8]])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (
            joined(remove_in_between_postfix={"classes": 4}),
            'sequence "n/3", key "classes": does not end in the label 4',
        ),
        (joined(remove_in_between_postfix={"clases": 0}), 'Did you mean "classes"'),
        (joined(seq_tag_delim=","), 'has no sequence "n/3;n/0;m/1"'),
        (joined(dataset=streams(partition_epoch=2)), '"partition_epoch": has no effect'),
        (joined(seq_lens_file="pieces.py"), '"seq_lens_file": unknown'),
        (streams(input_stream_name="audi"), 'n.h5 has no stream "audi"'),
        (streams(files=["a.hdf"]), 'a.hdf: lacks "seq_names"'),
        (streams(files=["some.txt"]), "some.txt: "),
    ],
)
def test_a_mistake_is_named(spec, words):
    with pytest.raises(DataError, match=words):
        dataset = init_dataset(spec)
        dataset.init_seq_order(1)
        dataset.get_data(0, "classes")


def test_a_stream_that_lacks_a_sequence_is_named():
    with h5py.File("m.h5", "a") as file:
        del file["streams/classes/data/m\\2"]
    with pytest.raises(DataError, match=r'm\.h5, stream "classes": lacks the sequence "m/2"'):
        init_dataset(streams())
