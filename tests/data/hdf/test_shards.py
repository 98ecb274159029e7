"""Files that are named by a pattern or a folder."""

import os
from pathlib import Path

import pytest

from tests.data.datasets.compositions import write_file, write_streams
from tfengine.data import init_dataset
from tfengine.errors import DataError

NUMBERS = ["1", "2", "10"]


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("plain", "set [a]"):
        Path(folder, "inner.hdf").mkdir(parents=True)
        for name in ("README.md", ".part-3.hdf"):
            Path(folder, name).write_text("no shard")
        for number in reversed(NUMBERS):
            write_file(f"{folder}/part-{number}.hdf", [number])


def distributed(files):
    return {"class": "DistributeFilesDataset", "files": files, "get_sub_epoch_dataset": ",".join}


@pytest.mark.parametrize("form", [lambda files: {"class": "HDFDataset", "files": files}, distributed])
@pytest.mark.parametrize(
    "files",
    ["plain", "plain/", Path("plain"), "plain/*.hdf", "p*/**/part-*", ["plain/part-[12].hdf", "plain/part-??.hdf"]],
)
def test_shards_come_in_natural_order(form, files):
    dataset = init_dataset(form(files))
    assert dataset.get_all_tags() == NUMBERS
    assert dataset.source_files() == [f"plain/part-{number}.hdf" for number in NUMBERS]


def test_brackets_in_real_names_are_no_wildcards():
    assert init_dataset("set [a]").get_all_tags() == init_dataset("set [a]/*.hdf").get_all_tags() == NUMBERS
    write_file("plain/part-[1].hdf", ["brackets"])
    assert init_dataset("plain/part-[1].hdf").get_all_tags() == ["brackets"]


@pytest.mark.parametrize("form", [str, distributed])
@pytest.mark.parametrize(
    ("files", "message"), [("plain/*.h5", r"plain/\*.h5: matches no file"), ("plain/inner.hdf", "is a folder with no")]
)
def test_finding_no_file_is_an_error(form, files, message):
    with pytest.raises(DataError, match=message):
        init_dataset(form(files))


def test_a_folder_with_training_and_test_data_is_refused():
    os.rename("plain/part-2.hdf", "plain/test-2.hdf")
    with pytest.raises(DataError, match=r"several splits \(part, test\).*'plain/test-\*.hdf'"):
        init_dataset("plain")


def test_a_shard_whose_link_is_broken_is_not_left_out():
    os.symlink("gone", "plain/part-4.hdf")
    for files in ("plain", "plain/*.hdf"):
        with pytest.raises(DataError, match=r"part-4\.hdf: cannot be opened"):
            init_dataset(files)


def test_files_of_streams():
    for number in NUMBERS:
        write_streams(f"s{number}.h5", [number])
    spec = {"class": "NextGenHDFDataset", "files": "s*.h5", "input_stream_name": "audio"}
    assert init_dataset(spec).get_all_tags() == NUMBERS
