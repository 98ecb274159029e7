"""A decoder's hypotheses end with the model's end label, whatever data it is run on."""

from pathlib import Path

import pytest

# The decoder gives the labels 0, 1, 2, 0, ... whatever its input is, so its text shows where it has ended.
CONFIG = """
import numpy as np
vocab = {"class": "Vocabulary", "labels": ["a", "b", "</s>"], "seq_postfix": [2]}
columns = {"data": {"column": "text", "vocab": vocab}, "classes": {"column": "text", "vocab": vocab}}
train = {"class": "ManifestDataset", "path": "rows.csv", "columns": columns}
search_data = {**train, "columns": {"data": columns["data"]}}
extern_data = {key: {"dim": 3, "sparse": True} for key in columns}
step = {
    "prob": {"class": "softmax", "from": "prev:output", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "target": "classes", "beam_size": 1, "initial_output": 2, "from": "prob"},
    "end": {"class": "compare", "value": "end_label", "from": "output"},
}
step["prob"]["forward_weights_init"] = 9 * np.roll(np.eye(3), 1, 1)
network = {
    "encoder": {"class": "copy", "from": "data"},
    "beam": {"class": "rec", "unit": step, "target": "classes", "from": []},
    "output": {"class": "decide", "from": "beam"},
}
network["beam"]["max_seq_len"] = "max_len_from('base:encoder') + 5"
batch_size, num_epochs, learning_rate, search_output_file = 100, 1, 0.001, "best.txt"
"""
ONLY_NAMES = 'train = {"class": "HDFDataset", "files": ["rows.hdf"]}\n'


@pytest.fixture
def project(project):
    Path("rows.csv").write_text("text\na b\n")
    project.configure(base=CONFIG)
    return project


@pytest.mark.parametrize("has_vocabulary", [True, False])
def test_a_search_without_references_ends_with_the_models_label(project, has_vocabulary):
    if not has_vocabulary:
        project.run("dump", "++dump_data", "train", "++output_file", "rows.hdf")
        project.configure(ONLY_NAMES, base=CONFIG)
    project.run("train")
    project.run("search")
    assert Path("best.txt").read_text() == "a b\n"
    assert project.run("predict", "b").out == "b\ta b\n"


def test_a_number_that_is_not_the_vocabularys_end_label_is_refused(project):
    project.configure('step["end"]["value"] = 0', base=CONFIG)
    project.run("train")
    assert "ends sequences with 2" in project.error("search")
