"""A dataset lists the files that it reads, and notices one that is rewritten while it is in use."""

import gzip
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.data.corpora.samples import MT, OGG, SPECS, encoded, read_epoch, sound
from tfengine.data import init_dataset
from tfengine.data.corpora.text import text_lines
from tfengine.errors import DataError

BYTES = {"class": "LmDataset", "corpus_file": "text.txt", "orth_vocab": {"class": "Utf8ByteTargets"}}
RAW = {"features": "raw", "sample_rate": 8000}
MANIFEST = {"class": "ManifestDataset", "path": "train.csv", "columns": {"data": {"column": "path", "audio": RAW}}}
_listeners = []
sys.addaudithook(lambda event, details: _listeners and event == "open" and _listeners[0](details[0]))


@pytest.fixture
def own_corpora(corpora_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(corpora_folder, tmp_path / "corpora"))


@pytest.mark.parametrize("name", [*SPECS, "manifest"])
def test_every_file_that_is_opened_is_listed(corpora, name):
    opened = []
    _listeners.append(opened.append)
    try:
        read_epoch(dataset := init_dataset(SPECS.get(name, MANIFEST)))
    finally:
        _listeners.clear()
    paths = {Path(path).resolve() for path in opened if isinstance(path, str | os.PathLike)}
    listed = {Path(path).resolve() for path in dataset.source_files()}
    assert listed >= {path for path in paths if path.is_relative_to(corpora)} != set()
    assert all(path.is_file() for path in listed)


@pytest.mark.parametrize("lines", [["hello"], ["a longer line"] * 9, ["olleh"] * 3])
def test_a_text_that_is_rewritten_is_refused(scratch, lines):
    Path("text.txt").write_text("hello\n" * 3)
    os.utime("text.txt", (0, 0))
    dataset = init_dataset(BYTES)
    for_worker = pickle.dumps(dataset)
    Path("text.txt").write_text("".join(f"{line}\n" for line in lines))
    for reader in (dataset, pickle.loads(for_worker)):
        with pytest.raises(DataError, match=r"text\.txt: has changed"):
            read_epoch(reader)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_text_that_is_replaced_keeps_its_lines_but_a_new_worker_refuses_it(scratch, pack):
    Path("text.txt").write_bytes(pack(b"ab\n"))
    dataset = init_dataset(BYTES)
    Path("new.txt").write_bytes(pack(b"another\n"))
    os.replace("new.txt", "text.txt")
    assert dataset.text_of(0, "data") == "ab"
    with pytest.raises(DataError, match="has changed"):
        read_epoch(pickle.loads(pickle.dumps(dataset)))


@pytest.mark.parametrize("block", [1, 2, 7, 1000])
@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_lines_across_blocks(scratch, monkeypatch, block, end):
    monkeypatch.setattr(text_lines, "_BLOCK", block)
    Path("text.txt").write_bytes(f"\n één twee \r\n\n \nx\ry\nlast{end}".encode())
    lines = text_lines.TextLines("text.txt")
    assert [lines[n] for n in range(len(lines))] == ["", "één twee", "", "", "x y", "last"]
    assert (lines.sizes.tolist(), lines.stripped_sizes().tolist()) == ([0, 12, 0, 1, 3, 4], [0, 10, 0, 0, 3, 4])


@pytest.mark.parametrize("spec", [MANIFEST, {**OGG, "path": "./clips", "audio": RAW}])
def test_a_recording_that_grows_is_not_cut_to_its_old_length(own_corpora, spec):
    read_epoch(dataset := init_dataset(spec))
    Path("clips/3.wav").write_bytes(encoded(sound(3, seconds=2)))
    with pytest.raises(DataError, match=r"3\.wav: has changed"):
        read_epoch(dataset, 2)


def test_an_array_that_is_rewritten_is_refused(scratch):
    np.save("a.npy", np.ones((2, 3)))
    Path("train.csv").write_text("data\na.npy\n")
    dataset = init_dataset({**MANIFEST, "columns": {"data": {}}})
    assert dataset.source_files() == ["train.csv", "a.npy"]
    np.save("a.npy", np.ones((5, 3)))
    with pytest.raises(DataError, match=r"a\.npy: has changed"):
        read_epoch(dataset)


def test_an_archive_that_is_rewritten_is_refused(own_corpora):
    dataset = init_dataset({**OGG, "audio": RAW})
    for_worker = pickle.dumps(dataset)
    Path("clips.zip").write_bytes(Path("stereo.zip").read_bytes()[::-1])
    for reader in (dataset, pickle.loads(for_worker)):
        with pytest.raises(DataError, match=r"clips\.zip: has changed"):
            read_epoch(reader)


@pytest.mark.parametrize(
    ("part", "key", "option"),
    [
        (OGG, "classes", {"epoch_wise_filter": {(1, 2): {"max_mean_len": 17}}}),
        (MT, "data", {"seq_list_file": "lines.list"}),
    ],
)
def test_the_choice_that_a_part_makes_applies_or_is_refused(own_corpora, part, key, option):
    Path("lines.list").write_text("3\n1\n")
    meta = {"class": "MetaDataset", "datasets": {"chosen": part | option, "all": part}}
    chosen = read_epoch(init_dataset(meta | {"data_map": {"data": ("chosen", key), "more": ("all", key)}}))
    assert list(chosen) == list(read_epoch(init_dataset(part | option))) != list(read_epoch(init_dataset(part)))
    with pytest.raises(DataError, match=f'"{next(iter(option))}": has no effect'):
        init_dataset(meta | {"data_map": {"data": ("all", key), "more": ("chosen", key)}})
