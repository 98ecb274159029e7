"""Nothing that goes by tag loses or mispairs a sequence."""

from pathlib import Path

import pytest

from tfengine.data import init_dataset, write_hdf
from tfengine.errors import DataError

CONFIG = """
eval = {"class": "HDFDataset", "files": ["a.hdf", "b.hdf"]}
extern_data = {"data": {"dim": 1}, "classes": {"dim": 2, "sparse": True}}
network = {"output": {"class": "softmax", "loss": "ctc", "from": "data"}}
batch_size, allow_random_model_init, native_kernels = 10, True, False
"""
REFUSAL = 'several sequences have the tag "seq-'


@pytest.fixture(autouse=True)
def files(project):
    for name, values in {"a": (1.0, 2.0), "b": (3.0, 4.0)}.items():
        write_hdf([{"data": [[value]], "classes": [1]} for value in values], f"{name}.hdf")
    Path("keep.txt").write_text("seq-1\n")


def hdf(names, **options):
    return {"class": "HDFDataset", "files": [f"{name}.hdf" for name in names], **options}


def meta(*parts, **options):
    keys = ("data", "other")[: len(parts)]
    data_map = {key: (key, "data") for key in keys}
    return {"class": "MetaDataset", "datasets": dict(zip(keys, parts, strict=True)), "data_map": data_map, **options}


def values(spec, key="data"):
    dataset = init_dataset(spec)
    dataset.init_seq_order(1)
    return [dataset.get_data(index, key).item() for index in range(dataset.num_seqs)]


@pytest.mark.parametrize(
    "spec",
    [
        hdf("ab", seq_list_filter_file="keep.txt"),
        meta(hdf("a"), hdf("ab")),
        meta(hdf("ab"), hdf("a")),
        meta(hdf("ab"), hdf("a"), seq_order_control_dataset="data"),
    ],
)
def test_an_ambiguous_lookup_is_refused(spec):
    with pytest.raises(DataError, match=REFUSAL):
        values(spec)


def test_repeated_tags_serve_where_they_are_not_ambiguous():
    assert values(hdf("ab")) == values(meta(hdf("ab"))) == [1, 2, 3, 4]
    assert values(hdf("aa", seq_list_filter_file="keep.txt")) == [2, 2]
    assert values(meta(hdf("aa"), hdf("b")), "other") == [3, 4, 3, 4]
    assert values(meta(hdf("ab"), hdf("ba"), unique_seq_tags=True), "other") == [3, 4]


def test_an_output_that_is_read_by_tag_takes_each_once(project):
    project.configure(base=CONFIG)
    assert REFUSAL in project.error("forward", "++output_file", "out")
    search = ("search", "++search_output_file", "out", "++search_output_file_format")
    assert REFUSAL in project.error(*search, "py")
    assert not Path("out").exists()
    project.run(*search, "txt")
    assert len(Path("out").read_text().splitlines()) == 4
