"""Training on sharded files covers them, also when the number of ranks changes within an epoch."""

import re
from pathlib import Path

import numpy as np
import pytest

from tfengine.data import write_hdf

CONFIG = """
import glob, os, signal
import tensorflow as tf

train = {
    "class": "DistributeFilesDataset",
    "files": sorted(glob.glob("shard*.hdf")),
    "get_sub_epoch_dataset": lambda files: {"class": "HDFDataset", "files": files, "seq_ordering": "random"},
    "distrib_shard_files": True,
    "use_worker_proc": False,
    "seq_ordering": "random",
    "partition_epoch": 2,
}
steps = []

def note(values):
    with open(f"trained.{config.rank}", "a") as file:
        print(*values[:, 0, 0].astype(int), file=file)
    steps.append(1)
    if len(steps) == int(os.environ["STOP_AT"]):
        os.kill(os.getpid(), signal.SIGTERM)
    return values

def watch(source, **kwargs):
    return tf.ensure_shape(tf.numpy_function(note, [source(0)], tf.float32), source(0).shape)

network = {
    "watch": {"class": "eval", "eval": watch, "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "n_out": 2, "from": "watch"},
}
batch_size, max_seqs, learning_rate, num_epochs, model, native_kernels = 1000, 2, 0.001, 2, "out/model", False
extern_data = {"data": {"dim": 1}, "classes": {"dim": 2, "sparse": True, "shape": (None,)}}
"""


@pytest.mark.parametrize("ranks", ["tcp"], indirect=True)
def test_each_sequence_is_trained_once(project, ranks, monkeypatch):
    for shard, numbers in enumerate(np.split(np.arange(72), [10, 24, 36, 45, 60])):
        write_hdf([{"seq_tag": str(n), "data": [[float(n)]], "classes": [0]} for n in numbers], f"shard{shard}.hdf")
    project.configure(base=CONFIG)
    monkeypatch.setenv("STOP_AT", "2")
    for count in (1, 2):
        output = ranks.finish(job := ranks.start(count, "train"))
        assert job.returncode == 75 and "stopped in epoch 1" in output, output
    monkeypatch.setenv("STOP_AT", "0")
    output = ranks.run(2, "train")
    trained = [int(number) for file in Path().glob("trained.*") for number in file.read_text().split()]
    assert sorted(trained) == list(range(72))
    assert sum(map(int, re.findall(r"train: .* (\d+) sequences", output))) == 72
