"""Corpora that are named by a pattern or a folder."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.corpora.test_formats import (
    SPEECH,
    TEXTS,
    kaldi,
    open_corpus,
    succeed,
    texts,
    write_lines,
)
from tfengine.data import init_dataset
from tfengine.errors import DataError

NUMBERS = ["1", "2", "10"]
pytestmark = pytest.mark.usefixtures("project")


def write_shard(path, number):
    row = {"text": f"w{number}", "label": f"l{number}"}
    if path.endswith(".parquet"):
        Path(path).parent.mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([row]), path)
    else:
        write_lines(path, [json.dumps(row)] if ".jsonl" in path else ["text,label", ",".join(row.values())])
    return path


@pytest.mark.parametrize("ending", [".csv", ".jsonl.gz", ".parquet"])
@pytest.mark.parametrize("path", ["my [set]", "my [set]/part-*", ["my [set]/part-[12].*", "my*/part-10.*"]])
def test_manifests_come_in_natural_order(ending, path):
    files = [write_shard(f"my [set]/part-{number}{ending}", number) for number in NUMBERS]
    write_lines("my [set]/README.md", ["no shard"])
    dataset = open_corpus(path, "text", "label")
    assert texts(dataset, "data") == [f"w{number}" for number in NUMBERS]
    assert dataset.source_files() == files


def test_what_is_missing_or_unclear_is_an_error():
    write_shard("set/a.csv", 1), write_shard("set/b.jsonl", 2)
    for path, message in (("set/*.parquet", "matches no file"), ("set", r"several kinds \(.csv, .jsonl\)")):
        with pytest.raises(DataError, match=message):
            open_corpus(path, "text", "label")
    with pytest.raises(DataError, match='"target_path" belongs to one'):
        open_corpus("set/*", "source", "target", target_path="targets.txt")


def test_a_kaldi_folder_stays_one_beside_tables_and_in_a_pattern():
    folder = kaldi()
    write_shard(f"{folder}/notes.csv", 1)
    for path in (folder, f"{folder[:-1]}?"):
        assert texts(open_corpus(path, "audio", "text", SPEECH), "classes") == TEXTS


def test_init_and_score_read_all_shards(project):
    os.remove("config.py")
    for number in range(1, 13):
        write_shard(f"set/part-{number}.csv", number % 3)
    succeed(project, "init", "classifier", "--data", "set/*.csv", "--dev", "set")
    (found, _) = json.loads(succeed(project, "inspect", "config.py", "--json"))["datasets"]
    assert found["sequences"] == 12
    write_lines("found.txt", [f"l{number % 3}" for number in range(1, 13)])
    assert json.loads(succeed(project, "score", "found.txt", "set", "--json"))["accuracy"] == 1


def test_lines_of_text_and_archives(corpora_folder):
    for number in NUMBERS:
        write_lines(f"texts/{number}.txt", ["a" * int(number)])
    for path in ("texts", "texts/*"):
        lines = init_dataset({"class": "LmDataset", "corpus_file": path, "orth_vocab": {"class": "Utf8ByteTargets"}})
        assert [len(lines.read_seq(index)["data"]) for index in range(3)] == [1, 2, 10]
    os.mkdir("zips")
    shutil.copy(corpora_folder / "clips.zip", "zips")
    plain, *others = (
        init_dataset({"class": "OggZipDataset", "path": path, "audio": None, "targets": None}).get_all_tags()
        for path in ("zips/clips.zip", "zips", "zips/*.zip")
    )
    assert others == [plain, plain]
