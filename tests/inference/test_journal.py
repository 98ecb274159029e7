"""What a resumed forward reuses, and what an `hdf_dump` layer keeps across a restart."""

import errno
import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from tfengine.inference import ordered_results
from tfengine.inference.journal import BatchJournal
from tfengine.runtime.outputs.append_only_file import AppendOnlyFile

FORWARD = """\
import os
import numpy as np
import tensorflow as tf

class Options:
    scale = config.float("attribute", 1)

scale = config.float("scale", 1)

def in_python(x):
    return x * np.float32(scale)

def scaled(source, **_):
    x = source(0) * Options.scale * config.float("looked_up", 1) * float(os.environ.get("TEST_SCALE", 1))
    return tf.ensure_shape(tf.numpy_function(in_python, [x], tf.float32), x.shape)

forward_data = {"class": "ManifestDataset", "path": "rows.csv", "columns": {"data": {"column": "path"}}}
network = {"output": {"class": "eval", "eval": scaled, "from": "data"}}
allow_random_model_init, max_seqs, batch_size, output_file = True, 1, 50, "out.hdf"
"""
DUMP = """
    network["dump"] = {"class": "hdf_dump", "from": "output", "is_output_layer": True, %s}
    model, learning_rate_file, save_interval_steps = config.value("folder") + "/model", None, 3
    network["dump"]["filename"] = config.value("folder") + "/" + network["dump"]["filename"]
"""


@pytest.fixture
def rows(project):
    project.configure(base=FORWARD)
    for number in range(6):
        np.save(f"{number}.npy", np.full((1, 1), number + 1, "float32"))
    Path("rows.csv").write_text("path\n" + "".join(f"{number}.npy\n" for number in range(6)))


def written():
    with h5py.File("out.hdf") as file:
        return file["inputs"][:, 0].tolist()


@pytest.mark.parametrize("source", ["scale", "attribute", "looked_up", "environment"])
def test_no_batch_is_reused_once_a_function_reads_another_value(project, rows, killed, monkeypatch, source):
    killed(4, "forward")
    monkeypatch.setenv("TEST_SCALE", "2" if source == "environment" else "1")
    assert "starts over" in project.run("forward", *([f"++{source}", 2] if source != "environment" else [])).err
    assert written() == [2, 4, 6, 8, 10, 12]


def test_a_listed_file_that_has_changed_is_computed_again(project, rows, killed):
    killed(4, "forward")
    np.save("1.npy", np.full((1, 1), 20, "float32"))
    project.run("forward")
    assert written() == [1, 20, 3, 4, 5, 6]


def test_a_full_disk_keeps_the_finished_batches(project, rows, monkeypatch):
    class Filling:
        def __init__(self, file):
            self.seek, self._file = file.seek, file

        def write(self, content):
            self._file.write(content[:9])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def add(self, entry):
        if entry.facts["number"] == 4:
            self._file = AppendOnlyFile(self._file.path, Filling(self._file.file))
        usual(self, entry)

    usual = BatchJournal.add
    with monkeypatch.context() as patch:
        patch.setattr(BatchJournal, "add", add)
        assert ".out.hdf.journal: cannot be written (No space" in project.error("forward")
    assert "forward: 3 steps" in project.run("forward").out
    assert written() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "options", ['"filename": "all.hdf"', '"filename": "{dataset_name}{epoch}.hdf", "dump_per_run": True']
)
def test_a_dump_is_that_of_an_unbroken_training(project, stop, killed, options):
    def dumps(folder):
        found = {}
        for path in Path(folder).glob("*.hdf"):
            with h5py.File(path) as file:
                found[path.name] = file["seqTags"][...].tolist(), file["inputs"][...].tolist()
        return found

    project.configure(DUMP % options)
    project.run("train", "++folder", "whole")
    stop(2, "++folder", "parts")
    for count in (3, 5, 2):
        killed(count, "train", "++folder", "parts")
    project.run("train", "++folder", "parts")
    assert dumps("parts") == dumps("whole") != {}
    assert not list(Path("parts").glob(".*"))


def test_batches_are_hashed_only_for_a_journal(project, monkeypatch):
    hashed = []
    monkeypatch.setattr(ordered_results, "_checksum", lambda batch: hashed.append(batch) or "")
    project.configure("forward_data = search_data = dev\nallow_random_model_init = True")
    project.run("search")
    assert not hashed
    project.run("forward")
    assert hashed
