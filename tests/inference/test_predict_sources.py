"""Where `tfengine predict` takes its inputs from, and what it does with bad ones."""

import io
import json
import sys
from pathlib import Path

import pytest

from tests.tone_model import CONFIG, record
from tfengine.commands.predict.outputs import recording_names
from tfengine.inference.inference_model import InferenceModel

ECHO = """\
vocab = {"class": "CharacterTargets", "labels": list("abcä .-tx")}
columns = {key: {"column": "source", "vocab": vocab} for key in ("data", "classes")}
dev = {"class": "ManifestDataset", "path": "gone.csv", "columns": columns}
network = {"output": {"class": "copy", "from": "data"}}
model, allow_random_model_init = None, True
"""


class Pipe(io.RawIOBase):
    """Gives one chunk for each read, and calls `on_read` before."""

    def __init__(self, chunks, on_read=lambda: None):
        self._chunks, self._on_read = iter(chunks), on_read

    def readable(self):
        return True

    def readinto(self, buffer):
        self._on_read()
        chunk = next(self._chunks, b"")
        buffer[: len(chunk)] = chunk
        return len(chunk)


@pytest.fixture
def stdin(monkeypatch):
    return lambda *args: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(*args))))


@pytest.fixture
def batches(monkeypatch):
    """The names in each batch that has been run."""
    found, run = [], InferenceModel.run
    monkeypatch.setattr(InferenceModel, "run", lambda self, seqs, names: found.append(names) or run(self, seqs, names))
    return found


def results(outcome):
    return [line.split("\t")[1] for line in outcome.out.splitlines()]


def test_lines_keep_their_order_and_their_number_and_run_in_batches(project, batches):
    project.configure(base=ECHO)
    lines = ["abc ab", "", "ä", "aZ", *("ab" * (n % 7 + 1) for n in range(100))]
    Path("a.txt").write_text("\r\n".join([*lines, ""]), "utf-8-sig")
    outcome = project.attempt("predict", "config.py", "c", "a.txt", "gone.txt", "b")
    assert outcome.code == 1 and results(outcome) == ["c", *(line.replace("aZ", "") for line in lines), "b"]
    assert "a.txt:4: 'Z' is not in the vocabulary" in outcome.err and "gone.txt: cannot be read" in outcome.err
    assert "2 of 107 inputs failed" in outcome.err and len(batches) == 2
    batches.clear()
    assert results(project.run("predict", "--text", "a.txt", "-", "++batch_size", 1)) == ["a.txt", "-"]
    assert len(batches) == 2


def test_standard_input_is_answered_as_it_arrives(project, stdin, batches):
    project.configure(base=ECHO)
    waited = []
    stdin([b"\xef\xbb\xbfa\r\nb", b"b\n\xe4\n\xc3", b"\xa4"], lambda: waited.append(len(batches)))
    outcome = project.attempt("predict", "config.py")
    assert results(outcome) == ["a", "bb", "", "ä"] and waited[:3] == [0, 1, 2]
    assert outcome.code == 1 and "stdin:3: is not UTF-8" in outcome.err
    stdin(["ä\nb\n".encode("utf-16")])
    assert results(project.run("predict", "c", "-", "a")) == ["c", "ä", "b", "a"]


def test_a_manifest_or_a_folder_of_texts(project):
    project.configure(base=ECHO)
    Path("rows.tsv").write_text("id\ttext\tSource\nx\ta\tb b\ny\tc\tab\n")
    found = [json.loads(line) for line in project.run("predict", "rows.tsv", "--json").out.splitlines()]
    assert found == [{"input": "b b", "tag": "x", "result": "b b"}, {"input": "ab", "tag": "y", "result": "ab"}]
    Path("abc").mkdir()
    Path("abc/1.txt").write_text("a\nb\n")
    assert results(project.run("predict", "rows.tsv", "abc/", "abc", "--column", "text")) == ["a", "c", "a b", "abc"]
    Path("bad.csv").write_text("source,n\na,1\nb,c,2\nab,3\n")
    outcome = project.attempt("predict", "config.py", "bad.csv")
    assert results(outcome) == ["a", "", "ab"] and outcome.code == 1 and "bad.csv:3: the row has 3" in outcome.err
    assert "no input is a manifest" in project.error("predict", "a", "--column", "text")
    assert "is an input of this command" in project.error("predict", "rows.tsv", "-o", "rows.tsv", "--overwrite")
    assert "is not written" in project.error("predict", "Z", "-o", "out.txt") and not Path("out.txt").exists()


def test_recordings_from_a_folder_a_list_a_manifest_and_a_pipe(project, stdin):
    project.configure(base=CONFIG)
    Path("x/y").mkdir(parents=True)
    for path, text in {"x/1.wav": "abc", "x/y/0.FLAC": "b", "x/3.wav": "cc", "x/.0.wav": "a"}.items():
        record(path, text)
    Path("x/2.wav").touch()
    Path("x/list.txt").write_text("3.wav\n\nx/1.wav\n")
    Path("x/rows.jsonl").write_text('{"clip": "1.wav", "offset": 0.2, "duration": 0.1}\n{"clip": "3.wav"}\n')
    stdin([Path("x/3.wav").read_bytes()])
    outcome = project.attempt("predict", "config.py", "x", "x/l*.txt", "x/rows.jsonl", "-", "-o", "all.jsonl")
    found = [json.loads(line) for line in Path("all.jsonl").read_text().splitlines()]
    assert [(one["input"], (one["result"] or "").strip()) for one in found] == [
        *[("x/1.wav", "abc"), ("x/2.wav", ""), ("x/3.wav", "cc"), ("x/y/0.FLAC", "b"), ("3.wav", "cc")],
        *[("x/1.wav", "abc"), ("1.wav@0.2-0.3", "b"), ("3.wav", "cc"), ("-", "cc")],
    ]
    assert (outcome.code, outcome.out) == (1, "") and found[1]["error"] in outcome.err
    assert (
        found[1]["error"].startswith("x/2.wav cannot be read as audio (it is empty)")
        and found[6]["words"][0]["start"] == 0.2
    )


def test_a_sequence_that_fails_in_the_network_takes_no_other_with_it(project):
    layers = """
        network["embedding"] = {"class": "linear", "activation": None, "n_out": 1, "from": "data"}
        network["output"] = {"class": "positional_embedding", "num_positions": 3, "from": "embedding"}
    """
    project.configure(layers, base=ECHO)
    outcome = project.attempt("predict", "config.py", "a", "abcabc", "ab")
    assert [line.split("\t")[0] for line in outcome.out.splitlines()] == ["a", "ab"], outcome.err
    assert outcome.code == 1 and '"abcabc"' in outcome.err


def test_names_of_recordings_are_distinct_and_stay_below_the_output_folder():
    assert list(recording_names(["/a/b/1.wav", "/a/b/2.wav"]).values()) == ["1", "2"]
    files = ["/a/b/1.wav", "/a/c/1.wav", "/a/c/1.mp3", "/a/../b/1.wav"]
    assert list(recording_names(files).values()) == ["b/1.wav", "c/1.wav", "c/1.mp3", "b/1.wav~2"]
