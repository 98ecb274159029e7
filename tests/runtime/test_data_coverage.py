"""Commands read all of their data, and notice data that is not what it was."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.data.datasets.compositions import SIZES, write_files
from tfengine.data import init_dataset

CONFIG = """
from tests.data.datasets.compositions import combined, distributed as sharded, hdf, mapped, meta

extern_data = {"data": {"dim": 2}, "classes": {"dim": 5, "sparse": True}}
network = {"output": {"class": "softmax", "loss": "ctc", "from": "data"}}
batch_size, max_seq_length, seq_drop, native_kernels, allow_random_model_init = 100, 3, 0.5, False, True
"""
LISTING = """
columns = {"data": {"dim": 2}, "classes": {"dim": 2, "sparse": True}}
train = {"class": "ManifestDataset", "path": "train.csv", "columns": columns}
network = {"output": {"class": "softmax", "loss": "ce", "from": "data"}}
batch_size, learning_rate, num_epochs, model, native_kernels = 2, 0.1, 1, "out/model", False
"""


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("mapped(meta(hdf('b', partition_epoch=3, seq_ordering='random')))", "b"),
        ("combined(hdf('b', repeat_epoch=2), sampling_sizes=2)", "bcd"),
        ("sharded(partition_epoch=3, distrib_shard_files=True)", SIZES),
    ],
)
def test_forward_and_search_give_each_sequence_once(project, spec, names):
    write_files(project.folder)
    project.configure(f"eval = {spec}", base=CONFIG)
    project.run("forward", "++output_file", "out.hdf")
    project.run("search", "++search_output_file", "out.py", "++search_output_file_format", "py")
    expected = sorted(f"{name}{n}" for name in names for n in range(SIZES[name]))
    assert sorted(init_dataset("out.hdf").get_all_tags()) == expected
    assert sorted(re.findall(r"^'(\w+)':", Path("out.py").read_text(), re.MULTILINE)) == expected


def test_a_missing_reference_is_not_scored_as_an_empty_one(project):
    def error_rates(spec):
        project.configure(f"eval = {spec}", base=CONFIG)
        found = json.loads(project.run("search", "--json").out)
        return {name: value for name, value in found.items() if "error" in name}

    write_files(project.folder)
    assert error_rates("hdf('b')") == error_rates("combined()") != {}
    project.run("search", "++search_output_file", "out.txt")
    assert 'lacks the key "classes"' in project.attempt("score", "out.txt", "config.py").err


def test_score_has_a_reference_for_each_hypothesis_of_a_partitioned_dataset(project):
    write_files(project.folder)
    project.configure("eval = hdf('b', partition_epoch=3, seq_ordering='random')", base=CONFIG)
    project.run("search", "++search_output_file", "out.txt")
    assert '"sentences": 12' in project.attempt("score", "out.txt", "config.py", "--json").out


def write_listing():
    for row in range(4):
        np.save(f"{row}.npy", np.ones((2, 2)))
    Path("train.csv").write_text("data,classes\n" + "".join(f"{row}.npy,0 1\n" for row in range(4)))


def test_a_listed_file_that_changes_within_an_epoch_is_refused(project, stop):
    write_listing()
    project.configure(base=LISTING)
    stop(2)
    np.save("3.npy", np.zeros((2, 2)))
    assert "train.csv" in project.error("train")
    np.save("3.npy", np.ones((2, 2)))
    resumed = project.run("train")
    assert " 4 sequences" in resumed.out + resumed.err


def test_an_epoch_of_no_steps_is_an_error(project):
    write_listing()
    project.configure("train['partition_epoch'], num_epochs = 5, 5", base=LISTING)
    assert "no sequence is left for epoch 5" in project.error("train")
