"""A built vocabulary has the symbols of the training rows alone."""

from pathlib import Path

import pytest

from tfengine.data import init_dataset
from tfengine.data.corpora.specs import training_vocabularies
from tfengine.errors import DataError

ROWS = {"class": "ManifestDataset", "path": "m.csv", "columns": {"data": {"column": "text", "vocab": "words"}}}
NAMES = {**ROWS, "columns": {"name": {"column": "text", "dtype": "string"}}}
LISTED = {"seq_list_filter_file": "tags"}


@pytest.fixture(autouse=True)
def files(scratch):
    Path("m.csv").write_text("id,text\n" + "".join(f"t{number},w{number}\n" for number in range(20)))
    Path("tags").write_text("t3\nt5\n")


def meta(other=NAMES, **options):
    keys = {"data": ("a", "data"), "name": ("b", "name")}
    return {"class": "MetaDataset", "datasets": {"a": ROWS, "b": other}, "data_map": keys, **options}


def test_a_split_builds_from_its_own_rows():
    train = init_dataset(spec := {**ROWS, "split": (0, 0.7)})
    words = sorted("w" + tag[1:] for tag in train.get_all_tags())
    assert 0 < len(words) < 20 and train.labels["data"] == training_vocabularies(spec)["data"].labels == words
    with pytest.raises(DataError, match='Pass "vocabularies"'):
        init_dataset({**ROWS, "split": (0.7, 1)})


@pytest.mark.parametrize(
    "spec",
    [
        {**ROWS, **LISTED},
        {"class": "MultiProcDataset", "dataset": ROWS, **LISTED},
        meta(**LISTED),
        meta({**NAMES, **LISTED}),
        meta(seq_list_file="tags"),
    ],
)
def test_rows_that_a_list_holds_out_add_no_symbol(spec):
    assert training_vocabularies(spec)["data"].labels == ["w3", "w5"]


def test_a_row_that_the_filter_holds_out_may_have_an_unknown_symbol():
    dataset = init_dataset({**ROWS, **LISTED, "vocabularies": training_vocabularies({**ROWS, **LISTED})})
    dataset.init_seq_order(1)
    assert [dataset.get_data(index, "data").tolist() for index in range(dataset.num_seqs)] == [[0], [1]]
