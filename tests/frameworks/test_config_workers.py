"""Workers for what a config defines, which needs cloudpickle; and `tfengine dump`."""

import subprocess
import sys

import numpy as np

from tfengine.data import batches

CONFIG = """
import os, sys
import numpy as np
from tfengine.data import Dataset

PARENT = os.getpid()

class Ramps(Dataset):
    def __init__(self, files):
        self.sizes = [os.path.getsize(path) for path in files]

    def describe(self):
        return {"data": {"dim": 1}}

    def get_total_num_seqs(self):
        return len(self.sizes)

    def read_seq(self, index):
        assert os.getpid() != PARENT and "tensorflow" not in sys.modules
        return {"data": np.arange(self.sizes[index], dtype="float32")[:, None]}

def negate(seq, **kwargs):
    from returnn.tensor import TensorDict

    return TensorDict({"data": seq["data"].with_value(-seq["data"].raw_tensor)})

def sub_epoch(files):
    inner = {"class": "Ramps", "files": files}
    return {"class": "PostprocessingDataset", "dataset": inner, "map_seq": negate, "num_workers": 1}

train = {"class": "DistributeFilesDataset", "files": ["2", "3"], "partition_epoch": 2}
train["get_sub_epoch_dataset"] = sub_epoch
extern_data = {"data": {"dim": 1}}
network = {"output": {"class": "linear", "from": "data", "n_out": 1, "loss": "mse", "target": "data"}}
batch_size, num_epochs, model = 10, 2, "out/model"
"""
MAIN = """
import sys
from tfengine.cli.main import main
status = main(sys.argv[1:])
assert ("tensorflow" in sys.modules) == (sys.argv[1] == "train")
sys.exit(status)
"""


def run(folder, command, *arguments):
    (folder / "config.py").write_text(CONFIG)
    for size in (2, 3):
        (folder / str(size)).write_text("x" * size)
    line = [sys.executable, "-c", MAIN, command, "config.py", *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=300)


def test_training_with_a_configs_classes_in_workers(tmp_path):
    done = run(tmp_path, "train")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/model.002.index").exists()


def test_dump_stores_the_whole_corpus_and_overwrites_only_when_told(tmp_path):
    (tmp_path / "x.hdf").write_text("old")
    refused = run(tmp_path, "dump", "++output_file", "x.hdf")
    assert refused.returncode == 1 and "forward_override_hdf_output" in refused.stderr
    assert (tmp_path / "x.hdf").read_text() == "old"
    done = run(tmp_path, "dump", "++output_file", "x.hdf", "++forward_override_hdf_output", "True")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(next(batches(tmp_path / "x.hdf"))["data"][..., 0], [[0, -1, 0], [0, -1, -2]])
